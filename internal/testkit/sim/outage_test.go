package sim

import (
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

// destination returns the status of a node's first destination, once every goroutine is idle.
func (h *host) destination() api.Destination {
	synctest.Wait()
	return h.mustStatus().Destinations[0]
}

func TestAThreeDayOutageBacksOffAndSendsNoPayload(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, pair(toFile))
	w.tidyEvery.Store(int64(10 * time.Minute))
	p := w.primaries[0]
	s := w.secondaries[0]
	p.edit(func(c *config.Config) {
		c.Destinations[0].Retry.Jitter = 0
		c.Destinations[0].Health.Interval = time.Minute
	})
	w.run(t, func(t *testing.T) {
		batches := 0
		probes := 0
		w.middlebox.set(func(reply http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				batches++
			} else {
				probes++
			}
			reply.WriteHeader(http.StatusBadGateway)
		})
		w.setImpairment(w.link(), intercepted)
		s.restart(3 * day)
		began := time.Now()
		w.send(w.batch(p, 5, 100)...)
		time.Sleep(100 * time.Millisecond)

		var delays []time.Duration
		for last := began; time.Since(began) < 3*day; time.Sleep(time.Until(last)) {
			d := p.destination()
			require.Equal(t, "waiting", d.State)
			delays = append(delays, d.NextAttemptAt.Sub(last).Truncate(100*time.Millisecond))
			last = *d.NextAttemptAt
		}
		const second = time.Second
		assert.Equal(
			t,
			[]time.Duration{second, 2 * second, 4 * second, 8 * second, 16 * second, 30 * second},
			slices.Compact(delays),
		)
		w.middlebox.set(nil)
		assert.Equal(t, 1, batches, "only the send that finds the outage")
		assert.Greater(t, probes, 3*24*50)

		w.setImpairment(w.link(), unimpaired)
		w.finish(0)
	})
}

func TestDeliveryResumesWithinTwoSecondsOfTheReturn(t *testing.T) {
	t.Parallel()
	for _, outage := range []impairment{refused, blackhole} {
		for _, length := range []time.Duration{15 * time.Second, time.Minute, 10*time.Minute + 300*time.Millisecond} {
			w := newWorld(t, 1, pair(toFile))
			w.run(t, func(t *testing.T) {
				w.send(w.batch(w.primaries[0], 1, 100)...)
				w.drain(0)
				w.setImpairment(w.link(), outage)
				w.send(w.batch(w.primaries[0], 5, 100)...)
				time.Sleep(length)
				require.Len(t, w.arrivals(toFile), 1)
				w.setImpairment(w.link(), unimpaired)
				time.Sleep(2 * time.Second)
				assert.Len(t, w.arrivals(toFile), 6, "%s for %s", outage, length)
			})
		}
	}
}

func TestALostAcknowledgementAndAnOutagePastTheTTLRepeatNothing(t *testing.T) {
	t.Parallel()
	for _, redisDedupe := range []bool{false, true} {
		plan := pair(toFile, toStream)
		plan.ttl = time.Minute
		plan.redisDedupe = redisDedupe
		w := newWorld(t, 1, plan)
		w.run(t, func(t *testing.T) {
			p := w.primaries[0]
			w.setImpairment(w.link(), lostReplies)
			w.send(w.batch(p, 5, 100)...)
			time.Sleep(time.Second)
			require.Len(t, w.arrivals(toFile), 5)
			require.EqualValues(t, 5, p.destination().Pending)

			w.setImpairment(w.link(), refused)
			// Send more messages, so that the next batch differs from the one already sent.
			w.send(w.batch(p, 5, 100)...)
			for _, h := range w.everyHost() {
				h.crash(powerCut(memfs.KeepNone), time.Second)
			}
			time.Sleep(3 * plan.ttl)
			w.setImpairment(w.link(), unimpaired)
			assert.Equal(t, 20, w.finish(0).once)
		})
	}
}

