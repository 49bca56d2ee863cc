package storage

import (
	"context"
	"errors"
)

// MoveBytes returns the most bytes of messages that one commit may park, or move from the parked store back to a queue.
// The bytes that the messages take in the parked store's index count too.
func (d *Dir) MoveBytes() int { return int(min(d.Limits().segmentBytes()/4, 1<<20)) }

// RoomToPark makes room for a destination to park up to MoveBytes of messages, or one larger message.
//
// New messages must leave the size of one segment free, and parking may use half of that room. The original records of
// the parked messages are freed before more messages are parked. A destination that has parked almost nothing may
// always park. Otherwise a full node could not park even one failing message that blocks its queue.
//
// Set delayed if the messages to park are delayed messages. Only then may the room that is reserved for delayed
// messages be used.
func (d *Dir) RoomToPark(ctx context.Context, destination string, delayed bool) error {
	limits := d.Limits()
	users := d.users.Load()
	if d.parkedBytes(destination) < limits.segmentBytes()/2/int64(max(len(users.Backlogs), 1)) {
		return nil
	}
	var promised int64
	if !delayed && users.several() {
		promised = users.reservedBytes()
	}
	return d.roomToMove(ctx, destination, promised, func() int64 {
		if !users.several() {
			return limits.segmentBytes() / 2
		}
		return limits.segmentBytes()/2 + min(d.Bill(destination), limits.MaxBytes/10)
	})
}

// RoomToRequeue makes room to move up to MoveBytes of parked messages back to their queues, in the journal of messages.
//
// It tries to keep the size of one segment free. The room of the moved messages is freed only when the parked store is
// compacted, and that first copies up to a segment of other messages. If that much cannot be freed, the move may use
// all the room that is left, because it frees more room than it takes.
func (d *Dir) RoomToRequeue(ctx context.Context) error {
	limits := d.Limits()
	err := d.roomToMove(ctx, "", 0, limits.segmentBytes)
	if errors.Is(err, ErrFull) && d.size() <= limits.MaxBytes {
		return nil
	}
	return err
}

func (d *Dir) roomToMove(ctx context.Context, destination string, promised int64, keep func() int64) error {
	limits := d.Limits()
	if d.size()+promised+limits.segmentBytes()+limits.MaxBytes/10 <= limits.MaxBytes {
		return nil
	}
	if !d.users.Load().several() {
		destination = ""
	}

	check := func() *shortage {
		if missing := d.size() + promised + keep() - limits.MaxBytes; missing > 0 {
			return &shortage{missing: missing, destination: destination}
		}
		return nil
	}
	if check() == nil || d.makeRoom(ctx, check, keepClaims) == nil {
		return nil
	}
	if err := d.Parked.Compact(ctx, func() bool { return check() != nil }); err != nil {
		return err
	}
	if short := check(); short != nil {
		return d.explain(short)
	}
	return nil
}
