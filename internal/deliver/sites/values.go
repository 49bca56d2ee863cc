package sites

import (
	"context"
	"sync"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/state"
	"github.com/relay/relay/internal/store/storage"
)

// Under `keep: state`, a value is a broadcast like any other, with three differences. The fleet keeps its record for as
// long as it is current. It leaves every site's queue when it ends (see Site.Prune). And a site that lacks it has it
// put into its queue (see Site.Fill).

// State returns the fleet's values, or nil unless its destination has `keep: state`.
func (f *Fleet) State() *state.Set { return f.state.Load() }

// keepState creates or deletes the fleet's set of values. No record may be added meanwhile.
func (f *Fleet) keepState(keep bool) {
	switch set := f.State(); {
	case keep && set == nil:
		f.state.Store(state.Create(f.dir.Messages, f.name))
	case !keep && set != nil:
		f.state.Store(nil)
		set.Delete()
	}
	f.NoteChange()
}

// StateBehind reports whether AdvanceState has anything to do, given the end of the journal.
func (f *Fleet) StateBehind(head uint64) bool {
	set := f.State()
	return set != nil && set.Progress().Behind(head)
}

// AdvanceState brings the fleet's values up to date, if it has any. See state.Set.Advance.
func (f *Fleet) AdvanceState(ctx context.Context) error {
	if !f.StateBehind(f.dir.Messages.Head().Position) {
		return nil
	}
	defer f.NoteChange()
	return f.State().Advance(ctx)
}

// statePosition returns the position from which any broadcast may still turn out to be a current value.
func (f *Fleet) statePosition() uint64 {
	if set := f.State(); set != nil {
		return set.Progress().Position
	}
	return envelope.MaxPosition
}

func (f *Fleet) currentValues() *positions.Bitmap {
	if set := f.State(); set != nil {
		return set.Current()
	}
	return &positions.Bitmap{}
}

// UnsettledValues returns the positions of the current values that are not settled yet.
func (f *Fleet) UnsettledValues() *positions.Bitmap { return f.unsettledAmong(f.currentValues()) }

func (f *Fleet) unsettledAmong(current *positions.Bitmap) *positions.Bitmap {
	unsettled := current.Clone()
	unsettled.RemoveBefore(f.broadcasts.Queue().Cursor().Position)
	f.broadcasts.AddUnsettled(unsettled)
	unsettled.KeepOnly(current, 0)
	return unsettled
}

// ForgetSettledValues deletes each site's notes of the settled values that it did not ask for. A value's record may
// never be freed, so those notes would otherwise grow with the number of sites times the number of keys.
func (f *Fleet) ForgetSettledValues() {
	if f.State() == nil {
		return
	}
	settled := sync.OnceValue(func() *positions.Bitmap {
		current := f.currentValues()
		current.RemoveAll(f.unsettledAmong(current))
		return current
	})
	for _, s := range f.Sites() {
		s.ledger.ForgetUnwanted(settled)
	}
}

// IsUnasked reports whether a broadcast is a value whose topic the site does not ask for.
func (s *Site) IsUnasked(m *envelope.Envelope) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fleet.State() != nil && state.IsValue(m) && !s.asked.wants(m.Topic)
}

// Freed deletes what the fleets have noted about values whose records have been freed.
func (r *Roster) Freed(freed storage.Freed) {
	for _, l := range r.listings() {
		if set := l.fleet.State(); set != nil {
			set.Forget(envelope.Run{First: freed.From, End: freed.To}, freed.Kept)
		}
	}
}

// settleValues settles the values among some broadcasts, which none of the sites that were known when they came needs
// any more. It removes all values from broadcasts, even the ones that stay unsettled.
func (f *Fleet) settleValues(ctx context.Context, sites []*Site, broadcasts *positions.Bitmap) error {
	set := f.State()
	if set == nil {
		return nil
	}
	broadcasts.RemoveRun(envelope.Run{First: set.Progress().Position, End: envelope.MaxPosition})
	current, ended := set.Sort(broadcasts)
	values := current.Clone()
	ended.AddTo(values)
	if values.Empty() {
		return nil
	}
	broadcasts.RemoveAll(values)

	// A value that has ended keeps that end, unless it had already reached every site that asks for it.
	missed := untakenBy(sites, values)
	waiting := missed.Clone()
	waiting.KeepOnly(current, 0)
	if !ended.Empty() {
		for _, s := range sites {
			s.ledger.AddEnded(missed)
		}
	}
	final := map[envelope.State]*positions.Bitmap{envelope.Superseded: {}, envelope.Discarded: {}}
	for run, end := range positions.Spans(positions.Everywhere, ended) {
		final[end].AddRun(run)
	}
	for end, records := range final {
		records.KeepOnly(missed, 0)
		values.RemoveAll(records)
		if err := f.broadcasts.Settle(ctx, records, end); err != nil {
			return err
		}
	}

	// A current value that none of those sites took waits until a site that joined later has it.
	for i := 0; i < len(sites) && !waiting.Empty(); i++ {
		sites[i].removeFilled(waiting)
	}
	values.RemoveAll(waiting)

	// Meanwhile a value may have been put into a site's queue, or may have been replaced and taken out of one. Either
	// looks like a delivery above, so leave such values for the next call.
	unsettledNeeds(sites).removeFrom(values)
	stillCurrent, _ := set.Sort(current)
	current.RemoveAll(stillCurrent)
	values.RemoveAll(current)
	return f.broadcasts.Settle(ctx, values, envelope.Delivered)
}

// removeFilled removes from some current values the ones that were stored before the site joined, and that the site has
// since been given and has settled.
func (s *Site) removeFilled(values *positions.Bitmap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.filled == nil {
		return
	}
	lacks := s.ledger.Unwanted()
	lacks.AddAll(s.queue.Skipped().Load())
	s.ledger.AddUnsettled(lacks)
	had := values.Clone()
	had.RemoveRun(envelope.Run{First: s.queue.Routes().Since, End: envelope.MaxPosition})
	had.RemoveAll(lacks)
	values.RemoveAll(had)
}

// addUnsettledSinceJoining adds to a bitmap the records that a site's ledger has forwarded and not settled, or has
// queued again. It leaves out the values that were stored before the site joined.
func addUnsettledSinceJoining(l *forward.Ledger, to *positions.Bitmap) {
	unsettled := &positions.Bitmap{}
	l.AddUnsettled(unsettled)
	unsettled.RemoveBefore(l.Queue().Routes().Since)
	to.AddAll(unsettled)
}
