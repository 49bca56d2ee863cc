// Package forward is a link's ledger: the records that another relay has acknowledged and not yet settled, their
// resends, `keep: latest`, and the link's lane.
//
// A [Ledger] wraps the link's queue. Only [Ledger.Save] saves that queue's cursor, so the cursor, the lane and the
// unsettled records always reach the disk together.
//
// Invariants:
//   - A record that the cursor has passed is kept until the receiver that took it says that it is settled, unless
//     it is dropped for room. If that receiver no longer has it, it is queued again where it lies.
//   - A record counts as delivered only on a receiver's word. If damage takes any of the ledger's notes, the
//     records in doubt are sent again.
//   - The relay that sent a record here hears of its end before the record can be freed.
//
// Everything is safe for concurrent use, but one goroutine at a time moves a link's cursor.
package forward

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/storage"
)

// A Ledger is the backlog of one link, or of one site. Its methods never block, unless they take a context.
type Ledger struct {
	queue    *queue.Queue
	dir      *storage.Dir
	reporter *receipts.Reporter

	settling iolock.Mutex // held from reading the states of forwarded records until they are changed

	// mu is taken before the queue's lock. It is held during each change to both the ledger and the queue.
	mu        sync.Mutex
	lane      *ordered.Lane                           // nil until it is first needed
	unsettled map[ordered.ReceiverLane]*positions.Map // the state of each unsettled record at its receiver
	ends      *positions.Map                          // the records that were discarded or superseded
	lost      *positions.Bitmap                       // the unsettled records that a receiver has lost to damage
	outdated  *positions.Bitmap                       // the unsettled records whose key has a newer record
	unwanted  *positions.Bitmap                       // the records that the receiver did not ask for
	totals    Totals
	resends   uint64 // how often the cursor has gone back since the start

	checksum uint64 // of the notes of the sets above, as the journal has them
	changed  bool   // Save has something to write
	closed   bool   // the notes are deleted, and must not be written again
}

// Queue returns the ledger's queue, for reading and parking. Do not acknowledge or save through it.
func (l *Ledger) Queue() *queue.Queue { return l.queue }

// Lane returns the link's lane.
func (l *Ledger) Lane() *ordered.Lane {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lane == nil {
		l.lane = ordered.LoadLane(l.dir.Messages, l.queue.Name())
	}
	return l.lane
}

// Read returns the next batch, in which each message that a receiver has lost to damage is flagged so.
func (l *Ledger) Read(ctx context.Context, read queue.Read) (*queue.Batch, error) {
	l.mu.Lock()
	if !l.lost.Empty() {
		read.Lost = l.lost.Clone()
	}
	l.mu.Unlock()
	return l.queue.Read(ctx, read)
}

// Commit stores a change to the queue.
func (l *Ledger) Commit(ctx context.Context, c *queue.Change) error { return l.queue.Commit(ctx, c) }

// Acknowledge moves the cursor past a batch that a receiver has taken on the present lane.
func (l *Ledger) Acknowledge(b *queue.Batch, receiver string) {
	var h ordered.ReceiverLane
	if b.Count > 0 {
		h = ordered.ReceiverLane{Receiver: receiver, Lane: l.Lane().ID()}
	}
	l.Forward(b, h)
}

// Forward moves the cursor past a batch. Its records join a receiver lane, and are kept until they are settled.
func (l *Ledger) Forward(b *queue.Batch, h ordered.ReceiverLane) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range b.Positions {
		l.statesAt(h).Set(run, envelope.Pending)
	}
	l.queue.Pass(b)
}

// ReceiverLanes returns the receiver lanes that have any unsettled record, and a receiver to ask about it.
func (l *Ledger) ReceiverLanes() (all []ordered.ReceiverLane) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for h, states := range l.unsettled {
		if h != inDoubt && !states.Empty() {
			all = append(all, h)
		}
	}
	return all
}

// ForwardedFrom reports whether any record from a position on is forwarded and unsettled.
func (l *Ledger) ForwardedFrom(position uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	later := envelope.Run{First: position, End: envelope.MaxPosition}
	return slices.ContainsFunc(l.layers(), func(states *positions.Map) bool { return states.Any(later) })
}

// FirstUnsettled returns a position before which no record is queued or forwarded.
func (l *Ledger) FirstUnsettled() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return min(l.queue.Cursor().Position, positions.First(l.layers()...))
}

// Forgotten returns a position before which this node will ask for no receipt, even if a crash undoes the latest
// receipts. A discarded or superseded record counts until it is freed, because a receiver that had forgotten
// its end would call it delivered.
func (l *Ledger) Forgotten() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.forgotten()
}

// AddUnsettled adds to a bitmap the records that have been forwarded and are not settled, with those that are queued
// to be sent again.
func (l *Ledger) AddUnsettled(to *positions.Bitmap) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue.AddReopened(to)
	for _, states := range l.unsettled {
		states.AddTo(to)
	}
}

// The caller of each method below holds l.mu.

func (l *Ledger) statesAt(h ordered.ReceiverLane) *positions.Map {
	if l.unsettled[h] == nil {
		l.unsettled[h] = &positions.Map{}
	}
	return l.unsettled[h]
}

func (l *Ledger) layers() []*positions.Map { return slices.Collect(maps.Values(l.unsettled)) }

func (l *Ledger) forgotten() uint64 {
	return min(l.queue.Cursor().Position, positions.First(append(l.layers(), l.ends)...))
}

// count returns how many forwarded records have a state that pick takes. A nil pick takes all.
func (l *Ledger) count(pick func(envelope.State) bool) (n uint64) {
	for _, states := range l.unsettled {
		n += states.Count(pick)
	}
	return n
}

func (l *Ledger) isForwarded(position uint64) bool {
	for _, states := range l.unsettled {
		if states.At(position) != envelope.Unsaid {
			return true
		}
	}
	return false
}

// remove takes a run out of every receiver lane.
func (l *Ledger) remove(run envelope.Run) {
	for _, states := range l.unsettled {
		states.Set(run, envelope.Unsaid)
	}
	l.changed = true
}
