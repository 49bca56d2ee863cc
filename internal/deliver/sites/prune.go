package sites

import (
	"context"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A pruning says what the last call to Site.Prune covered.
type pruning struct {
	from    uint64 // the first position that it checked
	ends    uint64 // the state.Progress.Ends that it knew of
	resends uint64 // the ledger's Resends
}

// NeedsPrune reports whether Prune has anything to do, given the same argument. Bring the fleet's values up to date
// first.
func (s *Site) NeedsPrune(sent uint64) bool {
	set := s.fleet.State()
	if set == nil || !s.waits() {
		return false
	}
	now := pruning{max(sent, s.queue.Cursor().Position), set.Progress().Ends, s.ledger.Resends()}
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.pruned
	return last == nil || now.from < last.from || now.ends != last.ends || now.resends != last.resends
}

// Prune removes from the site's queue the values that have been replaced or have expired. It leaves the records before
// the position sent, which are in a send that is in progress. It reports whether it removed any. Only the goroutine
// that moves the cursor may call it, and only under `keep: state`.
func (s *Site) Prune(ctx context.Context, sent uint64) (removed bool, err error) {
	set := s.fleet.State()
	view := s.queue.View(nil)
	now := &pruning{max(sent, view.Position()), set.Progress().Ends, s.ledger.Resends()}

	ended := set.Ended(now.from)
	if !ended.Empty() {
		ended.RemoveAll(s.ledger.Unneeded())
	}
	queued := inState(view, ended, queue.Queued)
	found := &records{}
	if !queued.Empty() {
		found, err = s.fleet.describeEnded(ctx, queued)
		if err != nil {
			return false, err
		}
		s.ledger.PassSuperseded(found.runs, found.tally, found.sources)
		s.fleet.NoteChange()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.pruned = now
	if slices.ContainsFunc(found.runs, func(r envelope.Run) bool { return r.First <= s.first.position }) {
		s.first = queuedRecord{}
	}
	return len(found.runs) > 0, nil
}

// inState returns the broadcasts, among some, that have a given state in a site's queue.
func inState(view *queue.View, broadcasts *positions.Bitmap, state queue.State) *positions.Bitmap {
	found := &positions.Bitmap{}
	for run := range positions.Spans(positions.Everywhere, positions.MapOf(broadcasts, envelope.Pending)) {
		for p := run.First; p < run.End; p++ {
			if view.State(p, routing.Meta{}) == state {
				found.Add(p)
			}
		}
	}
	return found
}

// records describes some of a fleet's broadcasts. It is not changed once it is complete.
type records struct {
	asked   *positions.Bitmap // the positions that were looked for
	runs    envelope.Runs     // the positions that were found, and picked
	tally   journal.Tally
	sources routing.Sources // identifies the records at the relays that sent them here
}

// describeEnded reads some values that have ended. Absent sites mostly lack the same values, so the last result is kept
// for the next site.
func (f *Fleet) describeEnded(ctx context.Context, wanted *positions.Bitmap) (*records, error) {
	if last := f.lastEnded.Load(); last != nil && last.asked.Len() == wanted.Len() {
		others := wanted.Clone()
		others.RemoveAll(last.asked)
		if others.Empty() {
			return last, nil
		}
	}
	found, err := f.describe(ctx, wanted, func(*envelope.Envelope, uint64) bool { return true })
	if err == nil {
		f.lastEnded.Store(found)
	}
	return found, err
}

// describe reads the broadcasts at some positions, and describes the ones for which pick returns true.
func (f *Fleet) describe(
	ctx context.Context, wanted *positions.Bitmap, pick func(m *envelope.Envelope, position uint64) bool,
) (*records, error) {
	found := &records{asked: wanted}
	routes := f.broadcasts.Queue().Routes()
	var unpacker envelope.Unpacker
	for e, err := range routes.Entries(ctx, wanted) {
		if err != nil {
			return nil, err
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return nil, err
		}
		route := routes.Of(e)
		lineages := routing.LineagesOf(e)
		for p := range wanted.Reader().All(e.Place.Position, e.End().Position) {
			if i := int(p - e.Place.Position); route.Has(i) && pick(&envelopes[i], p) {
				found.runs = found.runs.Add(p, p+1)
				found.tally = found.tally.Plus(routing.Tally(&envelopes[i]))
				found.sources.Add(lineages.Source(i))
			}
		}
	}
	return found, nil
}
