package ordered

import (
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
)

const (
	// maxEarlier is the most earlier addresses that are remembered for one receiver.
	maxEarlier = 8
	// clonesAssumedFor is how long the sender assumes that a receiver has clones (running copies of its data
	// directory), after the sender last saw a clone.
	clonesAssumedFor = time.Hour
)

// A Receiver is what a sender knows about one receiving node that has answered. The node is identified by its data
// directory, not by its address.
type Receiver struct {
	Address string        // where the receiver last answered
	Earlier []string      // other addresses where the receiver has answered, newest first
	Heard   time.Time     // when the receiver last answered
	Silent  time.Duration // how long the receiver has been silent; counts only time in which another answered
	Group   uint64        // the id of the receiver's dedupe group

	// Displaced is set if another receiver has answered at Address since this receiver last answered.
	Displaced bool
	// Returned is set if this receiver has answered at Address again, after another receiver had answered there.
	Returned bool
	// Suspect is set if this receiver may have been replaced. The sign is that another node has answered at one of this
	// receiver's addresses, with a data directory that was created after this receiver's last answer.
	Suspect bool
	// Balanced is set if this receiver and another run at the same time behind Address, as behind a load balancer.
	Balanced bool
	// Promised is set if this receiver expects heartbeats from the sender.
	Promised bool
	// Behind is set if this receiver has refused a batch because it lacks earlier batches. Behind is cleared once the
	// sender has asked the receiver for its receipts.
	Behind bool
	// Recheck makes the sender check again whether this receiver lacks batches. It is set when the receiver refuses a
	// batch for that reason, and stays set if the next request for its receipts fails. While it is set, batches leave
	// out this receiver's id. The receiver then refuses them, which causes another request for receipts.
	Recheck bool

	countedTo time.Time // the time up to which the receiver's silence has been counted; zero if it is not counted
	clonedAt  time.Time // when two directories with this receiver's id were last seen
}

// cloned reports whether several copies of the receiver's directory are running.
func (r *Receiver) cloned(now time.Time) bool { return now.Sub(r.clonedAt).Abs() < clonesAssumedFor }

// moveTo records the address of the receiver's latest answer.
func (r *Receiver) moveTo(address string) {
	if address == r.Address {
		return
	}
	r.forgetEarlier(address)
	if r.Address != "" {
		r.Earlier = slices.Insert(r.Earlier[:min(len(r.Earlier), maxEarlier-1)], 0, r.Address)
	}
	r.Address = address
	r.Displaced = false
	r.Returned = false
	r.Balanced = false
}

func (r *Receiver) forgetEarlier(address string) {
	r.Earlier = slices.DeleteFunc(r.Earlier, func(a string) bool { return a == address })
}

func (r *Receiver) hasAnsweredAt(address string) bool {
	return r.Address == address || slices.Contains(r.Earlier, address)
}

// Receivers are all the receivers that one destination's sender knows. The zero value knows none.
type Receivers struct {
	Known   map[string]*Receiver // every known receiver, by its id
	Current string               // the id of the receiver that answered the latest batch

	// gone holds the receivers whose data directory was replaced, each with the time when the sender found that out.
	gone map[string]time.Time
}

// Heard records a receiver's answer, and returns that receiver. hasUnsettled reports whether a receiver has any
// unsettled messages.
func (rs *Receivers) Heard(ack *envelope.Ack, now time.Time, hasUnsettled func(receiver string) bool) *Receiver {
	r, known := rs.Known[ack.Receiver]
	if !known {
		rs.makeRoom(hasUnsettled)
		r = &Receiver{}
		rs.Known[ack.Receiver] = r
	}
	r.moveTo(ack.Address)
	returns := r.Displaced
	r.Heard = now
	r.Group = ack.Group
	r.Silent = 0
	r.countedTo = time.Time{}
	r.Displaced = false
	r.Suspect = false
	r.Returned = r.Returned || returns
	if r.Recheck && !r.Behind {
		r.Behind = true
		r.Recheck = false
	}

	// Find out whether several receivers run behind this address. Say that receivers A and B answer in the order A, B,
	// A. That proves nothing: B may be the same relay, started once without its volume. But after A, B, A, B, both must
	// be running.
	balanced := r.Balanced
	for id, other := range rs.Known {
		if other == r || !other.hasAnsweredAt(ack.Address) {
			continue
		}
		younger := ack.Age < now.Sub(other.Heard)
		other.Suspect = other.Suspect || (younger && hasUnsettled(id))
		if other.Address == ack.Address {
			other.Displaced = true
			balanced = balanced || other.Balanced || (returns && other.Returned)
		} else if !other.Suspect {
			other.forgetEarlier(ack.Address)
		}
	}
	if balanced {
		rs.balance(ack.Address)
	}
	return r
}

