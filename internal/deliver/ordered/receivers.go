package ordered

import (
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

const (
	// maxEarlier bounds the other addresses that are remembered for one receiver.
	maxEarlier = 8
	// clonesStand is how long clones are taken to exist after they were last seen.
	clonesStand = time.Hour
)

// A Receiver is what a sender knows of one data directory that has answered it.
type Receiver struct {
	Address string        // where it last answered
	Earlier []string      // other addresses where it has answered, newest first
	Heard   time.Time     // when it last answered
	Silent  time.Duration // for how long it has not answered since, while another receiver did
	Group   uint64        // as in envelope.Ack

	Displaced bool // another receiver has answered at its address since
	Returned  bool // it has answered at its address again after it was displaced
	Suspect   bool // a directory that was made after its last answer has answered at one of its addresses
	Balanced  bool // it and another receiver run behind its address at the same time
	Promised  bool // it expects heartbeats
	Behind    bool // it has refused a batch because it lacks earlier ones, and no round has asked it since
	Recheck   bool // if that round fails, it is Behind once more at its next answer, and takes no batch until then

	countedTo time.Time // the end of Silent; zero if it is not being counted
	clonedAt  time.Time // when two directories with its id were last seen
}

// cloned reports whether several copies of the receiver's directory are running.
func (r *Receiver) cloned(now time.Time) bool { return now.Sub(r.clonedAt).Abs() < clonesStand }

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

// Receivers are all that one destination's sender knows. Its zero value knows none.
type Receivers struct {
	Known   map[string]*Receiver
	Current string // the one that answered the latest batch

	gone map[string]time.Time // when each was found to be replaced
}

// Heard takes in an answer. holds reports whether a receiver has anything unsettled.
func (rs *Receivers) Heard(ack *envelope.Ack, now time.Time, holds func(receiver string) bool) *Receiver {
	r, known := rs.Known[ack.Receiver]
	if !known {
		rs.makeRoom(holds)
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

	// One return proves little: a relay may have started once without its volume. Two receivers that each return
	// are both running.
	balanced := r.Balanced
	for id, other := range rs.Known {
		if other == r || !other.hasAnsweredAt(ack.Address) {
			continue
		}
		younger := ack.Age < now.Sub(other.Heard)
		other.Suspect = other.Suspect || (younger && holds(id))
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

// balance records that several receivers run behind an address. A new one there is a sibling, and replaces none.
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

// FoundBehind records that a receiver has refused a batch because it lacks what it acknowledged. The sender must take
// a new lane. A round then finds out what is really missing, since a clone of the receiver may have answered.
func (rs *Receivers) FoundBehind(receiver string, now time.Time) {
	if r := rs.Known[receiver]; r != nil && !r.cloned(now) {
		r.Behind = true
		r.Recheck = true
	}
}

// Cloned reports whether copies of one data directory have lately answered side by side.
func (rs *Receivers) Cloned(now time.Time) bool {
	return rs.any(func(r *Receiver) bool { return r.cloned(now) })
}

func (rs *Receivers) makeRoom(holds func(string) bool) {
	if rs.Known == nil {
		rs.Known = map[string]*Receiver{}
	}
	var oldest string
	for id, r := range rs.Known {
		if !holds(id) && (oldest == "" || r.Heard.Before(rs.Known[oldest].Heard)) {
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

// Suspects reports whether a receiver may have been replaced or restored. No batch may go until a round has
// found out, since the resend would have to go first.
func (rs *Receivers) Suspects() bool {
	return rs.any(func(r *Receiver) bool { return r.Suspect || r.Behind })
}

// Introduce has a batch refused by any receiver that is not known, or that may need a resend first.
func (rs *Receivers) Introduce(b *envelope.Batch) {
	for id, r := range rs.Known {
		if r.Recheck {
			delete(b.Acked, id)
		} else {
			b.Acked[id] += 0
		}
	}
	b.Known = true
}

// Gone returns the replaced receivers whose claims in dedupe may still seem alive.
func (rs *Receivers) Gone(now time.Time) []string {
	maps.DeleteFunc(rs.gone, func(_ string, at time.Time) bool { return now.Sub(at).Abs() > 2*dedupe.Silence })
	gone := slices.Sorted(maps.Keys(rs.gone))
	return gone[:min(len(gone), maxReceivers)]
}

// Spread describes the receivers at some addresses: whether any two of them cannot drop each other's
// repeats, and whether a load balancer stands before some.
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

// The flags of an entry in the note.
const (
	displacedFlag = 1 << iota
	suspectFlag
	balancedFlag
	promisedFlag
	goneFlag
	returnedFlag
	behindFlag
	recheckFlag
)

func (r *Receiver) flags() map[uint64]*bool {
	return map[uint64]*bool{
		displacedFlag: &r.Displaced,
		suspectFlag:   &r.Suspect,
		balancedFlag:  &r.Balanced,
		promisedFlag:  &r.Promised,
		returnedFlag:  &r.Returned,
		behindFlag:    &r.Behind,
		recheckFlag:   &r.Recheck,
	}
}

// Encode writes the current receiver's id, and then entries up to the end. An entry has an id, an address, the time
// of the last answer and the silence in milliseconds, a group, and flags.
//
// A receiver has an entry for each of its addresses, oldest first, and the last entry has its state. A receiver that
// is gone has one entry, with the time when it was found to be replaced, and only goneFlag.
func (rs *Receivers) Encode() []byte {
	b := wire.Bytes(nil, rs.Current)
	for _, id := range slices.Sorted(maps.Keys(rs.Known)) {
		r := rs.Known[id]
		for _, address := range slices.Backward(r.Earlier) {
			b = appendEntry(b, id, &Receiver{Address: address}, 0)
		}
		var flags uint64
		for flag, set := range r.flags() {
			if *set {
				flags |= flag
			}
		}
		b = appendEntry(b, id, r, flags)
	}
	for _, id := range slices.Sorted(maps.Keys(rs.gone)) {
		b = appendEntry(b, id, &Receiver{Heard: rs.gone[id]}, goneFlag)
	}
	return b
}

func appendEntry(b []byte, id string, r *Receiver, flags uint64) []byte {
	b = wire.Bytes(wire.Bytes(b, id), r.Address)
	return wire.Uints(b, uint64(max(r.Heard.UnixMilli(), 0)), uint64(r.Silent.Milliseconds()), r.Group, flags)
}

// DecodeReceivers is the reverse of Encode.
func DecodeReceivers(note []byte) Receivers {
	src := wire.Reader{Rest: note}
	rs := Receivers{Current: src.Text(), Known: map[string]*Receiver{}, gone: map[string]time.Time{}}
	for src.More() {
		id := src.Text()
		r := &Receiver{
			Address: src.Text(),
			Heard:   time.UnixMilli(int64(src.Uint())),
			Silent:  time.Duration(src.Uint()) * time.Millisecond,
			Group:   src.Uint(),
		}
		flags := src.Uint()
		if flags == goneFlag {
			rs.gone[id] = r.Heard
			continue
		}
		for flag, set := range r.flags() {
			*set = flags&flag != 0
		}
		if before := rs.Known[id]; before != nil {
			r.Earlier = append([]string{before.Address}, before.Earlier...)
		}
		rs.Known[id] = r
	}
	return rs
}
