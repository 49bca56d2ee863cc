package parked

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/testkit/memfs"
)

func TestOneLongKeyCannotCrowdOutOthers(t *testing.T) {
	r := newRig(t)
	for _, id := range []string{"a1", "a2", "a3", "a4", "b1", "b2", "c1"} {
		r.add(message(id, id[:1], Behind, 0))
	}
	require.Equal(t, []string{"a1", "b1", "c1", "a2", "b2"}, r.ready(Limit{Count: 5}, nil))
	require.Equal(t, []string{"a1", "b1"}, r.ready(Limit{Bytes: 25}, nil))
	require.Equal(t, []string{"a1"}, r.ready(Limit{Bytes: 1}, nil), "a message over the limit still moves")
}

func TestCallersNotesShareTheCommit(t *testing.T) {
	r := newRig(t)
	r.apply(Change{Add: letters(0, 1), Notes: journal.Notes{"left/a": {1}}})
	r.apply(Change{Notes: journal.Notes{"left/b": {2}}})
	invalid := Change{Add: []Message{{State: 9}}, Notes: journal.Notes{"left/c": {3}}}
	require.ErrorContains(t, r.Apply(invalid), "state 9")
	r.crash(memfs.KeepNone)
	r.open()
	require.Equal(t, journal.Notes{"a": {1}, "b": {2}}, r.journal.Notes("left/"))
	require.Len(t, r.all(), 1)
}

// One commit parks a message, and writes the note that takes it out of its queue. A search that sees the note must also
// find the parked message. Otherwise the search would report the message as delivered.
func TestAScanFindsWhatWasCommittedWithAVisibleNote(t *testing.T) {
	r := newRig(t)
	for i := range 500 {
		m := message("m", "", Dead, 0)
		m.Destination = fmt.Sprint("d", i%2)
		key := fmt.Sprint("skipped/", i%2)
		applied := make(chan error, 1)
		go func() { applied <- r.Apply(Change{Add: []Message{m}, Notes: journal.Notes{key: {1}}}) }()
		for r.journal.Note(key) == nil {
			runtime.Gosched()
		}
		var refs []uint64
		for found, err := range r.Scan(t.Context(), Cursor{}, Only(m.Destination)) {
			require.NoError(t, err)
			refs = append(refs, found.Ref)
		}
		require.NoError(t, <-applied)
		require.Len(t, refs, 1)
		r.apply(Change{Remove: refs, Notes: journal.Notes{key: nil}})
	}
}

func TestScanEndsThoughItsLoopParksMore(t *testing.T) {
	r := newRig(t)
	r.add(append(letters(0, stepCount+10), message("waiting", "", Delayed, time.Hour))...)
	var seen []Message
	for m, err := range r.Scan(t.Context(), Cursor{}, func(_ string, s State) bool { return s == Dead }) {
		require.NoError(t, err)
		seen = append(seen, m)
		if len(seen)%100 == 0 {
			r.apply(Change{Remove: []uint64{m.Ref}, Add: []Message{m}})
		}
	}
	require.Equal(t, ids(letters(0, stepCount+10)), ids(seen))
}

func TestNothingParkedMakesNoIndex(t *testing.T) {
	r := newRig(t)
	require.Empty(t, r.ripe())
	r.compact()
	r.restart()
	require.NoDirExists(t, r.indexDir)
	require.Zero(t, r.journal.Size())
}

func indexBytes(r *rig) (size int64) {
	files, _ := os.ReadDir(r.indexDir)
	for _, f := range files {
		info, err := f.Info()
		require.NoError(r.t, err)
		size += info.Size()
	}
	return size
}

