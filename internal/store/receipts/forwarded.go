package receipts

import (
	"iter"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// This file has the Reporter methods for a node in the middle of a chain. They pass the receipts from the next relay
// back to the previous relay.

// A ReadEntries yields each journal entry that holds one of a queue's records at the wanted positions.
type ReadEntries func(wanted *positions.Bitmap) iter.Seq2[*journal.Entry, error]

// PassOn takes the states that forwarded records have at the next relay, and reports them for the previous relay's
// receipts. Call it while those records cannot be freed. A record that the next relay lacks is reported as pending,
// because this node will send it again.
//
// A forwarded record may be the first copy of some duplicates, if it was at a sink before. sinkTo is the position up to
// which the destination was a sink, so that its records made claims.
func (r *Reporter) PassOn(remote *positions.Map, sinkTo uint64, read ReadEntries) error {
	if remote.Empty() || !r.waitsFor(remote) {
		return nil
	}
	r.tracker.followClaims(claimsInPlace(remote, sinkTo))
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
				// For a discarded message, also report the position of its claim, so that its duplicates count as
				// discarded too. The message may have made a claim at a sink before it was moved to this link.
				if state == envelope.Discarded {
					report.Add(new(lineages.ClaimedAt(i, sinkTo)), state)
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

// waitsFor reports whether a receipt for the previous relay may depend on the states that the next relay gave for
// forwarded records.
func (r *Reporter) waitsFor(remote *positions.Map) bool {
	if r.Unsettled() > 0 {
		return true
	}
	undelivered := remote.Count(func(s envelope.State) bool { return s != envelope.Delivered })
	return undelivered > 0 && (r.readsUnsettledBroadcasts() || len(r.tracker.SinksWithDuplicates()) > 0)
}

// claimsInPlace picks, from the states at the next relay, those that end a message undelivered, such as discarded. It
// looks only at the records from when the destination was still a sink. Each such record made its claim at its own
// position, so this works even for a record that is freed.
func claimsInPlace(remote *positions.Map, sinkTo uint64) *positions.Map {
	claims := &positions.Map{}
	for run, state := range positions.Spans(envelope.Run{End: sinkTo}, remote) {
		if state.Settled() && state != envelope.Delivered {
			claims.Set(run, state)
		}
	}
	return claims
}

// DropCopies must be called before unsettled forwarded records are freed. remote has their states at the next relay.
// DropCopies stores an Alias for each record, so that PassOn can still find the message from the record's position.
//
// For a site's queue, it also lists the pending broadcasts (messages to all sites) as unsettled at that site. That
// cannot be done later, because only the records say where the broadcasts came from.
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

// Gone reports that the next relay lacks some messages, and that this node has dropped its copies of them. remote has
// their states at the next relay. Gone returns how many of the messages the previous relay will send again.
//
// The destination was a sink for the records before the position sinkTo. Their duplicates are reported as lost.
func (r *Reporter) Gone(remote *positions.Map, sinkTo uint64) uint64 {
	claims := &positions.Map{}
	for run := range positions.Spans(envelope.Run{End: sinkTo}, remote) {
		claims.Set(run, envelope.Lost)
	}
	r.tracker.followClaims(claims)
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
