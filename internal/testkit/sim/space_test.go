package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

func TestAFullVolumeAtRestartStartsDrainsAndAcceptsAgain(t *testing.T) {
	t.Parallel()
	for _, role := range []config.Role{config.Primary, config.Secondary} {
		for _, spent := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/reserve spent=%t", role, spent), func(t *testing.T) {
				plan := pair(toWebhook)
				plan.maxBytes = 512 * config.KiB
				plan.retain = time.Hour
				w := newWorld(t, 1, plan)
				p := w.primaries[0]
				h := w.primaries[0]
				onward := w.link()
				if role == config.Secondary {
					h = w.secondaries[0]
					onward = route{w.secondaries[0].ip, webhookIP}
				}
				h.edit(func(c *config.Config) { c.Storage.MinFree = 64 * config.KiB })
				w.run(t, func(t *testing.T) {
					w.setImpairment(onward, refused)
					for range 30 {
						w.send(w.batch(p, 4, 2<<10)...)
					}
					time.Sleep(time.Second)
					h.crash(powerCut(memfs.KeepNone), time.Second)
					if spent {
						require.NoError(t, h.volume().Remove(dataDir+"/reserve"))
					}
					h.volume().SetCapacity(h.volume().Used()) // fill the disk, as another program might
					time.Sleep(3 * time.Second)
					require.True(t, h.mustStatus().Storage.Full)
					assert.Equal(t, h != p, w.post(w.batch(p, 1, 100)...))

					w.setImpairment(onward, unimpaired)
					w.drain(0)
					w.send(w.batch(p, 4, 2<<10)...)
					w.finish(0)
				})
			})
		}
	}
}

func TestOnePoisonMessageInEachSegmentPinsNoSpace(t *testing.T) {
	t.Parallel()
	const segment, segments = 32 << 10, 24 // together, these segments exceed storage.max_bytes
	plan := pair(toWebhook)
	plan.maxBytes = 16 * segment
	w := newWorld(t, 1, plan)
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		s := w.secondaries[0]
		for i := range segments {
			w.send(append(w.batch(p, 4, segment/4), w.compose(p, "orders", 50, []string{poison, stubborn}[i%2]))...)
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(5 * time.Second)
		d := s.destination()
		assert.Equal(
			t,
			[3]uint64{4 * segments, segments / 2, segments / 2},
			[3]uint64{d.Delivered, d.Retrying, d.Dead},
			"delivered, retrying and dead",
		)
		assert.Less(t, bytesIn(s.peek(), "messages")+bytesIn(s.peek(), "parked"), int64(segment))
		w.finish(0)
	})
}

// Each sink parks its own copy of a message that another node has claimed, so the full standby in this test has no room
// to park them all.
func TestAFullStandbyTakesOverClaimsThatItHasNoRoomToPark(t *testing.T) {
	t.Parallel()
	s := newTopology(t, 1)
	s.latest = false
	s.resendAfter = 5 * time.Second
	s.addTier("p", 1, true).maxBytes = ample
	pair := s.addTier("s", 2, false, toFile, toWebhook)
	pair.maxBytes = 512 * config.KiB
	pair.grouped = true
	pair.balanced = false
	s.run(t, func(t *testing.T) {
		first := pair.hosts[0]
		require.NoError(t, first.setPaused(true))
		for range 14 {
			s.send(s.batch(s.primaries[0], 3, 8<<10)...)
		}
		time.Sleep(2 * time.Second)
		s.secondaries = s.secondaries[1:]
		first.retired.Store(true)
		first.crash(powerCut(memfs.KeepNone), 0)
		s.drain(4 * time.Second)
		s.checkApps()
	})
}

func TestAPowerCutAndAResendLeaveTheCountOfMessagesWithOneCopy(t *testing.T) {
	t.Parallel()
	s := newTopology(t, 1)
	s.latest = false
	s.addTier("p", 1, true).maxBytes = 512 * config.KiB
	s.addTier("s", 1, false, toFile).maxBytes = ample
	s.run(t, func(t *testing.T) {
		p := s.primaries[0]
		require.NoError(t, s.secondaries[0].setPaused(true))
		for p.destination().OneCopy == 0 {
			time.Sleep(time.Second)
			s.send(s.batch(p, 3, 8<<10)...)
		}
		counted := p.destination().OneCopy
		p.crash(powerCut(memfs.KeepNone), 0)
		time.Sleep(time.Second)
		assert.GreaterOrEqual(t, p.destination().OneCopy, counted)

		_, err := p.serving().Resend(s.ctx, "")
		require.NoError(t, err)
		time.Sleep(5 * time.Second)
		assert.GreaterOrEqual(t, p.destination().OneCopy, counted)
		assert.Zero(t, s.reportedGone(p), "the receiver has them")
	})
}

func TestDelayedMessagesBehindAWebhooksCursorAreBilledOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, pair(toWebhook))
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		s := w.secondaries[0]
		w.setImpairment(route{s.ip, webhookIP}, refused)
		batch := w.batch(p, 401, 8)
		w.model.update(batch[1:], func(m *message) { m.Delay = "1h" })
		w.send(batch...)
		time.Sleep(5 * time.Second)
		d := s.destination()
		require.EqualValues(t, 400, d.Delayed)
		assert.Less(t, int64(d.StoredBytes), s.mustStatus().Storage.Bytes)
	})
}
