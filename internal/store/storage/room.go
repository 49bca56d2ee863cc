package storage

import (
	"context"
	"fmt"
	"math"
	"slices"
)

// A shortage is what stands in the way of a request.
type shortage struct {
	request
	missing     int64
	destination string // whose own bytes are the cause; empty if any request of this size would fail
	volume      bool   // the limit is storage.min_free, and not storage.max_bytes
}

// shortfall applies the rule for new messages. With several destinations, a request must leave free
// as much as the largest of its destinations holds already, up to a tenth of the whole. So one that
// is stuck stops at nine tenths, and each that is stuck later takes at most half of what is left.
//
// Messages that pass through may take half of that tenth. Otherwise producers could fill every relay of a ring,
// and each would wait for the next for ever.
func (d *Dir) shortfall(r request) *shortage {
	limits := d.Limits()
	users := d.users.Load()
	used := d.size() + users.reservedBytes()
	short := shortage{request: r}
	room := limits.MaxBytes - limits.segmentBytes() - used
	whole := limits.MaxBytes
	if free, ok := d.volumeRoom(); ok && free < room {
		room = free
		whole = min(whole, max(used+free, 0))
		short.volume = true
	}
	short.missing = r.bytes - room - d.replyRoom(r)
	if short.missing > 0 {
		return new(short)
	}
	if !users.several() || short.missing+whole/10 <= 0 {
		return nil
	}
	name, bill := d.largest(r.destinations)
	kept := whole / 10
	if slices.Contains(r.onward, name) {
		kept /= 2
	}
	short.destination = name
	short.missing += min(bill, kept)
	if short.missing > 0 {
		return new(short)
	}
	return nil
}

// replyRoom returns how much a request may take of the segment that new messages leave free.
//
// A webhook's backlog goes only if its replies have room. So a reply may take nearly all of that segment,
// which is more than parking may. A destination that has a backlog of replies gets nothing extra: delivering
// that backlog makes room.
func (d *Dir) replyRoom(r request) int64 {
	if !r.reply {
		return 0
	}
	segment := d.Limits().segmentBytes()
	if _, bill := d.largest(r.destinations); bill > segment/8 {
		return 0
	}
	return segment - segment/8
}

func (d *Dir) volumeRoom() (int64, bool) {
	keep := d.Limits().MinFree
	if !d.reserved.Load() {
		keep += 2 * d.reserveBytes()
	}
	free, err := d.opts.FS.Free(d.opts.Path)
	return free - keep, err == nil
}

// explain returns the error that names a shortage's cause, and the way out.
func (d *Dir) explain(short *shortage) error {
	limits := d.Limits()
	who := ""
	if short.destination != "" {
		who = " for " + describe(short.destination) + ", and the rest is kept for the others"
	}
	if short.volume {
		free, _ := d.opts.FS.Free(d.opts.Path)
		volume := fmt.Sprintf("the volume has %s free and storage.min_free is %s", size(free), size(limits.MinFree))
		use := "relay uses " + size(d.size()) + d.whose()
		wayOut := WayOut(short.destination, "the volume's size")
		return fmt.Errorf("%w%s: %s; %s; free some space, or %s", ErrFull, who, volume, use, wayOut)
	}
	used := d.size() + d.users.Load().reservedBytes()
	use := fmt.Sprintf("%s of storage.max_bytes (%s) is in use%s", size(used), size(limits.MaxBytes), d.whose())
	return fmt.Errorf("%w%s: %s; %s", ErrFull, who, use, WayOut(short.destination, "storage.max_bytes"))
}

// MoveBytes bounds the messages that are parked or requeued in one commit, index included.
func (d *Dir) MoveBytes() int { return int(min(d.Limits().segmentBytes()/4, 1<<20)) }

// RoomToPark makes room for a destination to park up to MoveBytes, or one larger message.
//
// A move may use half of what new messages leave free, and the bytes that it leaves behind are
// freed before the next one. A destination that has parked next to nothing may always park, or a
// full node could not get one failing message out of the way. Only delayed messages may use the room
// that is promised to those.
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

// RoomToRequeue makes room to move as much back from the parked store. That frees more than it
// takes, so it may use all that is left.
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

// makeRoom frees what may be dropped, a segment at a time, until check finds no shortage. Delivered messages
// go first, then history, then copies of forwarded messages, and last dedupe's claims, if mayShed agrees.
func (d *Dir) makeRoom(ctx context.Context, check func() *shortage, mayShed func(*shortage) bool) *shortage {
	d.freeing.Lock()
	defer d.freeing.Unlock()
	short := check()
	enough := func() bool {
		short = check()
		return short == nil
	}
	if short != nil {
		reserved := d.reserved.Load()
		d.free(ctx, d.holds(), underPressure, enough)
		if reserved && !d.reserved.Load() { // a full volume has room now
			d.free(ctx, d.holds(), underPressure, enough)
		}
	}
	for !enough() {
		if d.dropHistory(math.MaxUint64) {
			continue
		}
		if d.dropCopies(ctx, short) {
			d.free(ctx, d.holds(), underPressure, enough)
		} else if !mayShed(short) || !d.users.Load().ShedClaims() {
			break
		}
	}
	return short
}

// dropHistory drops the oldest segment of history if it ends by a position, and reports whether it did.
func (d *Dir) dropHistory(before uint64) bool {
	segments := d.History.Segments()
	if len(segments) == 0 || segments[0].End > before {
		return false
	}
	_ = d.History.Drop(segments[0].End) // what counts is whether it has gone
	return d.History.Segments()[0] != segments[0]
}

func (d *Dir) size() int64 {
	return d.Messages.Size() + d.Parked.Size() + d.Claims.Size() + d.History.Size()
}
