package dedupe_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/claimlog"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/memfs"
)

func openLog(t testing.TB, disk vfs.FS) dedupe.Log {
	j, err := journal.Open(journal.Options{FS: disk, Dir: "/claims", SegmentBytes: 8 << 10})
	require.NoError(t, err)
	return claimlog.New(j)
}

// boot acts as one run of a node: it opens a store on disk, with a TTL of an hour, and calls f. Every run starts at the
// same virtual time, plus the given duration. boot returns the disk as a power cut leaves it.
func boot(t *testing.T, disk *memfs.FS, wall time.Duration, f func(*testing.T, *dedupe.Embedded)) *memfs.FS {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(wall)
		f(t, dedupe.NewEmbedded(openLog(t, disk), time.Hour, 1<<20))
	})
	return disk.Crash(memfs.KeepNone)
}

// fill makes the given number of batches of 500 claims, a minute apart. The ids are numbered from 0.
func fill(t *testing.T, s dedupe.Store, batches int) {
	for i := range batches {
		node{1}.expect(t, s, deliver, node{1}.claims(500*i, 500, uint64(500*i))...)
		time.Sleep(time.Minute)
	}
}

// repeats returns claims to the same ids as one of the batches that fill makes, but for later records.
func repeats(batch int) []dedupe.Claim { return node{1}.claims(500*batch, 500, 1e6) }

func TestWindowRunsOnAcrossRestarts(t *testing.T) {
	disk := boot(t, memfs.New(), 0, func(t *testing.T, s *dedupe.Embedded) { fill(t, s, 2) })
	boot(t, disk, time.Hour-time.Second, func(t *testing.T, s *dedupe.Embedded) {
		node{1}.expect(t, s, duplicate, repeats(0)...)
		time.Sleep(time.Second)
		node{1}.expect(t, s, deliver, repeats(0)...)
		node{1}.expect(t, s, duplicate, repeats(1)...)
		assert.Zero(t, s.Stats())
	})
}

func TestClockThatWentBackKeepsNoClaimForever(t *testing.T) {
	disk := boot(t, memfs.New(), 10000*time.Hour, func(t *testing.T, s *dedupe.Embedded) { fill(t, s, 1) })
	disk = boot(t, disk, 0, func(t *testing.T, s *dedupe.Embedded) { node{1}.expect(t, s, duplicate, repeats(0)...) })
	boot(t, disk, time.Hour, func(t *testing.T, s *dedupe.Embedded) { node{1}.expect(t, s, deliver, repeats(0)...) })
}

func TestFailedWriteLeavesNoClaim(t *testing.T) {
	disk := memfs.New()
	boot(t, disk, 0, func(t *testing.T, s *dedupe.Embedded) {
		fill(t, s, 1)
		disk.SetCapacity(disk.Used())
		_, err := s.Claim(t.Context(), node{1}.claims(500, 5000, 500), node{1}.mine)
		require.ErrorContains(t, err, "no space")
		disk.SetCapacity(1 << 30)
		node{1}.expect(t, s, deliver, repeats(1)...)
		node{1}.expect(t, s, duplicate, repeats(0)...)
	})
}

func TestIdleStoreGivesBackItsDisk(t *testing.T) {
	disk := memfs.New()
	full := boot(t, disk, 0, func(t *testing.T, s *dedupe.Embedded) {
		fill(t, s, 10)
		used := disk.Used()
		time.Sleep(55 * time.Minute)
		s.Expire()
		assert.Less(t, disk.Used(), used/2)
	})
	boot(t, full.Clone(), 65*time.Minute, func(t *testing.T, s *dedupe.Embedded) {
		s.Expire()
		node{1}.expect(t, s, duplicate, repeats(6)...)
	})
	boot(t, full, 65*time.Minute, func(t *testing.T, s *dedupe.Embedded) {
		time.Sleep(time.Hour)
		s.Expire() // call Expire before the store has read its log
		assert.Less(t, full.Used(), int64(1000))
	})
}

func TestOldestClaimsGoPastMaxMemory(t *testing.T) {
	disk := boot(t, memfs.New(), 0, func(t *testing.T, s *dedupe.Embedded) {
		fill(t, s, 55) // only about 25,000 of these 27,500 claims fit in the store's memory
		assert.InDelta(t, 2500, s.Stats().Evicted, 200)
		assert.True(t, s.Stats().Shortened)
		node{1}.expect(t, s, duplicate, repeats(10)...)
		node{1}.expect(t, s, deliver, repeats(0)...)
		time.Sleep(time.Hour)
		assert.False(t, s.Stats().Shortened)
	})
	boot(t, disk, 56*time.Minute, func(t *testing.T, s *dedupe.Embedded) {
		node{1}.expect(t, s, duplicate, repeats(54)...)
		assert.Equal(t, dedupe.Stats{Shortened: true}, s.Stats())
	})
}

func TestShedFreesAFullDisk(t *testing.T) {
	disk := memfs.New()
	boot(t, disk, 0, func(t *testing.T, s *dedupe.Embedded) {
		assert.False(t, s.Shed())
		fill(t, s, 4)
		used := disk.Used()
		disk.SetCapacity(used)
		require.True(t, s.Shed())
		assert.Less(t, disk.Used(), used-8<<10)
		assert.Equal(t, dedupe.Stats{Evicted: 500, Shortened: true}, s.Stats())
		node{1}.expect(t, s, duplicate, repeats(1)...)
		node{1}.expect(t, s, deliver, repeats(0)[0])
	})
}

func TestInterruptedLoadResumes(t *testing.T) {
	disk := boot(t, memfs.New(), 0, func(t *testing.T, s *dedupe.Embedded) { fill(t, s, 10) })
	boot(t, disk, 10*time.Minute, func(t *testing.T, s *dedupe.Embedded) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var calls atomic.Int32
		disk.SetHook(func(memfs.Call) error {
			if calls.Add(1) == 8 {
				cancel()
			}
			return nil
		})
		_, err := s.Claim(ctx, repeats(0), node{1}.mine)
		require.ErrorIs(t, err, context.Canceled)

		disk.SetHook(func(memfs.Call) error { return memfs.ErrIO })
		_, err = s.Claim(t.Context(), repeats(0), node{1}.mine)
		require.ErrorIs(t, err, memfs.ErrIO)

		disk.SetHook(nil)
		node{1}.expect(t, s, duplicate, node{1}.claims(0, 5000, 1e6)...)
	})
}
