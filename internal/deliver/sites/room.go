package sites

import (
	"context"
	"iter"
	"maps"
	"sync"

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

// A needsMemo remembers what all of a fleet's ledgers need, for as long as the fleet's version lasts. Each answer
// is found when it is first asked for. An old answer is safe, since a ledger's needs only shrink.
type needsMemo struct {
	version   Version
	position  uint64
	addressed func() map[string]storage.Backlog
	kept      func() (queued, copies *positions.Bitmap)
	unneeded  func() *positions.Bitmap
}

func (f *Fleet) needs() *needsMemo {
	version := f.Version()
	if memo := f.needed.Load(); memo != nil && memo.version == version {
		return memo
	}
	memo := &needsMemo{
		version:   version,
		position:  version.joinFrom,
		addressed: sync.OnceValue(f.findAddressed),
		kept:      sync.OnceValues(f.findKept),
		unneeded:  sync.OnceValue(f.findUnneeded),
	}
	for _, l := range f.readers() {
		memo.position = min(memo.position, l.SavedPosition())
	}
	f.needed.Store(memo)
	return memo
}

// Backlogs implements storage.Fleet. It yields the sites to which any message has been addressed.
func (f *Fleet) Backlogs() iter.Seq2[string, storage.Backlog] { return maps.All(f.needs().addressed()) }

func (f *Fleet) findAddressed() map[string]storage.Backlog {
	totals := f.dir.Messages.Head().Totals
	backlogs := map[string]storage.Backlog{}
	for _, s := range f.Sites() {
		if name := s.queue.Name(); totals.Of(name).Count > 0 {
			backlogs[name] = s.ledger
		}
	}
	return backlogs
}

// readers returns every ledger that reads the broadcasts.
func (f *Fleet) readers() []*forward.Ledger { return append(ledgersOf(f.Sites()), f.broadcasts) }

// SavedPosition implements storage.Backlog.
func (f *Fleet) SavedPosition() uint64 { return f.needs().position }

// Kept implements storage.Backlog.
func (f *Fleet) Kept() (queued, copies *positions.Bitmap) {
	queued, copies = f.needs().kept()
	return queued.Clone(), copies.Clone()
}

func (f *Fleet) findKept() (queued, copies *positions.Bitmap) {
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
func (f *Fleet) Unneeded() *positions.Bitmap { return f.needs().unneeded().Clone() }

func (f *Fleet) findUnneeded() *positions.Bitmap {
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
			before = min(before, notYetTakenBy(f.Sites(), copies).First())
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
	routed  journal.Tally // the total of the messages that had been routed to the fleet by that moment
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

// Measure brings the fleet's answers to storage, and PayloadBytes, up to date.
func (f *Fleet) Measure() {
	f.needed.Store(nil)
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
