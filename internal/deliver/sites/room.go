package sites

import (
	"context"
	"iter"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// A fleet is the storage.Backlog of the broadcasts. Each site's ledger holds the messages that are addressed to it.
var (
	_ storage.Backlog = (*Fleet)(nil)
	_ storage.Fleet   = (*Fleet)(nil)
)

// Backlogs implements storage.Fleet. It yields the sites to which any message had been addressed at a head.
func (f *Fleet) Backlogs(head journal.Head) iter.Seq2[string, storage.Backlog] {
	return func(yield func(string, storage.Backlog) bool) {
		for _, s := range f.Sites() {
			if name := s.queue.Name(); head.Totals.Of(name).Count > 0 && !yield(name, s.ledger) {
				return
			}
		}
	}
}

// readers returns every ledger that reads the broadcasts.
func (f *Fleet) readers() []*forward.Ledger { return append(ledgersOf(f.Sites()), f.broadcasts) }

// SavedPosition implements storage.Backlog.
func (f *Fleet) SavedPosition() uint64 {
	position := f.joinFrom.Load()
	for _, l := range f.readers() {
		position = min(position, l.SavedPosition())
	}
	return position
}

// Kept implements storage.Backlog.
func (f *Fleet) Kept() (queued, copies *positions.Bitmap) {
	queued = &positions.Bitmap{}
	copies = &positions.Bitmap{}
	for _, l := range f.readers() {
		ownQueued, ownCopies := l.Kept()
		queued.AddAll(ownQueued)
		copies.AddAll(ownCopies)
	}
	return queued, copies
}

// Unneeded implements storage.Backlog.
func (f *Fleet) Unneeded() *positions.Bitmap {
	joinFrom := f.joinFrom.Load()
	need := needsOf(f.readers(), (*forward.Ledger).SavedPosition, func(l *forward.Ledger, kept *positions.Bitmap) {
		queued, copies := l.Kept()
		kept.AddAll(queued)
		kept.AddAll(copies)
	})
	need.unneeded.RemoveRun(envelope.Run{First: joinFrom, End: envelope.MaxPosition})
	return need.unneeded
}

// DropCopies implements storage.Backlog. A broadcast that no site has taken is no copy, so it stays.
func (f *Fleet) DropCopies(ctx context.Context, before uint64) error {
	for _, l := range f.readers() {
		_, copies := l.Kept()
		if l == f.broadcasts {
			before = min(before, untakenBy(f.Sites(), copies).First())
		}
		if copies.First() >= before {
			continue
		}
		if err := l.DropCopies(ctx, before); err != nil {
			return err
		}
	}
	return nil
}

// A measurement is a fleet's backlog at one moment.
type measurement struct {
	backlog journal.Tally // each broadcast counts once
	routed  journal.Tally // all that had been routed to the fleet
	dead    uint64        // the bytes of the dead letters
}

func (f *Fleet) routedAt(head journal.Head) journal.Tally {
	return head.Totals.Of(f.name).Plus(head.Totals.Of(routing.Addressed(f.name)))
}

// Queued implements storage.Backlog. It counts a broadcast once, and may count what has been sent since the last
// Measure.
func (f *Fleet) Queued() (all, delayed journal.Tally) {
	head := f.dir.Messages.Head()
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.measured.backlog.Plus(f.routedAt(head).Minus(f.measured.routed)), delayed
}

// PayloadBytes returns the bytes of the pending messages, as Queued counts them, and of the dead letters.
func (f *Fleet) PayloadBytes() (pending, dead uint64) {
	queued, _ := f.Queued()
	f.mu.RLock()
	defer f.mu.RUnlock()
	return queued.Bytes, f.measured.dead
}

// Measure brings Queued and PayloadBytes up to date.
func (f *Fleet) Measure() {
	head := f.dir.Messages.Head()
	var broadcasts, addressed journal.Tally
	for _, s := range f.Sites() {
		queued, _ := s.queue.Queued()
		if queued.Count == 0 {
			continue
		}
		own := head.Totals.Of(s.queue.Name()).Minus(s.queue.Cursor().Own)
		shared := queued.Minus(own)
		addressed = addressed.Plus(queued.Minus(shared))
		broadcasts.Count = max(broadcasts.Count, shared.Count)
		broadcasts.Bytes = max(broadcasts.Bytes, shared.Bytes)
	}

	m := measurement{backlog: broadcasts.Plus(addressed), routed: f.routedAt(head)}
	for _, name := range f.dir.Parked.Destinations() {
		if routing.Owner(name) == f.name {
			m.dead += f.dir.Parked.Summary(name).DeadBytes
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.measured = m
}
