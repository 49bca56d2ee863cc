package ordered

import (
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

// A Receiver is what a sender knows of one data directory that has answered it.
type Receiver struct {
	Address string        // where it last answered
	Heard   time.Time     // when
	Silent  time.Duration // for how long it has not answered since, while another did
	Group   uint64        // as in envelope.Ack

	Displaced bool // another has answered at its address since
	Suspect   bool // that one is younger than this one's silence, and may have replaced it
	Balanced  bool // it and another have taken turns at its address
	Promised  bool // it expects heartbeats

	countedTo time.Time // the end of Silent; zero if it is not being counted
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
	returns := known && r.Displaced && r.Address == ack.Address
	balanced := returns || rs.balanced(ack.Address)
	for id, other := range rs.Known {
		if other == r || other.Address != ack.Address {
			continue
		}
		other.Suspect = !balanced && (other.Suspect || (!known && holds(id) && ack.Age < now.Sub(other.Heard)))
		other.Displaced = true
		other.Balanced = balanced
	}
	*r = Receiver{Address: ack.Address, Heard: now, Group: ack.Group, Balanced: balanced, Promised: r.Promised}
	return r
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

func (rs *Receivers) balanced(address string) bool {
	return rs.any(func(r *Receiver) bool { return r.Balanced && r.Address == address })
}

// Suspects reports whether a receiver may have been replaced. No batch may go until a round has
// found out, since the resend would have to go first.
func (rs *Receivers) Suspects() bool { return rs.any(func(r *Receiver) bool { return r.Suspect }) }

// Introduce has a batch refused by any receiver that is not known.
func (rs *Receivers) Introduce(b *envelope.Batch) {
	for id := range rs.Known {
		b.Acked[id] += 0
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

// ReceiversNote returns the key of a destination's receivers in the journal's notes.
func ReceiversNote(destination string) string { return "receivers/" + destination }

// Encode writes the current one, and to the end for each: its id and address, when it was heard and
// its silence in milliseconds, its group, and its flags. One that is gone has the time of that for
// when it was heard, and only goneFlag.
func (rs *Receivers) Encode() []byte {
	b := wire.Bytes(nil, rs.Current)
	for _, id := range slices.Sorted(maps.Keys(rs.Known)) {
		r := rs.Known[id]
		flags := uint64(0)
		for i, set := range r.flags() {
			if *set {
				flags |= 1 << i
			}
		}
		b = wire.Uints(
			wire.Bytes(wire.Bytes(b, id), r.Address),
			uint64(max(r.Heard.UnixMilli(), 0)),
			uint64(r.Silent.Milliseconds()),
			r.Group,
			flags,
		)
	}
	for _, id := range slices.Sorted(maps.Keys(rs.gone)) {
		b = wire.Uints(wire.Bytes(wire.Bytes(b, id), ""), uint64(max(rs.gone[id].UnixMilli(), 0)), 0, 0, goneFlag)
	}
	return b
}

const goneFlag = 1 << 4

func (r *Receiver) flags() []*bool {
	return []*bool{&r.Displaced, &r.Suspect, &r.Balanced, &r.Promised}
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
		for i, set := range r.flags() {
			*set = flags&(1<<i) != 0
		}
		rs.Known[id] = r
	}
	return rs
}
