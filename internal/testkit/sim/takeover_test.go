package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

// A takeover is one test case in which a member of a dedupe group is away, while its standby takes over the claim of a
// delayed message.
type takeover struct {
	sink string
	// leave takes the member away. It runs one second after the message was sent, which is nine seconds before the
	// message is due.
	leave func(w *world, member *host)
	// comeBack brings the member back, five minutes after it left. It may be nil, since a crashed member starts again
	// by itself.
	comeBack func(w *world, member *host)
}

const absence = 4 * time.Minute

// moveToAlarms edits a config so that the first file sink's topics go to a second file sink instead.
func moveToAlarms(c *config.Config) {
	moved := c.Destinations[0]
	moved.Name = toAlarms
	moved.Sink = "file://" + alarmsFile
	moved.File = alarmsFile
	c.Destinations[0].Topics = []string{"other"}
	c.Destinations = append(c.Destinations, moved)
}

func isolate(w *world, member *host, to impairment) {
	w.setImpairment(route{member.ip, redisIP}, to)
	w.setImpairment(route{w.primaries[0].ip, member.ip}, to)
}

var takeovers = map[string]takeover{
	"ripe at the start": {
		sink:  toFile,
		leave: func(_ *world, member *host) { member.crash(killed(), absence) },
	},
	"requeued before the crash": {
		sink: toFile,
		leave: func(w *world, member *host) {
			require.NoError(w.t, member.setPaused(true))
			time.Sleep(15 * time.Second)
			member.crash(killed(), absence)
		},
		comeBack: func(w *world, member *host) { require.NoError(w.t, member.setPaused(false)) },
	},
	"failing at a webhook": {
		sink: toWebhook,
		leave: func(w *world, member *host) {
			w.setImpairment(route{member.ip, webhookIP}, blackhole)
			time.Sleep(15 * time.Second)
			member.restart(absence)
			time.Sleep(time.Minute)
			w.setImpairment(route{member.ip, webhookIP}, unimpaired)
		},
	},
	"moved at the start": {
		sink: toFile,
		leave: func(_ *world, member *host) {
			member.edit(moveToAlarms)
			member.crash(killed(), absence)
		},
	},
	"requeued behind a message that has no verdict": {
		sink: toFile,
		leave: func(w *world, member *host) {
			w.setImpairment(route{member.ip, redisIP}, blackhole)
			w.send(w.compose(w.primaries[0], "orders", 10, ""))
			time.Sleep(time.Second)
			isolate(w, member, blackhole)
		},
		comeBack: func(w *world, member *host) { isolate(w, member, unimpaired) },
	},
	"moved by a reload while it is cut off": {
		sink: toFile,
		leave: func(w *world, member *host) {
			require.NoError(w.t, member.setPaused(true))
			isolate(w, member, blackhole)
		},
		comeBack: func(w *world, member *host) {
			require.NoError(w.t, member.reload(moveToAlarms))
			require.NoError(w.t, member.setPaused(false))
			time.Sleep(time.Minute)
			isolate(w, member, unimpaired)
		},
	},
}

func TestAMemberThatReturnsDoesNotDeliverWhatWasTakenOver(t *testing.T) {
	t.Parallel()
	for name, c := range takeovers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pair(c.sink)
			p.secondaries = 2
			p.redisDedupe = true
			w := newWorld(t, 1, p)
			primary := w.primaries[0]
			member := w.secondaries[0]
			primary.edit(func(c *config.Config) { c.Destinations[0].ResendAfter = 5 * time.Second })
			w.run(t, func(t *testing.T) {
				m := w.compose(primary, "orders", 10, "")
				m.Delay = "10s"
				deliveries := func() (n int) {
					for _, a := range append(w.arrivals(c.sink), member.lines(alarmsFile)...) {
						if a.ID == m.ID {
							n++
						}
					}
					return n
				}
				w.send(m)
				time.Sleep(time.Second)
				require.EqualValues(t, 1, member.mustStatus().Destinations[0].Delayed)

				c.leave(w, member)
				time.Sleep(absence - 90*time.Second)
				require.Equal(t, 1, deliveries(), "the standby has taken it over")
				time.Sleep(150 * time.Second)
				if c.comeBack != nil {
					c.comeBack(w, member)
				}
				w.drain(10 * time.Second)
				assert.Equal(t, 1, deliveries())
			})
		})
	}
}

