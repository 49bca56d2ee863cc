package ordered

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/transport"
)

// triesEach is how many connections a round makes for each receiver at an address where several answer.
const triesEach = 4

// A Holding is the records that one receiver has acknowledged on one lane, and has not settled yet.
type Holding struct {
	Receiver string
	Lane     uint64
}

// A Round asks each receiver that holds something for its receipts, once. It also tells those that the
// sender has left to expect no heartbeat, and meets those at addresses that have never answered.
type Round struct {
	receivers *Receivers
	open      map[Holding]uint64 // the position of each one's next page
	answered  map[string]bool
	unmet     []string // addresses
	replaced  []string
	behind    []string // the receivers that were Behind when the round began
	all       []string // addresses

	addresses []string // to visit; the first is being visited
	tries     int      // there, since the last that brought a page
	last      string   // who answered the last
	crowded   bool     // one that was not wanted has answered there
	failed    bool
	denials   denials // there
}

// NewRound returns a round over some addresses, of which those that have never answered are met if meet is set.
func (rs *Receivers) NewRound(holdings []Holding, addresses []string, meet bool) *Round {
	r := &Round{
		receivers: rs,
		open:      map[Holding]uint64{},
		answered:  map[string]bool{},
		all:       addresses,
		addresses: slices.Clone(addresses),
	}
	if rs.Known == nil {
		rs.Known = map[string]*Receiver{}
	}
	for _, h := range holdings {
		r.open[h] = 0
		if rs.Known[h.Receiver] == nil { // damage has taken the note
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

// Unmet returns those of some addresses where nobody has answered, once somebody has at any.
func (rs *Receivers) Unmet(addresses []string) []string {
	return slices.DeleteFunc(slices.Clone(addresses), func(address string) bool {
		return rs.Current == "" || rs.any(func(r *Receiver) bool { return r.hasAnsweredAt(address) })
	})
}

// Left reports whether a receiver expects heartbeats that now go to another.
func (rs *Receivers) Left() bool {
	return rs.any(func(r *Receiver) bool { return r.Promised && r != rs.Known[rs.Current] })
}

func (r *Round) holds(receiver string) bool {
	for h := range r.open {
		if h.Receiver == receiver {
			return true
		}
	}
	return false
}

func (r *Round) wanted(id string) bool {
	k := r.receivers.Known[id]
	return k != nil && (r.holds(id) || (!r.answered[id] && (k.Suspect || (k.Promised && id != r.receivers.Current))))
}

// Next returns where to ask next, and whether on a fresh connection, or false at the round's end.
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
		case first && (len(r.open) > 0 || slices.Contains(r.unmet, address)): // a holder may have moved here
			return address, false, true
		}
	}
	return "", false, false
}

// leave ends the visit to an address. A suspect that has not answered there is replaced.
func (r *Round) leave() {
	rs := r.receivers
	for id, k := range rs.Known {
		if k.Address == r.addresses[0] && k.Suspect {
			delete(rs.Known, id)
			r.replaced = append(r.replaced, id)
			maps.DeleteFunc(r.open, func(h Holding, _ uint64) bool { return h.Receiver == id })
		}
	}
	r.addresses = r.addresses[1:]
	if i := slices.IndexFunc(r.all, rs.suspectAt); i >= 0 && len(r.addresses) == 0 { // this round has made it one
		r.addresses = []string{r.all[i]}
	}
	r.denials = denials{}
	r.tries = 0
	r.last = ""
	r.crowded = false
	r.failed = false
}

// Replaced returns the receivers that have been found to be replaced since the last call. All that they
// hold must be sent again at once.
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

// Questions returns what to ask at the present address.
func (r *Round) Questions() *Questions {
	q := &Questions{Pages: map[Holding]uint64{}, believes: r.denials.believed}
	for h := range r.denials.holdings {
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

// Answered takes in who has answered some questions, once Receivers has heard the answer.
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
	// Two receivers that answer one after the other are both running, unless the second was made in between.
	if before := rs.Known[r.last]; before != nil && before != k && !before.Suspect {
		rs.balance(r.addresses[0])
	}
	if receiver != rs.Current {
		k.Promised = false
	}
	if !r.holds(receiver) && slices.Contains(r.behind, receiver) {
		k.Behind = false
		k.Recheck = false
		r.behind = slices.DeleteFunc(r.behind, func(id string) bool { return id == receiver })
	}
	r.crowded = r.crowded || !r.holds(receiver)
	r.answered[receiver] = true
	r.last = receiver
}

// Failed says that nobody has answered at the present address.
func (r *Round) Failed() {
	if r.denials.checking() { // a path may pass only the connection that is open
		r.denials = denials{believed: true}
		r.tries = 0
		return
	}
	r.failed = true
}

// An End is what a round has found.
type End struct {
	Unanswered bool          // some receiver that was wanted
	Silent     []string      // the receivers whose messages must now be sent again
	Within     time.Duration // the next such is due; zero: none is
}

// End ends a round. A receiver's silence counts only between rounds in which another has answered.
func (r *Round) End(now time.Time, resendAfter time.Duration) (end End) {
	for id, k := range r.receivers.Known {
		if !slices.ContainsFunc(r.all, k.hasAnsweredAt) {
			k.Suspect = false
		}
		if slices.Contains(r.behind, id) {
			k.Behind = false
			k.Recheck = k.Recheck && r.holds(id)
		}
		if !r.holds(id) || r.answered[id] {
			if k.Promised && (k.Displaced || now.Sub(k.Heard) > promiseStands) {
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

// promiseStands is how long a sender tries to tell a receiver that it has moved to another.
const promiseStands = 7 * 24 * time.Hour
