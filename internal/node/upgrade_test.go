package node_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/memfs"
)

// startAndStop runs a node until it has its destinations, or until it fails.
func (r *relay) startAndStop() {
	n, err := r.open()
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() {
		defer cancel()
		_ = n.Run(ctx)
	})
	eventually(r.t, r.t.Name, func() bool {
		s, err := n.Status(ctx)
		return err != nil || len(s.Destinations) > 0
	})
}

// firstStart runs a node once on a format 1 directory in memory. The hook counts calls from 1.
func firstStart(t *testing.T, name string, hook memfs.Hook) (*site, *memfs.FS) {
	disk := memfs.New()
	s := restoreSite(t, goldenDir(t, 1, name), disk, memfs.New())
	disk = disk.Clone()
	disk.SetHook(hook)
	s.fs = disk
	s.startAndStop()
	return s, disk
}

// cutFirstStart cuts the power at the n'th call, and checks what the next start finds. A cut at a call
// that only reads leaves the same disk as one at the next call, so it gets the shorter check.
func cutFirstStart(t *testing.T, name string, g golden, n int) {
	var reading atomic.Bool
	s, disk := firstStart(t, name, func(c memfs.Call) error {
		if c.N != n {
			return nil
		}
		reading.Store(
			slices.Contains([]memfs.Op{memfs.OpRead, memfs.OpReadDir, memfs.OpStat, memfs.OpFree, memfs.OpClose}, c.Op),
		)
		return memfs.ErrPowerCut
	})
	restart := func(keep memfs.Keep) {
		s.fs = disk.Crash(keep)
		s.start()
		g.checkContents(s)
	}
	if reading.Load() {
		restart(memfs.KeepSome(uint64(n)))
		return
	}
	for _, keep := range []memfs.Keep{memfs.KeepNone, memfs.KeepAll} {
		restart(keep)
		s.stop()
	}
	restart(memfs.KeepSome(uint64(n)))
	g.checkDelivery(s)
}

func TestAPowerCutAtAnyCallOfTheFirstStartOnFormat1LosesNothing(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"killed", "doubt"} {
		g := goldens()[name]
		_, whole := firstStart(t, name, nil)
		for n := 1; n <= whole.Calls(); n++ {
			t.Run(fmt.Sprint(name, "/", n), func(t *testing.T) {
				t.Parallel()
				cutFirstStart(t, name, g, n)
			})
		}
	}
}

func TestANodeStartsOnFormat1OnAFullVolume(t *testing.T) {
	t.Parallel()
	for name, g := range goldens() {
		for _, reserve := range []int{0, 64 << 10} {
			t.Run(fmt.Sprint(name, "/reserve ", reserve), func(t *testing.T) {
				t.Parallel()
				disk := memfs.New()
				s := restoreSite(t, goldenDir(t, 1, name), disk, memfs.New())
				if reserve > 0 {
					require.NoError(t, disk.WriteFile(s.path("data/reserve"), make([]byte, reserve)))
				}
				disk.SetCapacity(disk.Used())
				s.full = true
				s.start()
				g.checkContents(s)
				disk.SetCapacity(1 << 30)
				s.await("a directory that works", func(s api.Status) bool { return s.Storage.Error == "" })
				g.checkDelivery(s)
			})
		}
	}
}
