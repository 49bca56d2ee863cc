package ordered

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/transport"
)

// triesEach is how many connections a Round (one pass that asks all receivers for receipts) makes for each receiver, at
// an address where several receivers answer.
const triesEach = 4

// A ReceiverLane names one receiver and one lane. It stands for the records that the receiver has acknowledged on that
// lane, and has not settled yet.
type ReceiverLane struct {
	Receiver string
	Lane     uint64
}

// A Round is one pass over a destination's addresses. It asks every receiver that has unsettled messages for its
// receipts. If the sender has stopped using a receiver, the round tells that receiver to expect no more heartbeats. The
// round also finds out which receiver is at each address that has never answered.
type Round struct {
	receivers *Receivers
	// open holds the pairs of a receiver and a lane whose receipts are still to be fetched. Each value is the position
	// at which the next page of receipts starts.
	open     map[ReceiverLane]uint64
	answered map[string]bool // the receivers that have answered in this round
	unmet    []string        // the addresses that have never answered
	// replaced lists the receivers whose data directory was found to be a new one. The method Replaced empties the
	// list.
	replaced  []string
	behind    []string // the receivers that, when the round began, had refused a batch for lack of earlier ones
	all       []string // all the destination's addresses
	addresses []string // the addresses still to visit; the first is being visited

	// The next fields describe the requests to the address that is being asked now, addresses[0].
	tries int    // the number of answers since the last answer that brought a page of receipts
	last  string // the receiver that gave the last answer
	// crowded is set if this address was answered by a receiver whose receipts are not needed. A load balancer may have
	// a needed receiver behind the same address, so the address may be asked again.
	crowded bool
	failed  bool // set if a request to this address got no answer
	denials denials
}

// NewRound returns one pass of requests for receipts. It asks the given addresses about the given pairs of a receiver
// and a lane. If meet is set, it also visits the addresses that have never answered.
func (rs *Receivers) NewRound(lanes []ReceiverLane, addresses []string, meet bool) *Round {
	r := &Round{
		receivers: rs,
		open:      map[ReceiverLane]uint64{},
		answered:  map[string]bool{},
		all:       addresses,
		addresses: slices.Clone(addresses),
	}
	if rs.Known == nil {
		rs.Known = map[string]*Receiver{}
	}
	for _, h := range lanes {
		r.open[h] = 0
		if rs.Known[h.Receiver] == nil { // disk damage has destroyed what was stored about this receiver
			rs.Known[h.Receiver] = &Receiver{}
		}
	}
	for id, k := range rs.Known {
		if k.Behind {
			r.behind = append(r.behind, id)
		}
		if k.Suspect && !r.visits(k.Address) {
			if i := slices.IndexFunc(k.Earlier, r.visits); i >= 0 {
				k.moveTo(k.Earlier[i])
			}
		}
	}

	if meet {
		r.unmet = rs.Unmet(addresses)
	}

	// First visit the addresses of receivers that may have been replaced, because no batch is sent until those
	// receivers are checked. Next visit the current receiver's address.
	urgency := func(address string) int {
		if rs.suspectAt(address) {
			return 0
		}
		if current := rs.Known[rs.Current]; current != nil && current.Address == address {
			return 1
		}
		return 2
	}
	slices.SortStableFunc(r.addresses, func(a, b string) int { return urgency(a) - urgency(b) })
	return r
}

func (r *Round) visits(address string) bool { return slices.Contains(r.all, address) }

func (rs *Receivers) suspectAt(address string) bool {
	return rs.any(func(r *Receiver) bool { return r.Suspect && r.Address == address })
}

// Unmet returns the given addresses at which no receiver has ever answered. The result is empty until some receiver has
// answered a batch.
func (rs *Receivers) Unmet(addresses []string) []string {
	return slices.DeleteFunc(slices.Clone(addresses), func(address string) bool {
		return rs.Current == "" || rs.any(func(r *Receiver) bool { return r.hasAnsweredAt(address) })
	})
}

// Left reports whether some receiver still expects heartbeats from this sender, although the sender now sends to
// another receiver.
func (rs *Receivers) Left() bool {
	return rs.any(func(r *Receiver) bool { return r.Promised && r != rs.Known[rs.Current] })
}

func (r *Round) hasUnsettled(receiver string) bool {
	for h := range r.open {
		if h.Receiver == receiver {
			return true
		}
	}
	return false
}

// wanted reports whether this pass of requests for receipts still needs an answer from a receiver.
func (r *Round) wanted(id string) bool {
	k := r.receivers.Known[id]
	if k == nil {
		return false
	}
	left := k.Promised && id != r.receivers.Current
	return r.hasUnsettled(id) || (!r.answered[id] && (k.Suspect || left))
}

// Next returns the address to ask for receipts next, and whether to use a new connection. ok is false once no address
// is left.
func (r *Round) Next() (address string, fresh, ok bool) {
	for ; len(r.addresses) > 0; r.leave() {
		address = r.addresses[0]
		wanted := 0
		known := 0
		for id, k := range r.receivers.Known {
			if k.Address == address {
				known++
				if r.wanted(id) {
					wanted++
				}
			}
		}
		first := r.tries == 0 && r.last == ""
		switch {
		case r.failed:
		case r.denials.checking():
			return address, true, true
		case wanted > 0 && r.tries < triesEach*known && (r.crowded || r.tries == 0):
			return address, !r.wanted(cmp.Or(r.last, r.receivers.Current)), true
		// This address has not been asked yet in this round. Ask even if no receiver with unsettled messages is known
		// at the address, because such a receiver may have moved to it.
		case first && (len(r.open) > 0 || slices.Contains(r.unmet, address)):
			return address, false, true
		}
	}
	return "", false, false
}

