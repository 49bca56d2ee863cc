package node_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/proxytest"
)

// These tests check how soon and how often a node acts. Only virtual time can show that on a busy machine.

func TestDeliveryResumesWithinTwoSecondsOfTheSecondarysReturn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := reserve(t)
		shop := start(t, "destinations: [{to: %q}]", hq.url())
		ids, lines := series("m", 100)
		shop.send(lines...)
		waiting := shop.awaitFirst("the backoff to grow well past two seconds", func(d api.Destination) bool {
			return d.NextAttemptAt != nil && time.Until(*d.NextAttemptAt) > 5*time.Second
		})
		assert.Equal(t, "waiting", waiting.State)
		assert.Contains(t, waiting.Cause, "connection refused")
		assert.Equal(t, 1, waiting.Failures, "no attempt is spent while the check fails")

		hq.startOn(inbox, "")
		returned := time.Now()
		hq.await("a message", func(s api.Status) bool { return s.Accepted > 0 })
		assert.Less(t, time.Since(returned), 2*time.Second)
		shop.settle()
		assert.Equal(t, ids, hq.ids("inbox"))
	})
}

func TestWireTrafficStaysWithinATenthOfTheBandwidth(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		const bandwidth = 64 << 10
		path := start(t, inbox, "").behindProxy()
		start(t, link, path.URL(), carrier+", bandwidth: 64KiB").sendNoise(1000)

		passing := func(bytes int64) (int64, time.Time) {
			eventually(t, t.Name, func() bool { return path.Carried() >= bytes })
			return path.Carried(), time.Now()
		}
		before, began := passing(bandwidth / 2)
		after, ended := passing(before + 5*bandwidth)
		assert.InEpsilon(t, bandwidth, float64(after-before)/ended.Sub(began).Seconds(), 0.1)
	})
}

func TestALinkThatRetryOffHoldsNeitherSendsNorProbes(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		path := start(t, inbox, "").behindProxy()
		path.Set(proxytest.Cut)
		shop := start(t, link, path.URL(), carrier+", retry: {enabled: false}")
		shop.send(line("before"))
		shop.awaitState("held")

		path.Set(proxytest.Healthy)
		shop.send(line("after"))
		time.Sleep(longEnough)
		assert.Zero(t, path.Carried())
		assert.EqualValues(t, 2, shop.status().Destinations[0].Pending)
	})
}

// lineCounter counts the lines of a log.
type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(line []byte) (int, error) {
	c.Add(1)
	return len(line), nil
}

func TestANodeWaitsQuietlyForARedisThatIsDown(t *testing.T) {
	configs := map[string]string{
		"as the sink": quick + "destinations: [{sink: 'redis://%s?stream=inbox'}]",
		"as dedupe":   quick + "dedupe: {redis: 'redis://%s'}\ndestinations: [{sink: 'file://$DIR/inbox'}]",
	}
	eachInVirtualTime(t, configs, func(t *testing.T, config string) {
		var logged lineCounter
		r := reserve(t)
		r.log = &logged
		r.startOn(config, worldOf(t).reserve())
		earlier := logged.Load()
		r.send(line("m"))
		r.awaitFirst("the cause", func(d api.Destination) bool {
			return strings.Contains(d.LastError, "connection refused")
		})
		time.Sleep(longEnough)
		assert.LessOrEqual(t, logged.Load()-earlier, int64(4), "lines in the log")
	})
}
