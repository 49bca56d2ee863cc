package source

import (
	"math"
	"slices"
	"sort"
)

const (
	// keptGaps is how many of the newest gaps are searched even after their writers have ended. An application may draw
	// a Seq number before it begins to write, and so fill a gap later than expected.
	keptGaps = 32
	// maxGaps limits the gaps that each poll searches. If there are more, the oldest are left to the sweep.
	maxGaps = 8192
)

// unseen is the set of Seq numbers at which a new item may appear. Each poll searches only these numbers, so its cost
// does not grow with the items that have been read already.
//
// At first, every number is unseen. If a poll then finds the items 1, 2 and 5, the unseen numbers are those below 1,
// the gap from 3 to 4, and the tail from 6 on. A writer that has not committed yet may still fill the gap. The gap is
// forgotten once every writer that was running at the time has ended.
type unseen struct {
	gaps []gap // in rising order; the last is the tail, unless an item had the highest possible number
}

// A gap is a range of Seq numbers at which no item has been seen.
type gap struct {
	Range
	// writersBefore is a Listing.NextWriter from after the gap was found. Only a writer with a lower number is expected
	// to fill the gap. It is zero until the gap has been searched a second time.
	writersBefore uint64
	expired       bool // set once the gap has been searched after all those writers had ended
}

// rewind makes every number from seq on unseen.
func (u *unseen) rewind(seq int64) {
	i := u.index(seq)
	if i < len(u.gaps) {
		seq = min(seq, u.gaps[i].First)
	}
	u.gaps = append(u.gaps[:i], gap{Range: Range{seq, math.MaxInt64}})
}

// add makes one number unseen.
func (u *unseen) add(seq int64) {
	i := u.index(seq)
	if i == len(u.gaps) || seq < u.gaps[i].First {
		u.gaps = slices.Insert(u.gaps, i, gap{Range: Range{seq, seq}})
	}
}

// index returns the index of the first gap that ends at or after seq.
func (u *unseen) index(seq int64) int {
	return sort.Search(len(u.gaps), func(i int) bool { return u.gaps[i].Last >= seq })
}

// ranges returns the unseen numbers.
func (u *unseen) ranges() []Range {
	ranges := make([]Range, len(u.gaps))
	for i, g := range u.gaps {
		ranges[i] = g.Range
	}
	return ranges
}

// rangesAndFrom returns the unseen numbers, together with all numbers from seq on.
func (u *unseen) rangesAndFrom(seq int64) []Range {
	wider := unseen{slices.Clone(u.gaps)}
	wider.rewind(seq)
	return wider.ranges()
}

// see removes the numbers of the items in a listing. The listing must have searched every unseen number up to through.
func (u *unseen) see(listing Listing, through int64) {
	heads := listing.Heads
	gaps := make([]gap, 0, len(u.gaps)+1)
	for _, g := range u.gaps {
		if g.Last <= through && g.Last != math.MaxInt64 {
			g.age(listing)
		}
		for len(heads) > 0 && heads[0].Seq < g.First {
			heads = heads[1:]
		}
		inside := sort.Search(len(heads), func(i int) bool { return heads[i].Seq > g.Last })
		gaps = g.appendWithout(gaps, heads[:inside])
	}

	old := max(len(gaps)-keptGaps, 0)
	kept := slices.DeleteFunc(gaps[:old], func(g gap) bool { return g.expired })
	gaps = append(kept, gaps[old:]...)
	u.gaps = gaps[max(len(gaps)-maxGaps, 0):]
}

// age records that a listing has searched the whole gap.
func (g *gap) age(listing Listing) {
	if g.writersBefore == 0 {
		g.writersBefore = listing.NextWriter
	} else if listing.OldestWriter >= g.writersBefore {
		g.expired = true
	}
}

// appendWithout appends to dst the parts of the gap that remain when the numbers of some items are taken out. The items
// must lie inside the gap, in rising order.
func (g gap) appendWithout(dst []gap, heads []Head) []gap {
	for _, head := range heads {
		if head.Seq > g.First {
			before := g
			before.Last = head.Seq - 1
			dst = append(dst, before)
		}
		if head.Seq == g.Last {
			return dst
		}
		g.First = head.Seq + 1
	}
	return append(dst, g)
}
