package storage

import (
	"slices"
	"time"
)

// On a full node, a link that is forwarding drops copies all the time. The link counts as just stalled if it last
// dropped copies at least stalledAfter ago, and less than stalledUntil ago.
const (
	stalledAfter = 1500 * time.Millisecond
	stalledUntil = 10 * time.Minute
)

// keepClaims is a mayShed argument for makeRoom that never lets dedupe's claims be dropped.
func keepClaims(*shortage) bool { return false }

// claimsGiveWay reports whether dedupe's oldest claims should be shed (dropped early) for a request, when nothing else
// is left to free. The caller holds d.freeing.
//
// Once an id's claim is shed, a repeat of that id gets through, which is worse than a refusal. So claims are shed only
// if the refusal would otherwise last until the claims expire.
func (d *Dir) claimsGiveWay(r request, short *shortage) bool {
	limits := d.Limits()
	claims := d.Claims.Size()
	if d.users.Load().ShedClaims == nil || len(r.destinations) == 0 || claims <= short.missing {
		return false
	}

	smallFits := d.shortfall(r.atMost(limits.smallWrite())) == nil
	switch {
	case smallFits && (r.divisible || d.totalBill() >= short.missing):
		// A smaller batch will fit, or this batch will fit once the backlogs are delivered.
		return false
	case slices.ContainsFunc(r.onward, d.hasJustStalled):
		// In a ring of full relays, each message that passes through leaves a claim. The claims grow until no
		// relay has room to take a message from its neighbour.
		return true
	case claims < limits.MaxBytes/32:
		return false // Claims are not what fills the node.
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
	queue := d.users.Load().Backlogs[destination]
	if queue == nil {
		return false
	}
	queued, _ := queue.Queued()
	return queued.Count > 0 || d.Bill(destination) >= claims
}

func (d *Dir) totalBill() (bytes int64) {
	for name := range d.users.Load().Backlogs {
		bytes += d.Bill(name)
	}
	return bytes
}
