package node_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/memfs"
)

// startAndStop starts a node, and stops it as soon as it has set up its destinations. A failure to start is ignored.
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

// firstStart copies a saved data directory to a filesystem in memory, and starts and stops a node on it. The hook sees
// each filesystem call of that run. The calls are numbered from 1.
func firstStart(t *testing.T, dir string, hook memfs.Hook) (*site, *memfs.FS) {
	disk := memfs.New()
	s := restoreSite(t, dir, disk, memfs.New())
	disk = disk.Clone()
	disk.SetHook(hook)
	s.relay.fs = disk
	s.relay.startAndStop()
	return s, disk
}

// cutFirstStart simulates a power cut at the n'th filesystem call of a node's first start, and checks what the next
// start finds. If that call only reads, the check is shorter, because a cut at the next call leaves the same disk.
func cutFirstStart(t *testing.T, dir string, g golden, n int) {
	var reading atomic.Bool
	s, disk := firstStart(t, dir, func(c memfs.Call) error {
		if c.N != n {
			return nil
		}
		reads := []memfs.Op{memfs.OpRead, memfs.OpReadDir, memfs.OpStat, memfs.OpFree, memfs.OpClose}
		reading.Store(slices.Contains(reads, c.Op))
		return memfs.ErrPowerCut
	})
	restart := func(keep memfs.Keep) {
		s.relay.fs = disk.Crash(keep)
		s.relay.start()
		g.checkContents(s)
	}
	if reading.Load() {
		restart(memfs.KeepSome(uint64(n)))
		return
	}
	for _, keep := range []memfs.Keep{memfs.KeepNone, memfs.KeepAll} {
		restart(keep)
		s.relay.stop()
	}
	restart(memfs.KeepSome(uint64(n)))
	g.checkDelivery(s)
}

// onEachOlderFormat runs a parallel subtest for each older format of the data directory.
func onEachOlderFormat(t *testing.T, test func(t *testing.T, format int)) {
	formats := map[string]int{}
	for format := 1; format < journal.Format; format++ {
		formats[fmt.Sprint(format)] = format
	}
	inParallel(t, formats, test)
}

func TestAPowerCutAtAnyCallOfAnUpgradeLosesNothing(t *testing.T) {
	onEachOlderFormat(t, func(t *testing.T, format int) {
		for _, name := range []string{"killed", "doubt"} {
			g := goldens()[name]
			dir := goldenDir(t, format, name)
			_, whole := firstStart(t, dir, nil)
			for n := 1; n <= whole.Calls(); n++ {
				t.Run(fmt.Sprint(name, "/", n), func(t *testing.T) {
					inVirtualTime(t, func(t *testing.T) { cutFirstStart(t, dir, g, n) })
				})
			}
		}
	})
}

func TestANodeUpgradesOnAFullVolume(t *testing.T) {
	onEachOlderFormat(t, func(t *testing.T, format int) {
		for name, g := range goldens() {
			for _, reserve := range []int{0, 64 << 10} {
				t.Run(fmt.Sprint(name, "/reserve ", reserve), func(t *testing.T) {
					dir := goldenDir(t, format, name)
					inVirtualTime(t, func(t *testing.T) { upgradeOnAFullVolume(t, dir, g, reserve) })
				})
			}
		}
	})
}

func upgradeOnAFullVolume(t *testing.T, dir string, g golden, reserveBytes int) {
	disk := memfs.New()
	s := restoreSite(t, dir, disk, memfs.New())
	if reserveBytes > 0 {
		require.NoError(t, disk.WriteFile(s.relay.path("data/reserve"), make([]byte, reserveBytes)))
	}
	disk.SetCapacity(disk.Used())
	s.full = true
	s.relay.start()
	g.checkContents(s)
	disk.SetCapacity(1 << 30)
	s.relay.await("a directory that works", func(s api.Status) bool { return s.Storage.Error == "" })
	g.checkDelivery(s)
}

func TestTheFirstStartRefusesToMakeASinkOfALinkWithPendingMessages(t *testing.T) {
	dir := goldenDir(t, 2, "paused")
	inVirtualTime(t, func(t *testing.T) {
		s := restoreSite(t, dir, memfs.New(), memfs.New())
		linkAsSink := strings.Replace(goldenConfig, "to: %q", "sink: %q", 1)
		s.relay.write(linkAsSink, s.maxBytes, "orders", s.app.URL, s.app.URL)
		n, err := s.relay.open()
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.ErrorContains(t, n.Run(ctx), `"link" is a link with 2 messages undelivered`)
	})
}
