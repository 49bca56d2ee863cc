package sim

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/testkit/memfs"
)

// TestSimulationOfReplies checks that a webhook stores exactly one reply for each message. The seeds mix keys, delays,
// retries, dead letters, little storage, config reloads, and crashes or disk errors at any filesystem call.
func TestSimulationOfReplies(t *testing.T) {
	t.Parallel()
	runSeeds(t, func(t *testing.T, seed uint64) (checked tally) {
		r := newRand(seed)
		w := newWorld(t, seed, plan{
			primaries: 1, sinksOnPrimary: true, ttl: forever, maxBytes: pick(r, 0, 256*config.KiB),
			topics: map[string][]string{toWebhook: {"*"}, toLocal: {"replies"}},
		})
		w.varyHardware()
		h := w.primaries[0]
		webhook := func(change func(*config.Destination)) func(*config.Config) {
			return func(c *config.Config) { change(&c.Destinations[1]) }
		}
		h.edit(webhook(func(d *config.Destination) {
			d.ReplyTopic = "replies"
			d.OnDead = config.Continue
			d.Retry.MaxAttempts = 3
		}))
		w.run(t, func(*testing.T) {
			var sent []*message
			for range 5 {
				n := 1 + r.IntN(60)
				switch r.IntN(5) {
				case 0:
					h.atCall(n, anyCall, h.crashing(pick(r, killed(), powerCut(memfs.KeepNone), keepingSome(n)), 0))
				case 1:
					h.atCall(n, changesDisk, func(memfs.Call) error { return memfs.ErrIO })
				case 2:
					_ = h.reload(
						webhook(func(d *config.Destination) { d.Concurrency = n }),
					) // if the reload fails, the edit applies at the node's next start
				case 3:
					h.restart(0)
				}
				var batch []*message
				for range 1 + r.IntN(12) {
					m := w.compose(h, "orders", r.IntN(2000), pick(r, "", "", "", "", poison, stubborn, slow))
					m.Key = pick(r, "", "", "a", "b")
					m.Delay = pick(r, "", "", "", "700ms")
					batch = append(batch, m)
				}
				w.send(batch...)
				sent = append(sent, batch...)
				time.Sleep(pick(r, 0, 5*time.Millisecond, time.Second, 4*time.Second))
			}
			h.disarm()
			w.await(time.Hour, 5*time.Second, func() error {
				s, err := h.status()
				if err == nil && s.Destinations[0].Pending+s.Destinations[1].Pending > 0 {
					err = fmt.Errorf("it has not drained: %+v", s.Destinations)
				}
				return err
			})
			w.sleepFree(time.Second)

			statuses := map[string][]string{}
			lines, err := h.peek().ReadFile(sinkFile)
			require.NoError(t, err)
			for line := range bytes.Lines(lines) {
				meta := gjson.GetBytes(line, "meta")
				statuses[meta.Get("in-reply-to").Str] = append(
					statuses[meta.Get("in-reply-to").Str],
					meta.Get("status").Str,
				)
			}
			for _, m := range sent {
				assert.Equal(
					t,
					[]string{fmt.Sprint(max(failure(m.ID), 200))},
					statuses[m.ID],
					"the replies to %s",
					m.ID,
				)
			}
			assert.Len(t, statuses, len(sent))
			w.await(time.Minute, time.Second, func() error { return h.leftoverNotes(notekey.Reply) })
			checked = tally{pairs: len(sent), arrived: len(sent), once: len(sent)}
		})
		return checked
	})
}
