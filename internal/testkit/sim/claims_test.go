package sim

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/memfs"
)

// retaining returns the settings for one primary and one secondary that keep delivered records for an hour. They then
// free no segment, which would cause extra syncs.
func retaining() plan {
	p := pair(toFile)
	p.retain = time.Hour
	return p
}

func TestALoneMessageCostsOneSyncAtThePrimaryAndTwoAtTheSecondary(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, retaining())
	w.run(t, func(t *testing.T) {
		lone := func() {
			w.send(w.batch(w.primaries[0], 1, 256)...)
			time.Sleep(time.Minute)
		}
		lone()
		var syncs [2]atomic.Int32
		for i, h := range w.everyHost() {
			h.setTrap(func(c memfs.Call) error {
				if c.Op == memfs.OpSync || c.Op == memfs.OpSyncDir {
					syncs[i].Add(1)
				}
				return nil
			})
		}
		for range 5 {
			lone()
		}
		assert.Equal(t, []int32{5, 10}, []int32{syncs[0].Load(), syncs[1].Load()})
		w.finish(0)
	})
}

func TestADeliveredMessageWhoseClaimAPowerCutUndidIsClaimedAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, retaining())
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		s := w.secondaries[0]
		failWhile := func(fails func(memfs.Call) bool) {
			s.setTrap(func(c memfs.Call) error {
				if fails(c) {
					return memfs.ErrIO
				}
				return nil
			})
		}
		const many = 600 // enough messages that their claims get a file of their own, which must be read
		w.send(w.batch(p, many, 1)...)
		w.drain(time.Second)

		failWhile(func(c memfs.Call) bool { return c.Op == memfs.OpWrite && slices.Contains(sinkFiles(), c.Path) })
		last := w.batch(p, 2, 100)
		for _, m := range last { // the commit of the second message syncs the claim of the first
			w.send(m)
			time.Sleep(time.Second)
		}
		s.disarm()
		time.Sleep(time.Minute)
		require.Len(t, w.arrivals(toFile), many+2)

		var started atomic.Bool
		// Make dedupe slow to start, so that the sink finds its mark before dedupe has caught up.
		failWhile(func(c memfs.Call) bool {
			if strings.Contains(c.Path, "history") {
				started.Store(true)
			}
			return started.Load() && c.Op == memfs.OpRead && strings.Contains(c.Path, "claims")
		})
		s.crash(powerCut(memfs.KeepNone), 0)
		time.Sleep(time.Minute)
		s.disarm()
		w.send(last...)
		time.Sleep(time.Minute)
		assert.Len(t, s.lines(sinkFiles()...), many+2)
		w.finish(0)
	})
}
