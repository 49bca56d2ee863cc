package sim

import (
	"bytes"
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/testkit/memfs"
)

// The tests in this file cover faults around receipts that the random simulations seldom produce.

// damagedAt returns a way to stop a node that flips a bit in its journal, at the first occurrence of the given bytes.
func damagedAt(text []byte) ending {
	return ending{"is killed, and a bit flips", false, func(old *memfs.FS) *memfs.FS {
		disk := old.Kill().Clone()
		flipAt(disk, text)
		return disk
	}}
}

// flipAt flips a bit in the journal of messages on a disk, at the first occurrence of the given text.
func flipAt(disk *memfs.FS, text []byte) { flipIn(disk, "messages", text) }

func flipIn(disk *memfs.FS, folder string, text []byte) {
	for _, file := range segmentsIn(disk, folder) {
		name := dataDir + "/" + folder + "/" + file.Name()
		data, _ := disk.ReadFile(name)
		if at := bytes.Index(data, text); at >= 0 {
			f, _ := disk.OpenFile(name, os.O_WRONLY)
			_, _ = f.WriteAt([]byte{data[at] ^ 1}, int64(at))
			_ = errors.Join(f.Sync(), f.Close())
		}
	}
}

func TestAResendIsNoDuplicateOfARecordThatDamageTook(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, pair(toFile))
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		s := w.secondaries[0]
		require.NoError(t, s.setPaused(true))
		batch := w.batch(p, 3, 100)
		for _, m := range batch {
			w.send(m)
			time.Sleep(time.Second)
		}

		w.setImpairment(w.link(), refused)
		s.damage(damagedAt(batch[1].Data), 0)
		require.NoError(t, p.operate(func(ctx context.Context, n *node.Node) error {
			_, err := n.Resend(ctx, "")
			return err
		}))
		time.Sleep(5 * time.Second)
		require.NoError(t, s.setPaused(false))
		w.setImpairment(w.link(), unimpaired)
		w.drain(time.Second)
		assert.True(t, w.reached(batch[1], toFile))
	})
}

func TestAPowerCutDoesNotTurnAFarDiscardIntoADelivery(t *testing.T) {
	t.Parallel()
	plan := pair(toWebhook)
	plan.heartbeat = time.Second
	plan.retain = time.Hour
	w := newWorld(t, 1, plan)
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		s := w.secondaries[0]
		w.send(w.compose(p, "orders", 100, poison))
		time.Sleep(time.Second)
		require.NoError(t, p.setPaused(false)) // resuming makes the node sync its journal
		require.NoError(t, s.operate(func(ctx context.Context, n *node.Node) error {
			_, err := n.DiscardDead(ctx, api.Selection{All: true})
			return err
		}))
		time.Sleep(3 * time.Second)
		p.crash(powerCut(memfs.KeepNone), 0)
		w.drain(0)
		assert.Zero(t, p.destination().Delivered)
	})
}

func TestARingThatIsFullAllRoundDrains(t *testing.T) {
	t.Parallel()
	rings := [][]string{{"a", "b"}}
	if *fullSweep {
		rings = append(rings, []string{"a", "b", "c"})
	}
	for _, names := range rings {
		s := newTopology(t, 1)
		s.latest = false
		for _, name := range names {
			s.addTier(name, 1, true, toFile).maxBytes = 512 * config.KiB
		}
		s.tiers[len(names)-1].next = s.tiers[0]
		s.run(t, func(t *testing.T) {
			for _, h := range s.primaries {
				require.NoError(t, h.serving().SetPaused(s.ctx, toLink, true))
				for _, size := range []int{8 << 10, 1 << 10} {
					for s.offer(s.batch(h, 1, size)...) {
						time.Sleep(10 * time.Millisecond)
					}
				}
			}
			s.heal()
			s.drain(time.Second)
			s.checkApps()
		})
	}
}
