//go:build linux

package e2e

import (
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/porttest"
	"github.com/relay/relay/internal/testkit/redistest"
)

// claims returns how many of dedupe's claims a Redis holds.
func claims(redis *redistest.Server) int {
	return len(redis.Do("keys", "relay:"+strings.Repeat("?", 16)).([]any))
}

func TestAClaimIsNotADelivery(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(p pair, redis *redistest.Server, path *redistest.Proxy) *series{
		"killed after its verdict": func(p pair, redis *redistest.Server, _ *redistest.Proxy) *series {
			p.secondary.pause()
			sales := send(p.primary, "sales", 20)
			await(p.primary.t, "the verdicts", func() bool {
				return claims(redis) == 21 && p.secondary.status().Dedupe.Pending == 0
			})
			p.secondary.kill()
			p.secondary.start().resume()
			return sales
		},
		"killed before its verdict": func(p pair, redis *redistest.Server, path *redistest.Proxy) *series {
			path.LoseReplies("nx", math.MaxInt)
			sales := send(p.primary, "sales", 20)
			await(p.primary.t, "the claims", func() bool { return claims(redis) == 21 })
			p.secondary.kill()
			path.LoseReplies("nx", 0)
			p.secondary.start()
			return sales
		},
		"with the replies to SET lost": func(p pair, _ *redistest.Server, path *redistest.Proxy) *series {
			path.LoseReplies("nx", 6)
			return send(p.primary, "sales", 20)
		},
		"with the replies to XADD lost": func(p pair, _ *redistest.Server, path *redistest.Proxy) *series {
			path.LoseReplies("evalsha", 2)
			return send(p.primary, "sales", 20)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t)
			path := redistest.StartProxy(t, redis)
			p := startPair(t, sink(stream{t, path.URL()}.url()), dedupeIn(path.URL()))
			// The first message makes relay load the stream sink's Lua script into Redis.
			first := send(p.primary, "first", 1)
			p.drain()

			sales := interrupt(p, redis, path)
			p.drain()
			requireOnce(t, stream{t, redis.URL()}, first, sales)
			assert.Zero(t, path.Pending(), "replies that were to be lost")
		})
	}
}

func TestRelayRecoversFromARedisThatForgets(t *testing.T) {
	t.Parallel()
	for name, forget := range map[string]func(*redistest.Server){
		"everything":  (*redistest.Server).RestartEmpty,
		"its scripts": func(redis *redistest.Server) { redis.Do("script", "flush") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := redistest.Start(t)
			app := stream{t, redis.URL()}
			p := startPair(t, sink(app.url()), dedupeIn(app.redis))
			sales := send(p.primary, "sales", 100)
			p.drain()

			forget(redis)
			sales.send(p.primary, 100)
			p.drain()
			requireOnce(t, app, sales)
		})
	}
}

// awaitRefusals waits until a Redis has answered with an error at least n more times.
func awaitRefusals(t *testing.T, redis *redistest.Server, n int) {
	refusals := func() string { return redis.Client.Info(t.Context(), "errorstats").Val() }
	for range n {
		before := refusals()
		await(t, "another refusal", func() bool { return refusals() != before })
	}
}

func TestRelayWaitsQuietlyForARedisThatRefuses(t *testing.T) {
	t.Parallel()
	host, port, _ := net.SplitHostPort(porttest.Reserve(t))
	type change func(*redistest.Server)
	do := func(args ...any) change { return func(redis *redistest.Server) { redis.Do(args...) } }
	for name, c := range map[string]struct {
		refuse, relent change
		cause          string
	}{
		"full":      {do("config", "set", "maxmemory", 1), do("config", "set", "maxmemory", 0), "OOM"},
		"read-only": {do("replicaof", host, port), do("replicaof", "no", "one"), "READONLY"},
		"down":      {(*redistest.Server).Kill, (*redistest.Server).Restart, "connection refused"},
	} {
		for _, job := range []string{"dedupe", "sink"} {
			t.Run(name+" as the "+job, func(t *testing.T) {
				t.Parallel()
				redis := redistest.Start(t)
				app := stream{t, redis.URL()}
				config := ""
				if job == "dedupe" {
					app = stream{t, redistest.Start(t).URL()}
					config = dedupeIn(redis.URL())
				}
				p := startPair(t, sink(app.url()), config)
				sales := send(p.primary, "sales", 100)
				p.drain()

				c.refuse(redis)
				earlier := len(p.secondary.log())
				sales.send(p.primary, 100)
				drain(p.primary) // the secondary must keep accepting messages while Redis refuses them
				p.secondary.awaitError(c.cause)
				// A Redis that is down cannot count its errors. A test in internal/node covers the retries for that
				// case.
				if name != "down" {
					awaitRefusals(t, redis, 6)
				}
				assert.LessOrEqual(t, strings.Count(p.secondary.log()[earlier:], "\n"), 4, "lines in the log")

				c.relent(redis)
				drain(p.secondary)
				requireOnce(t, app, sales)
			})
		}
	}
}

func TestDedupeAndTheStreamSurviveAFailover(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (url string, failOver func()){
		"under Sentinel": func(t *testing.T) (string, func()) {
			sentinel := redistest.StartSentinel(t)
			return sentinel.URL(), sentinel.FailOver
		},
		"on a Cluster": func(t *testing.T) (string, func()) {
			cluster := redistest.StartCluster(t)
			return cluster.URL(), func() { cluster.FailOver(streamKey) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, failOver := start(t)
			app := stream{t, url}
			p := startPair(t, sink(app.url()), dedupeIn(url))
			sales := send(p.primary, "sales", 100)
			stock := &series{topic: "stock"}
			p.drain()

			stop := load(p.primary, 5, 50*time.Millisecond, stock)
			failOver()
			stop()
			// The first 100 messages are repeats, which dedupe must drop.
			sales = send(p.primary, "sales", sales.sent+100)
			p.drain()
			requireOnce(t, app, sales, stock)
			assert.EqualValues(t, 100, p.secondary.status().Duplicates)
		})
	}
}

func TestEvictedClaimsAreReported(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, "--maxmemory", "3mb", "--maxmemory-policy", "volatile-lru")
	app := newInbox(t)
	s := secondary(t, sink(app.url()), dedupeIn(redis.URL()))
	sales := send(s, "sales", 10)
	drain(s)
	require.False(t, s.status().Dedupe.Shortened)

	for range 30 {
		sales.send(s, 500)
		drain(s)
	}
	await(t, "status to tell", func() bool {
		sales.send(s, 1) // keep sending, because a node asks Redis only when it has messages to check
		return s.status().Dedupe.Shortened
	})
	assert.Contains(t, strings.Join(s.status().Warnings, " "), "cut short")
	assert.Positive(t, s.metric("relay_dedupe_evicted_total"))
	assert.EqualValues(t, 1, s.metric("relay_dedupe_window_shortened"))
	drain(s)
	requireOnce(t, app, sales)
}
