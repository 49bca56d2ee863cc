//go:build linux

package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/porttest"
	"github.com/relay/relay/internal/testkit/proxytest"
	"github.com/relay/relay/internal/testkit/redistest"
)

func TestALostAcknowledgementAndAnOutageLongerThanTheWindowRepeatNothing(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, c carrier) {
		redis := redistest.Start(t)
		app := newInbox(t)
		p := startPairOn(t, c, sink(app.url()), "dedupe: {ttl: 1s, redis: '"+redis.URL()+"'}")

		p.link.Set(proxytest.Lossy)
		sales := send(p.primary, "sales", 100)
		p.secondary.awaitAccepted(100)
		drain(p.secondary)
		p.link.Set(proxytest.Cut)
		await(t, "the claims to expire", func() bool { return claims(redis) == 0 })
		require.EqualValues(t, 100, p.primary.destination().Pending)

		p.secondary.kill()
		p.secondary.start()
		sales.send(p.primary, 100)
		p.link.Set(proxytest.Healthy)
		p.drain()
		requireOnce(t, app, sales)
	})
}

func TestALinkThatGoesSilentIsGivenUp(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, c carrier) {
		app := newInbox(t)
		s := secondary(t, sink(app.url()))
		link := proxytest.Start(t, s.addr, proxytest.Options{})
		p := primary(t, to(link.URL(), c, "timeout: 2s"))
		sales := send(p, "sales", 10)
		drain(p, s)

		// Move the secondary to a new address. The connections to the old address stay open, but carry nothing.
		link.Set(proxytest.Silent)
		s.stop()
		s.addr = porttest.Reserve(t)
		s.env["RELAY_LISTEN"] = s.addr
		link.Move(s.start().addr)
		link.Set(proxytest.Healthy)

		sales.send(p, 10)
		await(t, "delivery to resume", func() bool {
			d := p.destination()
			require.LessOrEqual(t, d.Failures, 2, "it takes at most two timeouts")
			return d.Pending == 0
		})
		drain(s)
		requireOnce(t, app, sales)
	})
}

func TestAChainOfThreeSurvivesKillsAtEveryHop(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, c carrier) {
		app := newInbox(t)
		last := secondary(t, sink(app.url()))
		middle := secondary(t, to(last.url(), c))
		first := primary(t, "name: store-12", to(middle.url(), c))

		sales := &series{topic: "sales"}
		stop := load(first, 10, 10*time.Millisecond, sales)
		for _, d := range []*daemon{first, middle, last, middle, first, last} {
			last.awaitAccepted(int(last.status().Accepted) + 1)
			d.kill()
			d.start()
		}
		stop()
		drain(first, middle, last)
		requireOnce(t, app, sales)
		assert.Equal(t, first.status().Accepted, first.settle().Delivered)
		assert.Contains(t, readFile(t, app.path), `"origin":"store-12"`)
	})
}