func TestAWebhookDownForADayMakesNoDeadLetterAndParksNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, pair(toWebhook))
	w.tidyEvery.Store(int64(10 * time.Minute))
	p := w.primaries[0]
	s := w.secondaries[0]
	s.edit(func(c *config.Config) {
		c.Destinations[0].Health.Interval = time.Minute
		c.Destinations[0].Retry.Max = 5 * time.Minute // fewer retries make the test quicker
	})
	w.run(t, func(t *testing.T) {
		toApp := route{s.ip, webhookIP}
		w.setImpairment(toApp, refused)
		w.send(w.batch(p, 200, 20)...)
		w.await(time.Second, latency, p.sentAll)
		p.restart(day)
		for hour := range 24 {
			if hour == 20 {
				w.setImpairment(toApp, unimpaired)
				w.webhook.setOutage(http.StatusServiceUnavailable)
			}
			time.Sleep(time.Hour)
			d := s.destination()
			require.Equal(
				t,
				[3]uint64{200, 0, 0},
				[3]uint64{d.Pending, d.Retrying, d.Dead},
				"pending, retrying and dead",
			)
			require.NotEmpty(t, d.Cause)
		}
		assert.Zero(t, bytesIn(s.peek(), "parked"))
		w.finish(0)
	})
}

func TestAClockThatGoesBackDoesNotLengthenARetryAfter(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, pair(toFile))
	w.runAt(t, day, func(*testing.T) {
		w.middlebox.set(func(reply http.ResponseWriter, r *http.Request) {
			reply.Header().Set("Retry-After", "40")
			answering(http.StatusTooManyRequests, "")(reply, r)
		})
		w.setImpairment(w.link(), intercepted)
		w.send(w.batch(w.primaries[0], 1, 100)...)
		time.Sleep(time.Second)
	})
	w.run(t, func(t *testing.T) {
		time.Sleep(30 * time.Second)
		assert.Empty(t, w.arrivals(toFile))
		time.Sleep(30 * time.Second)
		assert.Len(t, w.arrivals(toFile), 1)
	})
}

func TestManyPrimariesFacing429SpreadOutAndObeyRetryAfter(t *testing.T) {
	t.Parallel()
	const retryAfter = 40 * time.Second // longer than the setting retry.max
	plan := pair(toFile)
	plan.primaries = 10
	w := newWorld(t, 1, plan)
	w.run(t, func(t *testing.T) {
		sends := map[string][]time.Time{}
		w.middlebox.set(func(reply http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				sends[r.RemoteAddr] = append(sends[r.RemoteAddr], time.Now())
				reply.Header().Set("Retry-After", "40")
			}
			answering(http.StatusTooManyRequests, "")(reply, r)
		})
		for _, p := range w.primaries {
			w.setImpairment(route{p.ip, w.secondaries[0].ip}, intercepted)
			w.send(w.batch(p, 3, 100)...)
		}
		time.Sleep(3 * retryAfter)
		w.middlebox.set(answering(http.StatusTooManyRequests, ""))

		perSecond := map[int64]int{}
		require.Len(t, sends, plan.primaries)
		for _, times := range sends {
			require.Len(t, times, 3)
			assert.GreaterOrEqual(t, min(times[1].Sub(times[0]), times[2].Sub(times[1])), retryAfter)
			perSecond[times[1].Unix()]++
		}
		assert.GreaterOrEqual(t, len(perSecond), 3, "the seconds in which they came back")

		for _, p := range w.primaries {
			w.setImpairment(route{p.ip, w.secondaries[0].ip}, unimpaired)
		}
		w.finish(0)
	})
}

func TestAWebhookWithNothingLeftToSendIsNotStuck(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, pair(toWebhook))
	w.run(t, func(t *testing.T) {
		receiver := w.secondaries[0]
		w.webhook.setOutage(http.StatusServiceUnavailable)
		m := w.compose(w.primaries[0], "orders", 10, "")
		m.ExpiresIn = "20s"
		w.send(m)
		time.Sleep(10 * time.Second)
		require.True(t, receiver.mustStatus().Destinations[0].Stuck)

		time.Sleep(2 * time.Minute)
		idle := receiver.mustStatus().Destinations[0]
		require.Zero(t, idle.Pending)
		assert.Equal(t, "ready", idle.State)
		assert.False(t, idle.Stuck, idle.Cause)
		assert.Contains(t, idle.LastError, "503")
	})
}
