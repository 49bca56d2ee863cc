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

// A Fleet tells storage which broadcasts are still needed, as a storage.Backlog. For the messages that are addressed to
// one site, that site's ledger does this.
var (
	_ storage.Backlog = (*Fleet)(nil)
	_ storage.Fleet   = (*Fleet)(nil)
)

// A needsMemo caches which records a fleet's ledgers still need. It is used until anything in the fleet changes. Each
// function computes its result on the first call. An outdated result is safe, because a ledger never starts to need a
// record that it had stopped needing.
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
		position:  min(version.joinFrom, f.statePosition()),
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

// Backlogs yields the queue name and the ledger of each site to which any message has been addressed. It implements
// storage.Fleet.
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

// SavedPosition returns a position before which the fleet needs only the broadcasts that are queued to be sent again,
// or are forwarded and unsettled. It implements storage.Backlog.
func (f *Fleet) SavedPosition() uint64 { return f.needs().position }

// Kept returns the positions that any of the fleet's ledgers still needs, although its cursor has passed them: the
// records that are queued to be sent again, and the copies of forwarded records. A current value counts as queued.
// Kept implements storage.Backlog.
func (f *Fleet) Kept() (queued, copies *positions.Bitmap) {
	queued, copies = f.needs().kept()
	return queued.Clone(), copies.Clone()
}

func (f *Fleet) findKept() (queued, copies *positions.Bitmap) {
	queued = f.currentValues()
	copies = &positions.Bitmap{}
	for _, l := range f.readers() {
		ownQueued, ownCopies := l.Kept()
		queued.AddAll(ownQueued)
		copies.AddAll(ownCopies)
	}
	return queued, copies
}

// Unneeded returns the positions after the saved cursors that no site needs, not even a site that may still join. It
// implements storage.Backlog.
func (f *Fleet) Unneeded() *positions.Bitmap { return f.needs().unneeded().Clone() }

func (f *Fleet) findUnneeded() *positions.Bitmap {
	// Read the position first. Each value before it that is current later is then among the current values.
	undecided := min(f.joinFrom.Load(), f.statePosition())
	current := f.currentValues()
	need := needsOf(f.readers(), (*forward.Ledger).SavedPosition, func(l *forward.Ledger, kept *positions.Bitmap) {
		queued, copies := l.Kept()
		kept.AddAll(queued)
		kept.AddAll(copies)
	})
	need.unneeded.RemoveRun(envelope.Run{First: undecided, End: envelope.MaxPosition})
	need.unneeded.RemoveAll(current)
	return need.unneeded
}

// DropCopies gives up this node's copies of the forwarded records before a position, so that storage can free them. A
// broadcast that no site has received yet exists only here, so it is kept. DropCopies implements storage.Backlog.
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

// A measurement is the size of a fleet's backlog when it was last counted.
type measurement struct {
	backlog journal.Tally // the queued messages; a broadcast counts once, and not once for each site
	routed  journal.Tally // all the messages that had been routed to the fleet at the time of the measurement
	dead    uint64        // the bytes of the dead letters
}

func (f *Fleet) routedAt(head journal.Head) journal.Tally {
	return head.Totals.Of(f.name).Plus(head.Totals.Of(routing.Addressed(f.name)))
}

// Queued returns the count and bytes of the fleet's queued messages. A broadcast counts once. The result may still
// include messages that were sent since the last Measure. delayed is always zero. Queued implements storage.Backlog.
func (f *Fleet) Queued() (all, delayed journal.Tally) {
	head := f.dir.Messages.Head()
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.measured.backlog.Plus(f.routedAt(head).Minus(f.measured.routed)), delayed
}

// Values returns the count and bytes of the fleet's current values. It implements storage.Fleet.
func (f *Fleet) Values() journal.Tally {
	if set := f.State(); set != nil {
		return set.Summary().Tally()
	}
	return journal.Tally{}
}

// PayloadBytes returns the bytes of the fleet's pending messages, with each broadcast counted once, and of its dead
// letters.
func (f *Fleet) PayloadBytes() (pending, dead uint64) {
	queued, _ := f.Queued()
	f.mu.RLock()
	defer f.mu.RUnlock()
	return queued.Bytes, f.measured.dead
}

// Measure recounts the fleet's backlog and dead letters. It also clears the cache of which records the fleet still
// needs.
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
