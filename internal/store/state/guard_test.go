package state

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/memfs"
)

// A site is a guard on a disk of its own.
type site struct {
	*Guard
	t    *testing.T
	disk *memfs.FS
}

func openSite(t *testing.T, disk *memfs.FS) site {
	_, missing := disk.Stat("/state")
	openLog := func() (*journal.Journal, error) { return journal.Open(journal.Options{FS: disk, Dir: "/state"}) }
	g, err := OpenGuard(openJournal(t, disk, "/messages"), openLog, missing == nil)
	require.NoError(t, err)
	return site{g, t, disk}
}

func (s site) afterPowerCut() site { return openSite(s.t, s.disk.Crash(memfs.KeepNone)) }

func from(office, lane uint64) *envelope.Batch {
	return &envelope.Batch{Node: office, To: envelope.Mark{Lane: lane}}
}

// takes checks and commits a batch, and returns how many of its messages pass.
func (s site) takes(b *envelope.Batch, messages ...envelope.Envelope) (n int) {
	c, err := s.Begin(b)
	require.NoError(s.t, err)
	for i := range messages {
		if !c.Outdated(&messages[i]) {
			n++
		}
	}
	if key, note, ok := c.Note(); ok {
		require.NoError(s.t, s.messages.Append(journal.Commit{Notes: journal.Notes{key: note}}))
	}
	c.End(true)
	return n
}

func TestWhichSecondValueASiteTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := price("k", "hq", time.Minute)
		older := price("k", "hq", 2*time.Minute)
		replayed := older
		replayed.Replay = true
		lateBatch := from(5, 50)
		lateBatch.Skew = time.Hour
		for name, c := range map[string]struct {
			batch *envelope.Batch // the first value comes from office 3, on lane 30
			m     envelope.Envelope
			want  int
		}{
			"a newer one":                              {from(5, 50), price("k", "standby", 0), 1},
			"no older one":                             {from(5, 50), price("k", "standby", 2*time.Minute), 0},
			"nor from a restored office":               {from(3, 70), older, 0},
			"nor a replay":                             {from(3, 30), replayed, 0},
			"a tie, from the same office":              {from(3, 70), price("k", "hq", time.Minute), 1},
			"no tie from another":                      {from(5, 50), price("k", "hq", time.Minute), 0},
			"a repeat, which dedupe judges":            {from(5, 50), first, 1},
			"what follows a clock that went back":      {from(3, 30), older, 1},
			"another key":                              {from(5, 50), price("other", "hq", time.Hour), 1},
			"a message with no key":                    {from(5, 50), price("", "hq", time.Hour), 1},
			"no older one that was an hour on its way": {lateBatch, price("k", "standby", 2*time.Hour), 0},
		} {
			s := openSite(t, memfs.New())
			s.takes(from(3, 30), first)
			assert.Equal(t, c.want, s.afterPowerCut().takes(c.batch, c.m), name)
		}
	})
}

func TestAValueThatWasNotStoredIsNotRemembered(t *testing.T) {
	s := openSite(t, memfs.New())
	c, err := s.Begin(from(3, 30))
	require.NoError(t, err)
	assert.False(t, c.Outdated(new(price("k", "hq", 0))))
	c.End(false)
	assert.Equal(t, 1, s.takes(from(5, 50), price("k", "standby", time.Minute)))
}

func TestTheLogFollowsTheKeysAndNotTheUpdates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 500
		round := func(ago time.Duration) (values []envelope.Envelope) {
			for i := range keys {
				values = append(values, price(fmt.Sprint(i), "hq", ago))
			}
			return values
		}
		s := openSite(t, memfs.New())
		deletion := price("gone", "hq", 0)
		deletion.Data = nil
		s.takes(from(3, 30), deletion, price("kept", "hq", 0))
		assert.Nil(t, s.Log(), "a few values need no journal")
		for range 40 {
			time.Sleep(time.Second)
			s.takes(from(3, 30), round(0)...)
		}
		assert.Less(t, s.logged, 3*keys+spareRows)

		s = s.afterPowerCut()
		assert.Less(t, s.logged, 3*keys+spareRows)
		old := append(round(time.Millisecond), price("gone", "hq", time.Hour), price("kept", "hq", time.Hour))
		assert.Zero(t, s.takes(from(5, 50), old...))
		time.Sleep(KeepDeletes + 24*time.Hour)
		assert.Equal(t, keys+1, s.afterPowerCut().newest.count, "the delete is forgotten")
	})
}

func TestADelayedValueIsReplacedAtASiteWhoseClockIsAhead(t *testing.T) {
	s := openSite(t, memfs.New())
	batch := from(3, 30)
	batch.Skew = time.Minute
	delayed := price("k", "hq", 90*time.Second)
	delayed.Delay = time.Hour
	s.takes(batch, delayed, price("k", "standby", time.Minute))
	delayed.Trail.Skew += batch.Skew // as when it was stored
	assert.True(t, s.Replaced(&delayed))
}

func TestAStoredValueIsReplacedOnlyByANewerOne(t *testing.T) {
	s := openSite(t, memfs.New())
	older := price("k", "hq", 2*time.Minute)
	newer := price("k", "hq", time.Minute)
	s.takes(from(3, 30), older, newer)
	assert.True(t, s.Replaced(&older))
	assert.False(t, s.Replaced(&newer))
	assert.False(t, s.Replaced(new(price("k", "hq", 0))), "head office no longer sends values")
}
