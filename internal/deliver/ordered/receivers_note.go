package ordered

import (
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/base/wire"
)

// These flags are stored with what a sender knows about each receiver.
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

// Encode returns the stored form of what a sender knows about its receivers: the current receiver's id, and then
// entries up to the end. An entry has an id, an address, the time of the last answer in Unix milliseconds, the silence
// in milliseconds, a group, and flags.
//
// A receiver has an entry for each of its addresses, oldest first, and only the last entry has its state. A replaced
// receiver has one entry, with the time when the replacement was found, and with only goneFlag set.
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

// DecodeReceivers decodes what a sender knows about its receivers, from its stored form.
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
