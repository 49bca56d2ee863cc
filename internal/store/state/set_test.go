package state

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/testkit/memfs"
)

func openJournal(t *testing.T, disk *memfs.FS, dir string) *journal.Journal {
	j, err := journal.Open(journal.Options{FS: disk, Dir: dir})
	require.NoError(t, err)
	return j
}

// price returns a value that its origin accepted some time ago.
func price(key, origin string, ago time.Duration) envelope.Envelope {
	return envelope.Envelope{
		ID:     envelope.NewID(),
		Topic:  "prices",
		Key:    key,
		Origin: origin,
		Time:   envelope.Now().Add(-ago),
		Data:   []byte("110"),
	}
}

func corrected(m envelope.Envelope, by time.Duration) envelope.Envelope {
	m.Trail.Skew = by
	return m
}

// store appends messages for the destination "shops". lane is the lane on which they came, or zero.
func store(t *testing.T, j *journal.Journal, lane uint64, messages ...envelope.Envelope) {
	entries := routing.Table{{Destination: "shops", Topics: []string{"*"}}}.Pack(nil, messages)
	if lane != 0 {
		routing.SetSources(&entries[0], lane, envelope.Runs{{End: uint64(len(messages))}})
	}
	require.NoError(t, j.Append(journal.Commit{Entries: entries}))
}

func current(t *testing.T, s *Set) []uint64 {
	require.NoError(t, s.Advance(t.Context()))
	return slices.Collect(s.Current().Reader().All(0, s.journal.Head().Position))
}

func TestWhichOfTwoValuesStays(t *testing.T) {
	const second = time.Second
	synctest.Test(t, func(t *testing.T) {
		for name, c := range map[string]struct {
			first, second envelope.Envelope
			secondLane    uint64 // the first value comes on lane 3
			want          uint64
		}{
			"the later one":                {price("k", "a", 2*second), price("k", "b", second), 5, 1},
			"not one that only came later": {price("k", "a", second), price("k", "b", 2*second), 5, 0},
			"in a tie, the later record":   {price("k", "a", second), price("k", "b", second), 5, 1},
			"by the corrected time": {
				price("k", "a", second), corrected(price("k", "b", time.Hour), time.Hour), 5, 1,
			},
			"no time is later than its arrival": {price("k", "a", -time.Hour), price("k", "b", 0), 5, 1},
			"a slow batch does not make a value newer": {
				price("k", "a", 8*second), corrected(price("k", "a", 9*second), 5*second), 5, 0,
			},
			"nor does it block the next value": {
				corrected(price("k", "a", 9*second), 5*second), price("k", "a", 8*second), 3, 1,
			},
			"the origin's clock is set back a little": {
				price("k", "a", 2*second), corrected(price("k", "a", 31*second), 30*second), 3, 1,
			},
			"or by a day": {
				corrected(price("k", "a", second-24*time.Hour), -24*time.Hour), price("k", "a", 0), 5, 1,
			},
		} {
			j := openJournal(t, memfs.New(), "/messages")
			s := Create(j, "shops")
			store(t, j, 3, c.first)
			store(t, j, c.secondLane, c.second)
			assert.Equal(t, []uint64{c.want}, current(t, s), name)
		}
	})
}

func TestOnlyLaterBroadcastsWithAKeyAreValues(t *testing.T) {
	j := openJournal(t, memfs.New(), "/messages")
	store(t, j, 0, price("earlier", "hq", 0))
	assert.Nil(t, Open(j, "shops"))
	s := Create(j, "shops")
	addressed := price("k", "hq", 0)
	addressed.To = "store-1"
	otherTopic := price("k", "hq", 0)
	otherTopic.Topic = "stock"
	store(t, j, 0, price("k", "hq", time.Second), price("", "hq", 0), addressed, otherTopic)
	assert.Equal(t, []uint64{1, 4}, current(t, s))
	assert.Equal(t, Summary{Keys: 2, Bytes: 6}, s.Summary())

	s.Delete()
	assert.Nil(t, Open(j, "shops"))
}

func TestAReplacedValueStaysEndedAfterItsReplacementIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		j := openJournal(t, disk, "/messages")
		s := Create(j, "shops")
		store(t, j, 0, price("k", "hq", 0), price("other", "hq", 0))
		require.NoError(t, j.Roll())
		deletion := price("k", "hq", 0)
		deletion.Data = nil
		store(t, j, 0, deletion)
		require.NoError(t, j.Roll())
		time.Sleep(KeepDeletes - time.Second)
		assert.Equal(t, []uint64{1, 2}, current(t, s))
		assert.Equal(t, Summary{Keys: 1, Deleted: 1, Bytes: 3}, s.Summary())

		time.Sleep(time.Second)
		assert.True(t, s.Progress().Behind(j.Head().Position))
		assert.Equal(t, []uint64{1}, current(t, s))
		require.NoError(t, j.Sync())
		require.NoError(t, j.Rewrite([]journal.Part{{Segment: j.Segments()[1]}}))
		s.Forget(envelope.Run{First: 2, End: 3}, nil)

		s = Open(openJournal(t, disk.Crash(memfs.KeepNone), "/messages"), "shops")
		assert.Equal(t, []uint64{1}, current(t, s))
		s.Forget(positions.Everywhere, s.Current())
		assert.Empty(t, s.journal.Notes(notekey.EndedValues))
	})
}

func TestValuesExpireOneByOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := openJournal(t, memfs.New(), "/messages")
		s := Create(j, "shops")
		var values []envelope.Envelope
		for i := range 3000 {
			m := price(fmt.Sprint(i), "hq", 0)
			m.ExpiresIn = time.Duration(1+i%3) * time.Minute
			values = append(values, m)
		}
		store(t, j, 0, append(values, price("0", "hq", 0))...)
		for _, want := range []int{3000, 2001, 1001, 1} {
			assert.Len(t, current(t, s), want)
			time.Sleep(time.Minute)
		}
		assert.Zero(t, s.Progress().Expires)
	})
}
