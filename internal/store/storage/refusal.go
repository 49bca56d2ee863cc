package storage

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/store/routing"
)

// A refused request makes its destination count as full for refusalStands. After that it does only
// if it has no room for a small write, or senders that wait for health would never offer less.
const refusalStands = 3 * time.Second

func (l Limits) smallWrite() int64 { return min(l.MaxBytes/32, 128<<10) }

// refusals are the destinations that had no room when that was last looked at.
type refusals struct {
	any atomic.Bool

	mu sync.Mutex
	by map[string]refusal
}

type refusal struct {
	bytes int64 // asked for
	at    time.Time
}

// asked returns the size of request by which to tell whether a destination is full, and whether it was.
func (rs *refusals) asked(destination string, limits Limits) (bytes int64, refused bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r, refused := rs.by[destination]
	if time.Since(r.at) >= refusalStands {
		r.bytes = min(r.bytes, limits.smallWrite())
	}
	return max(r.bytes, frameBytes), refused
}

// refuseRequest notes that a request found no room. A batch that its sender will make smaller counts only if
// a small batch would not fit either.
func (d *Dir) refuseRequest(r request, short *shortage) {
	if r.divisible {
		r = r.atMost(d.Limits().smallWrite())
		short = d.shortfall(r)
	}
	if short != nil {
		d.refuse(short, r.bytes)
	}
}

// refuse notes that a request of some bytes found no room.
func (d *Dir) refuse(short *shortage, bytes int64) {
	destinations := short.destinations
	if short.destination != "" {
		destinations = []string{short.destination}
	}
	rs := &d.refusals
	news := false
	rs.mu.Lock()
	if rs.by == nil {
		rs.by = map[string]refusal{}
	}
	for _, name := range destinations {
		if _, known := rs.by[name]; !known || bytes > 0 {
			rs.by[name] = refusal{bytes, time.Now()}
			news = news || !known
		}
	}
	rs.any.Store(len(rs.by) > 0)
	rs.mu.Unlock()
	if news {
		d.opts.Logger.Warn("refusing new messages", "destinations", destinations, "cause", d.explain(short))
	}
}

func (d *Dir) hasRoom(destinations ...string) {
	rs := &d.refusals
	if !rs.any.Load() {
		return
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, name := range destinations {
		if _, known := rs.by[name]; known {
			delete(rs.by, name)
			d.opts.Logger.Info("there is room for new messages again", "destination", name)
		}
	}
	rs.any.Store(len(rs.by) > 0)
}

// roomFor makes room for a request that may come, and returns the shortage for which it would be refused.
// Claims are shed only when the request does come.
func (d *Dir) roomFor(ctx context.Context, r request) *shortage {
	wouldShed := false
	short := d.makeRoom(ctx, func() *shortage { return d.shortfall(r) }, func(short *shortage) bool {
		wouldShed = d.claimsGiveWay(r, short)
		return false
	})
	if wouldShed {
		return nil
	}
	return short
}

// CheckAtStart finds the destinations that have no room for a small write, so that a node which was full
// when it stopped says so at once. Call it after the first SetUsers, and before the node serves.
func (d *Dir) CheckAtStart(ctx context.Context) {
	for name := range d.users.Load().Backlogs {
		r := request{bytes: d.Limits().smallWrite(), destinations: []string{name}}
		if name == routing.Unrouted || d.shortfall(r) == nil {
			continue
		}
		d.readSummaries(ctx)
		if short := d.roomFor(ctx, r); short != nil {
			d.refuse(short, r.bytes)
		}
	}
}

// checkRoom makes room for each destination's next request, and notes which have none.
func (d *Dir) checkRoom(ctx context.Context) {
	holders := d.users.Load().Backlogs
	for name := range holders {
		bytes, refused := d.refusals.asked(name, d.Limits())
		if name == routing.Unrouted && !refused {
			continue
		}
		if short := d.roomFor(ctx, request{bytes: bytes, destinations: []string{name}}); short != nil {
			d.refuse(short, 0)
		} else {
			d.hasRoom(name)
		}
	}
	rs := &d.refusals
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for name := range rs.by {
		if holders[name] == nil {
			delete(rs.by, name)
		}
	}
	rs.any.Store(len(rs.by) > 0)
}

func (d *Dir) full(destination string) *shortage {
	if !d.refusals.any.Load() {
		return nil
	}
	bytes, refused := d.refusals.asked(destination, d.Limits())
	if !refused {
		return nil
	}
	return d.shortfall(request{bytes: bytes, destinations: []string{destination}})
}

// Full returns why new messages for a destination are refused, or nil.
func (d *Dir) Full(destination string) error {
	if short := d.full(destination); short != nil {
		return d.explain(short)
	}
	return nil
}

// allFull returns a shortage if every configured destination has one.
func (d *Dir) allFull() (short *shortage) {
	for name := range d.users.Load().Backlogs {
		if name == routing.Unrouted {
			continue
		}
		short = d.full(name)
		if short == nil {
			return nil
		}
		short.destination = ""
	}
	return short
}