// leave stops asking an address for receipts. A receiver there that may have been replaced, and that has not answered,
// now counts as replaced by a new data directory.
func (r *Round) leave() {
	rs := r.receivers
	for id, k := range rs.Known {
		if k.Address == r.addresses[0] && k.Suspect {
			delete(rs.Known, id)
			r.replaced = append(r.replaced, id)
			maps.DeleteFunc(r.open, func(h ReceiverLane, _ uint64) bool { return h.Receiver == id })
		}
	}
	r.addresses = r.addresses[1:]
	// An answer may have suggested that another receiver was replaced. Ask that receiver's address too, before this
	// pass of requests for receipts ends.
	if i := slices.IndexFunc(r.all, rs.suspectAt); i >= 0 && len(r.addresses) == 0 {
		r.addresses = []string{r.all[i]}
	}
	r.denials = denials{}
	r.tries = 0
	r.last = ""
	r.crowded = false
	r.failed = false
}

// Replaced returns the receivers that were found, since the last call, to be replaced by a new data directory. All
// their unsettled messages must be sent again at once.
func (r *Round) Replaced(now time.Time) (replaced []string) {
	rs := r.receivers
	for _, id := range r.replaced {
		if rs.gone == nil {
			rs.gone = map[string]time.Time{}
		}
		rs.gone[id] = now
	}
	replaced = r.replaced
	r.replaced = nil
	return replaced
}

// Questions returns the request for receipts to send to the address that is being visited. If not all the lanes fit in
// one request, the lanes of the receivers that last answered at this address come first.
func (r *Round) Questions() *Questions {
	q := &Questions{Pages: map[ReceiverLane]uint64{}, believes: r.denials.believed}
	for h := range r.denials.lanes {
		q.Pages[h] = r.open[h]
	}
	for _, here := range []bool{true, false} {
		for h, from := range r.open {
			k := r.receivers.Known[h.Receiver]
			isHere := k != nil && k.Address == r.addresses[0]
			if isHere == here && len(q.Pages) < transport.MaxQueries {
				q.Pages[h] = from
			}
		}
	}
	return q
}

// Answered records which receiver has answered the request for receipts, q. Call Receivers.Heard with the answer first.
func (r *Round) Answered(receiver string, q *Questions, now time.Time) {
	rs := r.receivers
	k := rs.Known[receiver]
	r.tries++
	for h, from := range q.Pages {
		if from != r.open[h] && h.Receiver == receiver {
			r.tries = 0
		}
		r.open[h] = from
		if from == Done {
			delete(r.open, h)
		}
	}

	if r.denials.contradicted(q) {
		k.clonedAt = now
	}
	if r.denials.add(q, k.cloned(now)) {
		r.tries = 0
	}
	// If two different receivers answer in a row at one address, both are running behind a load balancer. The exception
	// is a second receiver that was created between the two answers, which may have replaced the first.
	if before := rs.Known[r.last]; before != nil && before != k && !before.Suspect {
		rs.balance(r.addresses[0])
	}
	if receiver != rs.Current {
		k.Promised = false
	}
	if !r.hasUnsettled(receiver) && slices.Contains(r.behind, receiver) {
		k.Behind = false
		k.Recheck = false
		r.behind = slices.DeleteFunc(r.behind, func(id string) bool { return id == receiver })
	}
	r.crowded = r.crowded || !r.hasUnsettled(receiver)
	r.answered[receiver] = true
	r.last = receiver
}

// Failed records that no receiver has answered at the current address.
func (r *Round) Failed() {
	if r.denials.checking() {
		// The sender was asking again, on new connections, to confirm that a receiver has lost messages. The network
		// may allow only the connection that is already open. So stop asking, and believe the receiver.
		r.denials = denials{believed: true}
		r.tries = 0
		return
	}
	r.failed = true
}

// An End is the result of a Round, which is one pass that asks the receivers for receipts.
type End struct {
	Unanswered bool     // set if some receiver that the round needed did not answer
	Silent     []string // the receivers that have been silent too long: resend their messages now
	// Within is the time until the next receiver will have been silent too long. It is zero if no receiver will.
	Within time.Duration
}

// End finishes a pass of requests for receipts, and returns its result. The messages of a receiver that has been silent
// for resendAfter must be resent; zero turns this off. Silence is counted only between rounds in which another receiver
// has answered, so an outage of the sender's own network causes no resend.
func (r *Round) End(now time.Time, resendAfter time.Duration) (end End) {
	for id, k := range r.receivers.Known {
		if !slices.ContainsFunc(r.all, k.hasAnsweredAt) {
			k.Suspect = false
		}
		if slices.Contains(r.behind, id) {
			k.Behind = false
			k.Recheck = k.Recheck && r.hasUnsettled(id)
		}
		if !r.hasUnsettled(id) || r.answered[id] {
			if k.Promised && (k.Displaced || now.Sub(k.Heard) > promiseLasts) {
				k.Promised = false
			}
			end.Unanswered = end.Unanswered || (!r.answered[id] && r.wanted(id))
			continue
		}

		end.Unanswered = true
		if len(r.answered) == 0 {
			k.countedTo = time.Time{}
			continue
		}
		if !k.countedTo.IsZero() {
			k.Silent += min(now.Sub(k.countedTo), 2*askUnanswered)
		}
		k.countedTo = now
		switch {
		case resendAfter == 0:
		case k.Silent >= resendAfter:
			end.Silent = append(end.Silent, id)
		case end.Within == 0 || resendAfter-k.Silent < end.Within:
			end.Within = resendAfter - k.Silent
		}
	}
	return end
}

// promiseLasts is how long a sender keeps trying to inform a receiver that it now sends to another receiver.
const promiseLasts = 7 * 24 * time.Hour
