package storage

import (
	"context"
	"math"
	"slices"
)

// A shortage says why a request does not fit.
type shortage struct {
	request
	missing int64 // how many more bytes of room the request needs
	// destination names the destination that is refused because it already uses too much room. It is empty if a request
	// of this size would be refused for any destination.
	destination string
	volume      bool // if set, the limit that was reached is storage.min_free, and not storage.max_bytes
}

// shortfall checks whether there is room for a request for new messages. It returns nil if the request fits, or else
// the reason why it does not.
//
// If the node has several destinations, some room is kept for the other destinations. A request must leave as much room
// free as its largest destination already uses, but no more than a tenth of the total room. For example, with 1,000
// MiB, a stuck destination is refused at about 900 MiB. A second stuck destination gets half of the other 100 MiB, a
// third gets 25 MiB, and so on.
//
// Messages that pass through to another node may use half of that tenth. Otherwise producers could fill every node in a
// ring of links, and each node would wait for the next for ever. If that happens anyway, a batch from the ring may use
// the whole tenth, and half of the segment that new messages leave free.
func (d *Dir) shortfall(r request) *shortage {
	limits := d.Limits()
	users := d.users.Load()
	used := d.size() + users.reservedBytes()
	short := shortage{request: r}
	room := limits.MaxBytes - limits.segmentBytes() - used
	if r.inRing {
		room += limits.segmentBytes() / 2
	}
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
	if r.inRing || !users.several() || short.missing+whole/10 <= 0 {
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

// replyRoom returns how many extra bytes a request may use if it stores a webhook's reply. For other requests it
// returns zero: they must leave the size of one segment free.
//
// A webhook's backlog can be delivered only if its replies have room. So a reply may use 7/8 of that free segment,
// which is more than parking may use. A reply gets nothing extra if the destination that receives the reply already has
// a backlog, because delivering that backlog makes room.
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

// volumeRoom returns how many bytes may still be written to the volume, and whether its free space is known.
func (d *Dir) volumeRoom() (int64, bool) {
	keep := d.Limits().MinFree
	if !d.reserved.Load() {
		keep += 2 * d.reserveBytes()
	}
	free, err := d.opts.FS.Free(d.opts.Path)
	return free - keep, err == nil
}

// makeRoom frees disk space, a segment at a time, until check returns nil. It returns the shortage that remains, or
// nil. It frees delivered messages first, then webhook history, then copies of forwarded messages. Last, if mayShed
// returns true, it drops dedupe's oldest claims.
//
// For a batch from a full ring, it also rewrites segments that have only a little to free. The usual threshold can
// leave an eighth of the storage unneeded but not freed, which is more than all the room that a ring has to move in.
func (d *Dir) makeRoom(ctx context.Context, check func() *shortage, mayShed func(*shortage) bool) *shortage {
	d.freeing.Lock()
	defer d.freeing.Unlock()
	short := check()
	if short != nil {
		short = d.freeSpare(ctx, underPressure, check)
	}
	if short != nil && short.inRing {
		short = d.freeSpare(ctx, inFullRing, check)
	}
	for short != nil && mayShed(short) && d.users.Load().ShedClaims() {
		short = check()
	}
	return short
}

// freeSpare frees delivered messages, webhook history and copies of forwarded messages, in that order, until the
// function check finds no shortage of room. It rewrites only the segments of which that frees at least 1/t. It returns
// the shortage that remains, or nil. The caller holds d.freeing.
func (d *Dir) freeSpare(ctx context.Context, t threshold, check func() *shortage) (short *shortage) {
	enough := func() bool {
		short = check()
		return short == nil
	}
	reserved := d.reserved.Load()
	d.free(ctx, d.needs(), t, enough)
	// A failed rewrite has deleted the file of zeros that reserves disk space. That freed some space, so try again.
	if reserved && !d.reserved.Load() {
		d.free(ctx, d.needs(), t, enough)
	}

	for !enough() {
		if d.dropHistory(math.MaxUint64) {
			continue
		}
		if !d.dropCopies(ctx, short, t) {
			break
		}
		d.free(ctx, d.needs(), t, enough)
	}
	return short
}

// dropHistory drops the oldest segment of history if the segment lies wholly before a position. It reports whether the
// segment is gone.
func (d *Dir) dropHistory(before uint64) bool {
	segments := d.History.Segments()
	if len(segments) == 0 || segments[0].End > before {
		return false
	}
	// Ignore an error from deleting the segment: the result says whether the segment is gone.
	_ = d.History.Drop(segments[0].End)
	return d.History.Segments()[0] != segments[0]
}

func (d *Dir) size() int64 {
	journals := d.Messages.Size() + d.Claims.Size() + d.History.Size() + d.guardBytes()
	return journals + d.Parked.Size() + d.Tickets.Size() + d.Audit.Size()
}
