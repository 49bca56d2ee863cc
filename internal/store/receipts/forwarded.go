package receipts

import (
	"iter"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// This file has the reports of a link, which passes the receipts of the next relay back to the previous one.

// ReadEntries yields the journal's entries that hold any of a queue's records at some positions.
type ReadEntries func(wanted *positions.Bitmap) iter.Seq2[*journal.Entry, error]

// PassOn reports the states that some forwarded records have at the next relay. Call it while those records
// cannot be freed. A record that is missing there is pending here, because this node sends it again.
func (r *Reporter) PassOn(remote *positions.Map, read ReadEntries) error {
	undelivered := remote.Count(func(s envelope.State) bool { return s != envelope.Delivered })
	if remote.Empty() || (r.Unsettled() == 0 && (undelivered == 0 || !r.readsUnsettledBroadcasts())) {
		return nil
	}
	states := &positions.Map{}
	for run, state := range positions.Spans(positions.Everywhere, remote) {
		if state.Missing() {
			state = envelope.Pending
		}
		states.Set(run, state)
	}
	err := eachEntry(states, read, func(e *journal.Entry, lineages *routing.Lineages) {
		var report Report
		for run, state := range positions.Spans(e.Positions(), states) {
			for p := run.First; p < run.End; p++ {
				i := int(p - e.Place.Position)
				if state == envelope.Discarded { // The message may have moved here from a sink, with its claim.
					report.Add(new(lineages.At(i, false)), state)
				} else {
					report.addSource(lineages.Source(i), state)
				}
			}
		}
		r.tracker.followClaims(&report.claims)
		r.apply(&report, func(envelope.State) bool { return true })
	})
	if err == nil {
		r.tracker.followAliases(r.account, states)
	}
	return err
}

// DropCopies prepares for the freeing of some forwarded records, given their states at the next relay. It notes
// the position of each record as an alias, so that PassOn still finds its message. A site adds the broadcasts
// to its own account now, because it cannot read their sources later.
func (r *Reporter) DropCopies(remote *positions.Map, read ReadEntries) error {
	broadcasts := r.readsUnsettledBroadcasts()
	if !broadcasts && r.Unsettled() == 0 {
		return nil
	}
	return eachEntry(remote, read, func(e *journal.Entry, lineages *routing.Lineages) {
		var aliases []Alias
		var pending routing.Sources
		for run, state := range positions.Spans(e.Positions(), remote) {
			for p := run.First; p < run.End; p++ {
				source := lineages.Source(int(p - e.Place.Position))
				aliases = append(aliases, Alias{source, p})
				if broadcasts && (state == envelope.Pending || state.Missing()) {
					pending.Add(source)
				}
			}
		}
		r.tracker.addAliases(r.account, aliases, pending)
	})
}

// Gone reports that the next relay lacks some messages whose copies here were dropped. It takes their states
// there, and returns how many of them the previous relay will send again.
func (r *Reporter) Gone(remote *positions.Map) uint64 {
	return r.tracker.followAliases(r.account, remote)
}

func eachEntry(states *positions.Map, read ReadEntries, visit func(*journal.Entry, *routing.Lineages)) error {
	wanted := &positions.Bitmap{}
	states.AddTo(wanted)
	for e, err := range read(wanted) {
		if err != nil {
			return err
		}
		visit(e, new(routing.LineagesOf(e)))
	}
	return nil
}
