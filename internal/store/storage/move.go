package storage

import "context"

// MoveBytes returns the most bytes of messages, index included, that one commit may park or requeue.
func (d *Dir) MoveBytes() int { return int(min(d.Limits().segmentBytes()/4, 1<<20)) }

// RoomToPark makes room for a destination to park up to MoveBytes, or one larger message.
//
// Parking may use half of the room that new messages leave free. The old records of the parked messages are freed
// before the next move. A destination that has parked almost nothing may always park. Otherwise a full node could not
// move even one failing message out of the way. Room that is promised to delayed messages may be used only if delayed
// is set.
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

// RoomToRequeue makes room to move up to MoveBytes from the parked store back to the journal. Requeueing frees more
// than it takes, so it may use all the room that is left.
func (d *Dir) RoomToRequeue(ctx context.Context) error {
	return d.roomToMove(ctx, "", 0, func() int64 { return 0 })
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