// balance records that several receivers run behind one address, as behind a load balancer. A new receiver at that
// address then counts as an additional receiver, and not as a replacement.
func (rs *Receivers) balance(address string) {
	for _, r := range rs.Known {
		if r.hasAnsweredAt(address) {
			r.Suspect = false
		}
		if r.Address == address {
			r.Balanced = true
		}
	}
}

// FoundBehind records that a receiver has refused a batch because it lacks messages that it acknowledged. The sender
// must take a new lane. The refusal may have come from a clone (a running copy of the receiver's data directory). So
// the sender then asks for receipts, to find out which messages are really missing.
func (rs *Receivers) FoundBehind(receiver string, now time.Time) {
	if r := rs.Known[receiver]; r != nil && !r.cloned(now) {
		r.Behind = true
		r.Recheck = true
	}
}

// Cloned reports whether several copies of one data directory have answered within the last hour.
func (rs *Receivers) Cloned(now time.Time) bool {
	return rs.any(func(r *Receiver) bool { return r.cloned(now) })
}

// makeRoom forgets one receiver if the sender already knows as many as it may. Among the receivers with no unsettled
// messages, it picks the receiver that has been silent longest.
func (rs *Receivers) makeRoom(hasUnsettled func(string) bool) {
	if rs.Known == nil {
		rs.Known = map[string]*Receiver{}
	}
	var oldest string
	for id, r := range rs.Known {
		if !hasUnsettled(id) && (oldest == "" || r.Heard.Before(rs.Known[oldest].Heard)) {
			oldest = id
		}
	}
	if len(rs.Known) >= maxReceivers {
		delete(rs.Known, oldest)
	}
}

func (rs *Receivers) any(pick func(*Receiver) bool) bool {
	for _, r := range rs.Known {
		if pick(r) {
			return true
		}
	}
	return false
}

// Suspects reports whether any receiver's data directory may have been replaced, or restored from a backup. If so, no
// batch may be sent until that receiver has been asked for receipts, because any resent messages must go before newer
// messages.
func (rs *Receivers) Suspects() bool {
	return rs.any(func(r *Receiver) bool { return r.Suspect || r.Behind })
}

// Introduce lists the known receivers in a batch. A receiver that is not in the list refuses the batch. A receiver that
// may need a resend first is left out on purpose, so that it refuses the batch too.
func (rs *Receivers) Introduce(b *envelope.Batch) {
	for id, r := range rs.Known {
		if r.Recheck {
			delete(b.Acked, id)
		} else {
			// Make sure that the batch lists this receiver, and keep any position that it already has.
			b.Acked[id] += 0
		}
	}
	b.Known = true
}

// Gone returns the receivers whose data directory was replaced very recently. Dedupe may not have noticed yet that
// these receivers are gone, and may still wait for them to deliver what they claimed.
func (rs *Receivers) Gone(now time.Time) []string {
	maps.DeleteFunc(rs.gone, func(_ string, at time.Time) bool { return now.Sub(at).Abs() > 2*dedupe.Silence })
	gone := slices.Sorted(maps.Keys(rs.gone))
	return gone[:min(len(gone), maxReceivers)]
}

// Spread describes the receivers at the given addresses. ungrouped is set if two of them are in different dedupe
// groups, and so cannot drop each other's repeats. balanced is set if some of them are behind a load balancer.
func (rs *Receivers) Spread(addresses []string) (ungrouped, balanced bool) {
	groups := map[uint64]bool{}
	for _, r := range rs.Known {
		if !slices.Contains(addresses, r.Address) || (r.Displaced && !r.Balanced) {
			continue
		}
		balanced = balanced || r.Balanced
		if r.Group != 0 {
			groups[r.Group] = true
		}
	}
	return len(groups) > 1, balanced
}