func TestADeadLetterOfARemovedSinkDoesNotCountAsDeliveredInItsGroup(t *testing.T) {
	t.Parallel()
	p := pair(toWebhook)
	p.secondaries = 2
	p.redisDedupe = true
	w := newWorld(t, 1, p)
	primary := w.primaries[0]
	member := w.secondaries[0]
	primary.edit(func(c *config.Config) { c.Destinations[0].ResendAfter = 5 * time.Second })
	w.run(t, func(t *testing.T) {
		w.send(w.compose(primary, "orders", 10, poison))
		time.Sleep(time.Second)
		require.EqualValues(t, 1, member.mustStatus().Dead)
		require.NoError(t, member.reload(func(c *config.Config) { c.Destinations[0].Name = "renamed" }))
		w.send(w.compose(primary, "orders", 10, ""))
		time.Sleep(5 * time.Second)

		w.webhook.cure()
		member.crash(killed(), absence)
		time.Sleep(absence - time.Minute)
		assert.Len(t, w.arrivals(toWebhook), 2, "the standby has taken the dead letter over")
	})
}

func TestAWipedMemberThatRestartsKeepsTheOrderOfAResend(t *testing.T) {
	t.Parallel()
	p := pair(toFile)
	p.redisDedupe = true
	w := newWorld(t, 1, p)
	primary := w.primaries[0]
	member := w.secondaries[0]
	w.run(t, func(t *testing.T) {
		require.NoError(t, member.setPaused(true))
		w.send(w.batch(primary, 3, 10)...)
		time.Sleep(time.Second)

		// Wipe the member while it cannot reach Redis. Its new data directory stores the resent messages and a newer
		// message, and it restarts before it can claim any of them.
		w.setImpairment(route{member.ip, redisIP}, refused)
		member.crash(restoredFrom(memfs.New()), 0)
		w.send(w.batch(primary, 1, 10)...)
		time.Sleep(10 * time.Second)
		require.EqualValues(t, 4, member.destination().Pending)
		w.setImpairment(w.link(), refused)
		member.crash(powerCut(memfs.KeepNone), 0)
		w.setImpairment(route{member.ip, redisIP}, unimpaired)
		time.Sleep(5 * time.Second)

		w.setImpairment(w.link(), unimpaired)
		assert.Equal(t, 4, w.finish(0).ordered)
	})
}

// In this test, two members of a dedupe group get a third member's messages in opposite orders, and each takes one
// claim over. So each has a copy that waits on the other member, ahead of the claim on which that other member waits.
func TestMembersThatTakeOverInOppositeOrdersDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	p := pair(toFile)
	p.primaries = 3
	p.secondaries = 3
	p.redisDedupe = true
	w := newWorld(t, 1, p)
	// Give all primaries the same origin, and make each send to its own secondary.
	for i, h := range w.primaries {
		h.origin = "p"
		h.edit(editing(toLink, func(d *config.Destination) { d.Peers = d.Peers[i : i+1] }))
	}
	w.run(t, func(t *testing.T) {
		sendTo := func(member int, m *message) {
			m.primary = w.primaries[member]
			w.send(m)
			time.Sleep(500 * time.Millisecond)
		}
		batch := w.batch(w.primaries[0], 2, 10)
		require.NoError(t, w.secondaries[0].setPaused(true))
		sendTo(0, batch[0])
		sendTo(0, batch[1])

		// Dedupe checks a parked copy again every two seconds. These sends are half a second apart, so that each
		// member's second copy is the first copy of its message to be checked once the claims are free.
		sendTo(1, batch[0])
		sendTo(2, batch[1])
		sendTo(1, batch[1])
		sendTo(2, batch[0])
		time.Sleep(750 * time.Millisecond)
		w.secondaries[0].crash(killed(), forever)
		w.redis.expireSignsOfLife()

		time.Sleep(10 * time.Second)
		assert.Len(t, w.arrivals(toFile), 2)
		for _, h := range w.secondaries[1:] {
			assert.Zero(t, h.destination().Pending)
			assert.EqualValues(t, 1, h.destination().Delivered, "each has taken one claim over")
		}
	})
}
