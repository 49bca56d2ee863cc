package storage

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// Errors for what there is no room for.
var (
	ErrFull     = errors.New("storage is full")
	ErrTooLarge = errors.New("more than storage.max_bytes allows") // even in an empty directory
)

// frameBytes is more than the journal adds to an entry with a few routes.
const frameBytes = 256

// A request asks for room on behalf of some destinations.
type request struct {
	bytes        int64
	destinations []string
	onward       []string // those of them that pass on what another relay has sent
}

func (d *Dir) requestFor(c *journal.Commit) (r request) {
	claimBytes := d.users.Load().ClaimBytes
	for i := range c.Entries {
		e := &c.Entries[i]
		r.bytes += int64(len(e.Body)+len(e.Meta)) + frameBytes + int64(e.Count)*claimBytes
		for k := range e.Routes {
			route := &e.Routes[k]
			if _, delayed := routing.DelayedFor(route.Destination); delayed {
				r.bytes += parkingBytes(route.Tally.Count)
			} else if name, site := routing.SplitRoute(route.Destination); routing.IsDestination(name) {
				if site != "" {
					r.bytes += int64(len(route.Destination)+len(route.Mask)) + 24
				}
				if !slices.Contains(r.destinations, name) {
					r.destinations = append(r.destinations, name)
				}
			}
		}
	}
	return r
}

// Admit appends new messages if there is room for them, or can be made. If they are from another relay,
// onward are the destinations that are relays too.
func (d *Dir) Admit(c journal.Commit, onward ...string) error {
	r := d.requestFor(&c)
	r.onward = onward
	release, err := d.reserve(r)
	if err != nil {
		return err
	}
	defer release()
	return d.Messages.Append(c)
}

// Reserve takes room for new messages to some destinations, until release is called.
func (d *Dir) Reserve(bytes int64, destinations []string) (release func(), _ error) {
	return d.reserve(request{bytes: bytes, destinations: destinations})
}

func (d *Dir) reserve(r request) (release func(), _ error) {
	limit := d.Limits().MaxBytes
	if r.bytes > limit-limit/8 {
		return nil, fmt.Errorf("it needs %s of room, which is %w (%s)", size(r.bytes), ErrTooLarge, size(limit))
	}
	release = func() { d.admitted.Add(-r.bytes) }
	together := request{d.admitted.Add(r.bytes), r.destinations, r.onward}
	if d.shortfall(together) != nil {
		if short := d.makeRoom(context.Background(), func() *shortage { return d.shortfall(together) }); short != nil {
			release()
			d.refuse(short, r.bytes)
			return nil, d.explain(short)
		}
	}
	d.hasRoom(r.destinations...)
	return release, nil
}

// AppendSpare appends entries that nothing depends on to a journal, if they fit in half of what new
// messages leave free. The next request or Tidy drops older ones. Its errors are the
// journal's to report.
func (d *Dir) AppendSpare(j *journal.Journal, c journal.Commit) {
	limits := d.Limits()
	bytes := d.size()
	for i := range c.Entries {
		bytes += int64(len(c.Entries[i].Body))
	}
	if room, ok := d.volumeRoom(); bytes <= limits.MaxBytes-limits.segmentBytes()/2 && (!ok || room > 0) {
		_ = j.Append(c)
	}
}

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
	short.missing = r.bytes - room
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
		return fmt.Errorf(
			"%w%s: the volume has %s free and storage.min_free is %s; relay uses %s%s; free some space, or %s",
			ErrFull,
			who,
			size(free),
			size(limits.MinFree),
			size(d.size()),
			d.whose(),
			WayOut(short.destination, "the volume's size"),
		)
	}
	return fmt.Errorf(
		"%w%s: %s of storage.max_bytes (%s) is in use%s; %s",
		ErrFull,
		who,
		size(d.size()+d.users.Load().reservedBytes()),
		size(limits.MaxBytes),
		d.whose(),
		WayOut(short.destination, "storage.max_bytes"),
	)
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
	if d.parkedBytes(destination) < limits.segmentBytes()/2/int64(max(len(users.Holders), 1)) {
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
	if check() == nil || d.makeRoom(ctx, check) == nil {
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

// makeRoom frees what may be dropped, a segment at a time, until check finds no shortage.
func (d *Dir) makeRoom(ctx context.Context, check func() *shortage) *shortage {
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
		} else if !d.shedClaims(short) {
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

// shedClaims shortens the dedupe window, but only for destinations that have nothing to deliver and
// could otherwise accept nothing until the window had passed.
func (d *Dir) shedClaims(short *shortage) bool {
	users := d.users.Load()
	claims := d.Claims.Size()
	if users.ShedClaims == nil || len(short.destinations) == 0 || claims <= short.missing {
		return false
	}
	for _, name := range short.destinations {
		if h := users.Holders[name]; h != nil {
			if queued, _ := h.Queued(); queued.Count > 0 || d.Bill(name) >= claims {
				return false
			}
		}
	}
	return users.ShedClaims()
}

func (d *Dir) size() int64 {
	return d.Messages.Size() + d.Parked.Size() + d.Claims.Size() + d.History.Size()
}
