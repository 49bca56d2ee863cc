//go:build linux

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/proxytest"
	"github.com/relay/relay/internal/testkit/redistest"
)

// takeoverAfter is how long a node may be silent before its claims are taken over.
const takeoverAfter = time.Minute

// A site is two secondaries that feed one stream, and a primary that has sent both the same batch
// because the first one's acknowledgement was lost.
type site struct {
	app            stream
	first, standby *daemon
	sales          *series
}

// contest returns a site whose first secondary has claimed the batch and, being paused, not delivered it.
func contest(t *testing.T, c carrier) site {
	redis := redistest.Start(t)
	s := site{app: stream{t, redis.URL()}}
	config := []string{sink(s.app.url()), "dedupe: {group: hq, redis: '" + redis.URL() + "'}"}
	s.first = secondary(t, config...)
	s.standby = secondary(t, config...)
	s.first.pause()

	link := proxytest.Start(t, s.first.addr, proxytest.Options{})
	detour := proxytest.Start(t, s.standby.addr, proxytest.Options{})
	link.Set(proxytest.Lossy)
	detour.Set(proxytest.Cut)
	p := primary(t, fmt.Sprintf("destinations: [{to: [%q, %q], %s}]", link.URL(), detour.URL(), c))
	s.sales = send(p, "sales", 100)
	await(t, "the first secondary's claims", func() bool { return claims(redis) == 100 })

	detour.Set(proxytest.Healthy)
	drain(p)
	await(t, "the standby to park its copies", func() bool { return s.standby.destination().Retrying == 100 })
	assert.Contains(t, s.standby.destination().Cause, "Another node")
	requireOnce(t, s.app)
	return s
}

func TestAStandbyDropsWhatTheFirstSecondaryDelivers(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, c carrier) {
		s := contest(t, c)
		s.first.resume()
		drain(s.first, s.standby)
		requireOnce(t, s.app, s.sales)
		assert.EqualValues(t, 100, s.standby.status().Duplicates)
	})
}

func TestAStandbyDropsWhatTheFirstSecondaryDeliversAfterARestart(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, c carrier) {
		s := contest(t, c)
		for _, d := range []*daemon{s.first, s.standby} {
			d.kill()
			d.start()
		}
		s.first.resume()
		drain(s.first, s.standby)
		requireOnce(t, s.app, s.sales)
	})
}

// The next two take a real minute. They start it before t.Parallel, so that it passes during other tests.

func TestAStandbyDeliversWhatADeadSecondaryClaimed(t *testing.T) {
	s := contest(t, byStream)
	s.first.kill()
	t.Parallel()
	drain(s.standby)
	requireOnce(t, s.app, s.sales)
}

func TestAStandbyWaitsForASecondaryThatIsStalledButAlive(t *testing.T) {
	s := contest(t, byStream)
	overdue := time.Now().Add(takeoverAfter + 4*time.Second)
	t.Parallel()
	time.Sleep(time.Until(overdue))
	require.EqualValues(t, 100, s.standby.destination().Retrying)

	s.first.resume()
	drain(s.first, s.standby)
	requireOnce(t, s.app, s.sales)
}