func TestSpaceComesBackAroundAFewDeadLetters(t *testing.T) {
	r := newRig(t)
	for i := range 20 {
		r.add(letters(i*150, 150)...)
	}
	var kept, gone []Message
	for i, m := range r.all() {
		if i%150 == 0 {
			kept = append(kept, m)
		} else {
			gone = append(gone, m)
		}
	}
	journalBefore := r.journal.Size()
	indexBefore := indexBytes(r)
	r.apply(Change{Remove: refs(gone)})
	r.compact()
	r.compact()
	require.Less(t, r.journal.Size(), journalBefore/5) // the newest segment stays
	require.Less(t, indexBytes(r), indexBefore/10)
	require.Equal(t, facts(kept), facts(r.all()))

	calls := r.fs.Calls()
	r.compact()
	require.Equal(t, calls, r.fs.Calls(), "with nothing to gain, compaction does nothing")

	r.restart()
	r.apply(Change{Remove: refs(kept)})
	r.compact()
	require.Less(t, r.journal.Size(), int64(512))
	require.Zero(t, indexBytes(r))
}

func TestOpenDoesNotWaitForARebuildAndCloseEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for i := range 10 {
			r.add(letters(i*200, 200)...)
		}
		r.crash(memfs.KeepNone)
		j, err := journal.Open(journal.Options{FS: r.fs, Dir: journalDir})
		require.NoError(t, err)
		r.fs.SetHook(func(memfs.Call) error { time.Sleep(time.Second); return nil })

		start := time.Now()
		r.Store, err = Open(Options{Journal: j, IndexDir: r.indexDir})
		require.NoError(t, err)
		require.EqualValues(t, 2000, r.Summary(hook).Count[Dead])
		require.Zero(t, time.Since(start))

		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, r.Compact(ctx, calm), context.DeadlineExceeded)
		require.NoError(t, r.Close())
		require.Less(t, time.Since(start), 5*time.Second)
		require.ErrorIs(t, r.Apply(Change{Add: letters(0, 1)}), ErrClosed)
	})
}

func TestWaitsOutliveAWallClockThatJumps(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for jump, left := range map[time.Duration]time.Duration{
		0:          50 * time.Minute,
		-57 * year: 50 * time.Minute,
		year:       0,
	} {
		t.Run(jump.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				// reboot crashes and reopens the store, as if the wall clock had meanwhile moved by the given duration.
				reboot := func(jump time.Duration) {
					l, last := loadCounters(r.journal)
					last.wall = time.Now().Add(-jump)
					r.apply(Change{Notes: journal.Notes{notekey.ParkedCounters: l.encode(last)}})
					r.crash(memfs.KeepNone)
					r.open()
				}
				r.add(message("first", "", Delayed, time.Hour))
				time.Sleep(10 * time.Minute)
				r.compact()
				reboot(jump)
				require.Equal(t, left, max(time.Until(r.Summary(hook).NextRipe), 0))
				time.Sleep(left)
				require.Equal(t, []string{"first"}, r.ripe())

				r.add(message("second", "", Delayed, time.Hour))
				reboot(-jump)
				time.Sleep(time.Hour)
				require.Equal(t, []string{"first", "second"}, r.ripe())
			})
		})
	}
}

func TestConcurrentCallersKeepEachKeyInOrder(t *testing.T) {
	r := newRig(t)
	var wg sync.WaitGroup
	for _, dest := range []string{"a", "b", "c"} {
		wg.Go(func() {
			for i := range 60 {
				m := message(fmt.Sprint(i), "key", Behind, 0)
				m.Destination = dest
				assert.NoError(t, r.Apply(Change{Add: []Message{m}}))
				if i%2 == 1 {
					head, err := r.Ready(dest, Behind, Limit{Count: 1}, nil)
					assert.Equal(t, []string{fmt.Sprint(i / 2)}, ids(head), err)
					assert.NoError(t, r.Apply(Change{Remove: refs(head)}))
					assert.NoError(t, r.Compact(t.Context(), calm))
				}
			}
			assert.EqualValues(t, 30, r.Summary(dest).Count[Behind])
		})
	}
	wg.Wait()
	before := facts(r.all())
	r.crash(memfs.KeepNone)
	r.open()
	require.Equal(t, before, facts(r.all()))
}
