package source

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

// listed returns a listing of the items with the given sequence numbers. The transactions with ids from oldest up to
// next may have been running when it was made.
func listed(oldest, next uint64, seqs ...int64) Listing {
	listing := Listing{OldestWriter: oldest, NextWriter: next}
	for _, seq := range seqs {
		listing.Heads = append(listing.Heads, Head{Ref: Ref{Seq: seq}})
	}
	return listing
}

// evens returns the first n even numbers from 2 on.
func evens(n int) (seqs []int64) {
	for i := range int64(n) {
		seqs = append(seqs, 2*i+2)
	}
	return seqs
}

func TestSeenNumbersSplitTheGaps(t *testing.T) {
	var u unseen
	u.rewind(math.MinInt64)
	u.see(listed(1, 1, 1, 2, 7), math.MaxInt64)
	require.Equal(t, []Range{{math.MinInt64, 0}, {3, 6}, {8, math.MaxInt64}}, u.ranges())

	u.see(listed(1, 1, math.MinInt64, 2, 4, 6, math.MaxInt64), math.MaxInt64)
	require.Equal(t, []Range{{math.MinInt64 + 1, 0}, {3, 3}, {5, 5}, {8, math.MaxInt64 - 1}}, u.ranges())

	u.add(1)
	u.add(3)
	require.Equal(t, []Range{{math.MinInt64 + 1, 0}, {1, 1}, {3, 3}, {4, math.MaxInt64}}, u.rangesAndFrom(4))
}

func TestAGapIsKeptUntilItsWritersHaveEnded(t *testing.T) {
	var u unseen
	u.rewind(math.MinInt64)
	u.see(listed(5, 9, evens(100)...), math.MaxInt64)
	for range 3 {
		u.see(listed(8, 10), math.MaxInt64)
	}
	require.Len(t, u.gaps, 101)

	u.see(listed(10, 10), 20)
	require.Len(t, u.gaps, 91, "only the ten gaps below 20 were searched")
	u.see(listed(10, 10), math.MaxInt64)
	require.Len(t, u.gaps, keptGaps)
}

func TestTheOldestGapsAreLeftToTheSweep(t *testing.T) {
	var u unseen
	u.rewind(math.MinInt64)
	u.see(listed(1, 2, evens(2*maxGaps)...), math.MaxInt64)
	require.Len(t, u.gaps, maxGaps)
	require.Equal(t, Range{4*maxGaps + 1, math.MaxInt64}, u.ranges()[maxGaps-1])
}
