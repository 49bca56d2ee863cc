package queue

import (
	"iter"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/store/journal"
)

func TestOnlyTheFirstSiteReadsALongStretchOfOtherRecords(t *testing.T) {
	const length = 3000
	wanted := map[uint64]string{1000: "shops", 1500: "shops:b", 2999: "shops"}
	var gaps Gaps
	// scan returns the positions of the fleet's records, and how many entries it has read. The entry at the position
	// hidden is left out, as when a scan skips a segment that has only another site's records.
	scan := func(from, hidden uint64) (found []uint64, read int) {
		entries := func(at journal.Place) iter.Seq2[*journal.Entry, error] {
			return func(yield func(*journal.Entry, error) bool) {
				for position := at.Position; position < length; position++ {
					e := &journal.Entry{Count: 1, Routes: []journal.Route{{Destination: "sales"}}}
					e.Place.Position = position
					if route := wanted[position]; route != "" {
						e.Routes = append(e.Routes, journal.Route{Destination: route})
					}
					if position != hidden && !yield(e, nil) {
						return
					}
				}
			}
		}
		for e, err := range gaps.scan("shops", journal.Place{Position: from}, entries) {
			require.NoError(t, err)
			read++
			if len(e.Routes) > 1 {
				found = append(found, e.Place.Position)
			}
		}
		return found, read
	}

	found, _ := scan(500, 1500)
	assert.Equal(t, []uint64{1000, 2999}, found)
	for from, most := range []int{700, 120, 120} {
		found, read := scan(uint64(from), length)
		assert.Equal(t, []uint64{1000, 1500, 2999}, found)
		assert.Less(t, read, most)
	}
}
