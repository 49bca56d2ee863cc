// Package forward tracks the records that a link has forwarded: another relay has acknowledged them, but has not
// settled them yet. It also handles their resends, `keep: latest`, and the link's lane.
//
// A [Ledger] wraps the link's queue. Only [Ledger.Save] saves that queue's cursor, so the cursor, the lane and the
// unsettled records always reach the disk together.
//
// Invariants:
//   - A forwarded record is kept until its receiver reports it as settled, unless this node drops its copy to free
//     space. If the receiver no longer has the record, the record is queued again, at its old position.
//   - A record counts as delivered only when a receiver says so. If damage destroys part of the ledger's saved state,
//     the records whose state is then unknown are sent again.
//   - A record's final state is recorded for the relay that sent the record here, before the record can be freed.
//
// Everything is safe for concurrent use, but only one goroutine at a time may move a link's cursor.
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

// A Ledger tracks the records of one link, or of one site, until they are settled. It has the queue of records to send,
// and the states of the forwarded records. Its methods never block, unless they take a context.
type Ledger struct {
	queue    *queue.Queue
	dir      *storage.Dir
	reporter *receipts.Reporter

	settling iolock.Mutex // held while the states of forwarded records are read and then changed

	// mu guards the fields below. Lock it before the queue's lock. It is also held during any change that affects both
	// the ledger and the queue.
	mu        sync.Mutex
	lane      *ordered.Lane                           // the link's lane; nil until it is first needed
	unsettled map[ordered.ReceiverLane]*positions.Map // the state of each unsettled record at its receiver
	ends      *positions.Map                          // the records that were discarded or superseded
	lost      *positions.Bitmap                       // the unsettled records that a receiver has lost to disk damage
	outdated  *positions.Bitmap                       // the unsettled records whose key has a newer record
	unwanted  *positions.Bitmap                       // records that a site did not want, or that were dropped
	totals    Totals
	resends   uint64 // how many times Resend has run since the node started

	checksum uint64 // the checksum of the ledger's sets of positions, as last saved in the journal
	changed  bool   // set if Save has something to write
	closed   bool   // set once the ledger's saved state is deleted; Save must not write it again
}

// Queue returns the ledger's queue, for reading and parking. Do not call the queue's Acknowledge or Save; call the
// ledger's methods with those names.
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

// Read returns the next batch. Each message that a receiver has lost to disk damage gets the flag Trail.Lost, so that
// dedupe does not drop it as a duplicate.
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

// Acknowledge moves the cursor past a batch that a receiver has taken on the link's current lane. The batch's records
// are then forwarded, and are kept until they are settled.
func (l *Ledger) Acknowledge(b *queue.Batch, receiver string) {
	var h ordered.ReceiverLane
	if b.Count > 0 {
		h = ordered.ReceiverLane{Receiver: receiver, Lane: l.Lane().ID()}
	}
	l.Forward(b, h)
}

// Forward moves the cursor past a batch, and marks its records as forwarded to the given receiver, on the given lane.
// The records are kept until they are settled.
func (l *Ledger) Forward(b *queue.Batch, h ordered.ReceiverLane) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range b.Positions {
		l.statesAt(h).Set(run, envelope.Pending)
	}
	l.queue.Pass(b)
}

// ReceiverLanes returns each pair of a receiver and a lane that has unsettled records. It leaves out the records whose
// receiver is unknown because of damage, since nobody can be asked for their receipts.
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

// ForwardedFrom reports whether any record at or after a position is forwarded and unsettled.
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

// Forgotten returns a position before which this node will never ask for a receipt again, even if a crash undoes the
// latest receipts. Receivers may forget the states of the records before that position.
//
// The position does not pass a discarded or superseded record until the record is freed. If a receiver had forgotten
// such a record and was asked again, it would wrongly report the record as delivered.
func (l *Ledger) Forgotten() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.forgotten()
}

// AddUnsettled adds to a bitmap the positions of the records that were forwarded and are not settled. These include the
// records that are queued to be sent again.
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

// count returns how many forwarded records have a state for which pick returns true. If pick is nil, it counts all the
// forwarded records.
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

// remove deletes a range of positions from the unsettled records of every receiver and lane.
func (l *Ledger) remove(run envelope.Run) {
	for _, states := range l.unsettled {
		states.Set(run, envelope.Unsaid)
	}
	l.changed = true
}
