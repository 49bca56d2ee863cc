package operate

import (
	"maps"
	"slices"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/transport"
)

// mostWatched is the most unsettled copies that a trace lists. A broadcast has one for each site.
const mostWatched = 256

// worstFirst orders the states of a message. A receipt gives the first of them that any queue has.
var worstFirst = []string{
	api.Dead, api.Retrying, api.Delayed, api.Pending, api.Forwarded, api.Discarded, api.Superseded, api.Delivered,
}

func isWorse(state, than string) bool {
	return slices.Index(worstFirst, state) < slices.Index(worstFirst, than)
}

// conclude works out a trace's receipt from what has been seen of its message. hasFreed says whether the journal has
// freed any record.
func (t *Trace) conclude(seen *copies, hasFreed bool) {
	*t = Trace{Name: t.Name, homes: slices.Sorted(maps.Keys(seen.homes))}
	t.Found = seen.inJournal || len(seen.sightings) > 0

	byDestination := map[string]transport.DestinationReceipt{}
	for queue, s := range t.decisive(seen) {
		name := routing.Owner(queue)
		if known, ok := byDestination[name]; !ok || isWorse(s.state, known.State) {
			byDestination[name] = transport.DestinationReceipt{Name: name, State: s.state, Reason: s.reason}
		}
		switch {
		case (transport.MessageReceipt{State: s.state}).Ended():
		case len(t.unsettled) < mostWatched:
			t.unsettled = append(t.unsettled, s)
		default:
			t.vague = true
		}
	}

	t.Receipt = transport.MessageReceipt{State: api.Delivered, Destinations: []transport.DestinationReceipt{}}
	for _, name := range slices.Sorted(maps.Keys(byDestination)) {
		d := byDestination[name]
		t.Receipt.Destinations = append(t.Receipt.Destinations, d)
		if isWorse(d.State, t.Receipt.State) {
			t.Receipt.State = d.State
		}
	}
	if t.lacksFirst && hasFreed && t.Receipt.Delivered() { // The first copy may as well have been discarded.
		t.Found = false
	}
	if len(byDestination) == 0 { // No site wants this broadcast, so it is about to become a dead letter.
		t.Receipt.State = api.Pending
		t.vague = true
	}
}

// decisive returns, for each queue, the copy whose state counts. That is the newest copy. But a duplicate has the state
// of the copy that it repeats, which is the newest earlier copy that dedupe let through.
func (t *Trace) decisive(seen *copies) map[string]sighting {
	chosen := map[string]sighting{}
	for _, r := range slices.Backward(slices.SortedFunc(maps.Keys(seen.sightings), ref.compare)) {
		s := seen.sightings[r]
		newer, ok := chosen[r.destination]
		if !ok || newer.state == api.Duplicate && s.reason != api.Conflict {
			chosen[r.destination] = s
		}
	}
	for queue, s := range chosen {
		// The first copy is settled and freed, or another node of the dedupe group has delivered it.
		if s.state == api.Duplicate {
			chosen[queue] = sighting{state: api.Delivered}
			t.lacksFirst = true
		}
	}
	return chosen
}
