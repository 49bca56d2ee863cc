package envelope

import (
	"iter"
	"math"

	"github.com/relay/relay/internal/base/wire"
)

// MaxPosition is the highest journal position that a receiver accepts from a sender.
const MaxPosition = math.MaxInt64 / 2

// A Run is the range of positions from First up to, but not including, End.
type Run struct{ First, End uint64 }

// Len returns how many positions r holds.
func (r Run) Len() uint64 { return r.End - r.First }

// Runs is a list of journal positions, stored as ranges (see Run), in the order in which they were added.
type Runs []Run

// Add appends the positions from first up to end, and returns the updated list. If they directly follow the last Run,
// Add extends that Run.
func (rs Runs) Add(first, end uint64) Runs {
	if n := len(rs); n > 0 && rs[n-1].End == first {
		rs[n-1].End = end
		return rs
	}
	return append(rs, Run{first, end})
}

// Len returns how many positions rs holds.
func (rs Runs) Len() (n uint64) {
	for _, r := range rs {
		n += r.Len()
	}
	return n
}

// All yields each position.
func (rs Runs) All() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for _, r := range rs {
			for p := r.First; p < r.End; p++ {
				if !yield(p) {
					return
				}
			}
		}
	}
}

// Cut splits rs into its first n positions and the remaining positions. It may change rs.
func (rs Runs) Cut(n uint64) (first, rest Runs) {
	for n > 0 && len(rs) > 0 {
		taken := min(n, rs[0].Len())
		first = append(first, Run{rs[0].First, rs[0].First + taken})
		n -= taken
		rs[0].First += taken
		if rs[0].Len() == 0 {
			rs = rs[1:]
		}
	}
	return first, rs
}

// Append encodes the runs, which must be in rising order and begin at or after from. A
// single position takes a byte, and a long run takes a few.
//
// Each run is a uvarint: twice the gap since the previous run. If the run is longer
// than one, that number is increased by one, and the length minus two follows. For
// example, with from = 10, the runs [12,13) and [20,25) are encoded as 4, 15, 3.
func (rs Runs) Append(dst []byte, from uint64) []byte {
	for _, r := range rs {
		gap := (r.First - from) << 1
		if r.Len() == 1 {
			dst = wire.Uints(dst, gap)
		} else {
			dst = wire.Uints(dst, gap|1, r.Len()-2)
		}
		from = r.End
	}
	return dst
}

// ParseRuns decodes what [Runs.Append] wrote. It reports false if the encoding is bad, or if a range ends after the
// position given as to.
func ParseRuns(encoded []byte, from, to uint64) (rs Runs, ok bool) {
	r := wire.Reader{Rest: encoded}
	for r.More() && from < to && to <= MaxPosition {
		gap := r.UpTo(2*(to-from) - 1)
		length := uint64(1)
		if gap&1 != 0 {
			length = r.UpTo(to) + 2
		}
		first := from + gap>>1
		from = first + length
		if from > to {
			return nil, false
		}
		rs = rs.Add(first, from)
	}
	return rs, r.Done()
}
