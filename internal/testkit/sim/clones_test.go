package sim

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

func TestClonesBehindABalancerCauseNoEndlessResends(t *testing.T) {
	t.Parallel()
	const balancerIP = "127.0.9.1"
	const messages = 20
	plan := pair(toFile)
	plan.secondaries = 2
	plan.connect = func(h *host, c *config.Config) error {
		if h.role == config.Secondary {
			return c.AddDestination(toFile, "file://"+sinkFile)
		}
		if err := c.AddDestination(toLink, "", "http://"+balancerIP); err != nil {
			return err
		}
		c.Destinations[0].Carrier = config.CarrierPost
		return nil
	}
	w := newWorld(t, 1, plan)
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		original := w.secondaries[0]
		require.NoError(t, original.setPaused(true)) // pause the secondary, so that its messages stay unsettled
		image := original.peek()
		w.secondaries[1].crash(ending{"becomes a clone", false, func(*memfs.FS) *memfs.FS { return image }}, 0)
		time.Sleep(time.Second)
		defer w.startBalancer(balancerIP, w.secondaries)()

		for _, m := range w.batch(p, messages, 100) {
			w.send(m)
			time.Sleep(2 * time.Second)
		}
		time.Sleep(5 * time.Minute)
		var stored uint64
		for _, h := range w.secondaries {
			stored += h.destination().Pending
		}
		assert.GreaterOrEqual(t, stored, uint64(messages))
		assert.LessOrEqual(t, stored, uint64(2*messages), "the balancer may pick one clone many times in a row")
		status, err := p.status()
		require.NoError(t, err)
		assert.Contains(t, strings.Join(status.Warnings, "\n"), "clones")

		for _, h := range w.secondaries {
			require.NoError(t, h.setPaused(false))
		}
		time.Sleep(20 * time.Minute)
		assert.EqualValues(t, messages, p.destination().Delivered)
	})
}
