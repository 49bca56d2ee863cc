package storage

import "slices"

// keepClaims always answers no to the question of whether dedupe's oldest claims may be dropped to make room.
func keepClaims(*shortage) bool { return false }

// claimsGiveWay reports whether dedupe's oldest claims should be dropped early to make room for a request, when nothing
// else is left to free. The caller holds d.freeing.
//
// Once an id's claim is dropped, a repeat of that id is delivered again, which is worse than refusing the request. So
// claims are dropped only if the refusal would otherwise last until the claims expire.
func (d *Dir) claimsGiveWay(r request, short *shortage) bool {
	limits := d.Limits()
	claims := d.Claims.Size()
	if d.users.Load().ShedClaims == nil || len(r.destinations) == 0 || claims <= short.missing {
		return false
	}

	smallFits := d.shortfall(r.atMost(limits.smallWrite())) == nil
	switch {
	case smallFits && r.divisible:
		// Keep dedupe's claims: a smaller batch will fit now.
		return false
	case r.inRing:
		// Drop claims for a batch from a ring of full relays. Each message that passes through a node leaves a claim
		// there. Unless claims are dropped, they grow until no node of the ring has room for a message from its
		// neighbour.
		return true
	case smallFits && d.totalBill() >= short.missing:
		// Keep dedupe's claims: this batch will fit once the backlogs are delivered.
		return false
	case claims < limits.MaxBytes/32:
		// Keep dedupe's claims: they take too little room to be the reason why the node is full.
		return false
	}
	return !slices.ContainsFunc(r.destinations, func(name string) bool { return d.canMakeOwnRoom(name, claims) })
}

// canMakeOwnRoom reports whether room for a destination can be freed without dropping dedupe's claims. That is true if
// the destination has a backlog to deliver, or uses at least as many bytes as the claims do. claims is the size of the
// claims.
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
