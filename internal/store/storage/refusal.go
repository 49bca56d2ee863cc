package storage

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/store/routing"
)

// refusalStands is how long the size of a refused request is remembered. During this time, the destination counts as
// full while a request of that size would not fit. Afterwards it counts as full only if a small write would not fit.
// Otherwise a sender that waits for the node to be healthy would never try a smaller request.
const refusalStands = 3 * time.Second

func (l Limits) smallWrite() int64 { return min(l.MaxBytes/32, 128<<10) }

// refusals are the destinations that had no room at the last check.
type refusals struct {
	any atomic.Bool

	mu sync.Mutex
	by map[string]refusal
}

type refusal struct {
	bytes int64 // the size of the refused request
	at    time.Time
}

// asked returns the size of request that must fit for a destination not to count as full. refused reports whether the
// destination had no room at the last check.
func (rs *refusals) asked(destination string, limits Limits) (bytes int64, refused bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r, refused := rs.by[destination]
	if time.Since(r.at) >= refusalStands {
		r.bytes = min(r.bytes, limits.smallWrite())
	}
	return max(r.bytes, frameBytes), refused
}

// refuseRequest records that a request was refused for lack of room. If the sender can split the batch (r.divisible),
// it will try a smaller batch next. So such a refusal is recorded only if a small batch would not fit either.
func (d *Dir) refuseRequest(r request, short *shortage) {
	if r.divisible {
		r = r.atMost(d.Limits().smallWrite())
		short = d.shortfall(r)
	}
	if short != nil {
		d.refuse(short, r.bytes)
	}
}

// refuse records that a request of the given size was refused for lack of room. It logs a warning if one of the
// destinations was not recorded as full before.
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

// clearRefusals records that some destinations have room again.
func (d *Dir) clearRefusals(destinations ...string) {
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

// roomFor makes room for a request that has not arrived yet. It returns nil if the request would be accepted, or else
// the reason for refusing it. It never drops dedupe's claims to make room: that happens only when the request does
// arrive.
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

// CheckAtStart records which destinations have no room for a small write. So a node that was full when it stopped
// reports that it is full as soon as it starts again. Call it after the first SetUsers, and before the node serves
// requests.
func (d *Dir) CheckAtStart(ctx context.Context) {
	for name := range d.users.Load().Backlogs {
		r := request{bytes: d.Limits().smallWrite(), destinations: []string{name}}
		if name == routing.Unrouted || d.shortfall(r) == nil {
			continue
		}
		d.readSummaries(ctx)
		short := d.roomFor(ctx, r)
		if short != nil {
			d.refuse(short, r.bytes)
		}
	}
}

// checkRoom makes room for each destination's next request, and records which destinations have no room.
func (d *Dir) checkRoom(ctx context.Context) {
	queues := d.users.Load().Backlogs
	for name := range queues {
		bytes, refused := d.refusals.asked(name, d.Limits())
		if name == routing.Unrouted && !refused {
			continue
		}
		short := d.roomFor(ctx, request{bytes: bytes, destinations: []string{name}})
		if short != nil {
			d.refuse(short, 0)
		} else if refused {
			// Clear only a refusal from before this check. A refusal that came during the check was for a larger
			// request, so it must stay.
			d.clearRefusals(name)
		}
	}
	rs := &d.refusals
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for name := range rs.by {
		if queues[name] == nil {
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

// allFull returns nil if any configured destination has room for new messages. Otherwise it returns why one of the
// destinations is full.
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
