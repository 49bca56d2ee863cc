package storage

import (
	"slices"
	"time"
)

// A link that forwards on a full node gives up copies all the time. It has just stalled if it last did so between
// stalledAfter and stalledUntil ago.
const (
	stalledAfter = 1500 * time.Millisecond
	stalledUntil = 10 * time.Minute
)

// keepClaims is the mayShed of makeRoom for work that never costs dedupe a claim.
func keepClaims(*shortage) bool { return false }

// claimsGiveWay reports whether dedupe's oldest claims should be shed for a request, when nothing else is left to
// free. The caller holds d.freeing.
//
// A repeat of a shed id gets through, which is worse than a refusal. So claims give way only if the refusal
// would otherwise last until they expire.
func (d *Dir) claimsGiveWay(r request, short *shortage) bool {
	limits := d.Limits()
	claims := d.Claims.Size()
	if d.users.Load().ShedClaims == nil || len(r.destinations) == 0 || claims <= short.missing {
		return false
	}
	if claims < limits.MaxBytes/32 { // the node is full of something else
		return false
	}
	smallFits := d.shortfall(r.atMost(limits.smallWrite())) == nil
	switch {
	case smallFits && (r.divisible || d.totalBill() >= short.missing):
		return false // a smaller batch will pass, or this one will once the backlogs have gone
	case slices.ContainsFunc(r.onward, d.hasJustStalled):
		// Each message that passes through a full ring leaves a claim, until the ring has no room left to move in.
		return true
	}
	return !slices.ContainsFunc(r.destinations, func(name string) bool { return d.canMakeOwnRoom(name, claims) })
}

// hasJustStalled reports whether a link went on forwarding while the node was full, and has now stopped.
func (d *Dir) hasJustStalled(destination string) bool {
	since := time.Since(d.copiesDroppedAt[destination])
	return stalledAfter <= since && since < stalledUntil
}

// canMakeOwnRoom reports whether a destination has a backlog to deliver, or takes more room than the claims do.
func (d *Dir) canMakeOwnRoom(destination string, claims int64) bool {
	h := d.users.Load().Backlogs[destination]
	if h == nil {
		return false
	}
	queued, _ := h.Queued()
	return queued.Count > 0 || d.Bill(destination) >= claims
}

func (d *Dir) totalBill() (bytes int64) {
	for name := range d.users.Load().Backlogs {
		bytes += d.Bill(name)
	}
	return bytes
}
