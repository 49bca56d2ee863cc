package dedupe_test

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/testkit/redistest"
)

func TestMain(m *testing.M) {
	redisconn.SetLogger(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// newRedis returns a store whose Redis user may run only the commands that relay's manual says it needs.
func newRedis(t testing.TB, url string) *dedupe.Redis {
	return dedupe.NewRedis(redistest.Open(t, redistest.As(redistest.Dedupe, url)), time.Hour)
}

func (n node) publish(t *testing.T, s dedupe.Store, position uint64) {
	t.Helper()
	require.NoError(t, s.Publish(t.Context(), []dedupe.Progress{{Epoch: n[0], Position: position}}))
}

func (n node) key(suffix string) string { return fmt.Sprintf("relay:{%016x}:%s", n[0], suffix) }

// awaitHealthy waits until the store can make claims again, after its Redis server has restarted.
func awaitHealthy(t *testing.T, s dedupe.Store) {
	redistest.Await(t, "a store that works", func() bool {
		_, err := s.Claim(t.Context(), node{9}.claims(-100, 100, 0), node{9}.mine)
		return err == nil
	})
}

func TestCopyWaitsUntilTheClaimantHasDelivered(t *testing.T) {
	t.Parallel()
	// Use a position that Lua's floating-point numbers cannot tell from the next position.
	const position = 1<<63 + 1
	server := redistest.Start(t)
	s := newRedis(t, server.URL())
	a := node{1}
	b := node{2}
	a.expect(t, s, deliver, a.claim("a", "x", position))
	b.expect(t, s, contested, b.claim("a", "x", 1)) // before the first node has published any watermark
	a.publish(t, s, position)
	b.expect(t, s, contested, b.claim("a", "x", 1))
	a.publish(t, s, position+1)
	a.publish(t, s, 9)
	b.expect(t, s, duplicate, b.claim("a", "x", 1))

	assert.Greater(t, server.Client.TTL(t.Context(), a.key("position")).Val(), time.Hour)
	server.Do("del", a.key("alive"))
	b.expect(t, s, duplicate, b.claim("a", "x", 1))
	a.publish(t, s, 9)
	assert.InDelta(t, 60, server.Client.TTL(t.Context(), a.key("alive")).Val().Seconds(), 20)
}

func TestAnExceptionHoldsBackOnlyItsOwnCopy(t *testing.T) {
	t.Parallel()
	s := newRedis(t, redistest.Start(t).URL())
	a := node{1}
	b := node{2}
	a.expect(t, s, deliver, a.claim("parked", "x", 3))
	a.expect(t, s, deliver, a.claim("sent", "x", 4))
	require.NoError(t, s.Publish(t.Context(), []dedupe.Progress{{Epoch: 1, Position: 5, Except: []uint64{0, 3}}}))
	b.expect(t, s, duplicate, b.claim("sent", "x", 1))
	a.publish(t, s, 4) // an older position that arrives late must be ignored
	b.expect(t, s, contested, b.claim("parked", "x", 2))
	a.publish(t, s, 5)
	b.expect(t, s, duplicate, b.claim("parked", "x", 2))
}

func TestOnlyOneStandbyTakesOver(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := redistest.StartProxy(t, server)
	s := newRedis(t, server.URL())
	a := node{1}
	b := node{2}
	c := node{3}
	a.expect(t, s, deliver, a.claim("a", "x", 1))
	server.Do("del", a.key("alive"))

	won := make(chan []dedupe.Verdict, 1)
	proxy.Before("eval", func() {
		verdicts, _ := s.Claim(t.Context(), []dedupe.Claim{c.claim("a", "x", 1)}, c.mine)
		won <- verdicts
	})
	b.expect(t, newRedis(t, proxy.URL()), contested, b.claim("a", "x", 1))
	require.Zero(t, proxy.Pending())
	assert.Equal(t, []dedupe.Verdict{deliver}, <-won)
	a.expect(t, s, contested, a.claim("a", "x", 1))
}

func TestClaimThatExpiresBetweenSetAndGetIsTaken(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := redistest.StartProxy(t, server)
	s := newRedis(t, proxy.URL())
	a := node{1}
	a.expect(t, s, deliver, a.claim("a", "x", 1))
	proxy.Before("get", func() { server.Client.FlushAll(t.Context()) })
	a.expect(t, s, deliver, a.claim("a", "x", 2))
	a.expect(t, s, duplicate, a.claim("a", "x", 3))
}

func TestLostRepliesDropNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := redistest.StartProxy(t, server)
	s := newRedis(t, proxy.URL())
	a := node{1}
	b := node{2}

	proxy.LoseReplies("nx", 1) // go-redis sends the pipeline again by itself
	a.expect(t, s, deliver, a.claims(0, 10, 0)...)
	require.Zero(t, proxy.Pending())

	proxy.LoseReplies("nx", 4) // lose the reply to the whole pipeline twice, and then to a single claim twice
	_, err := s.Claim(t.Context(), a.claims(10, 10, 10), a.mine)
	require.Error(t, err)
	assert.EqualValues(t, 21, server.Do("dbsize"))
	a.expect(t, s, deliver, a.claims(10, 10, 10)...)

	server.Do("del", a.key("alive"))
	proxy.LoseReplies("eval", 1)
	b.expect(t, s, deliver, b.claims(0, 20, 0)...)
	require.Zero(t, proxy.Pending())
}

func TestRefusalIsAnErrorAndNoVerdict(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t)
	for want, c := range map[string]struct{ refuse, heal []any }{
		"OOM":      {[]any{"config", "set", "maxmemory", 1}, []any{"config", "set", "maxmemory", 0}},
		"READONLY": {[]any{"replicaof", "127.0.0.1", master.Addr[len("127.0.0.1:"):]}, []any{"replicaof", "no", "one"}},
		"NOPERM": {
			[]any{"acl", "setuser", redistest.Dedupe, "resetkeys", "~*:alive"},
			[]any{"acl", "setuser", redistest.Dedupe, "allkeys"},
		},
	} {
		server := redistest.Start(t)
		s := newRedis(t, server.URL())
		a := node{1}
		server.Do(c.refuse...)
		_, err := s.Claim(t.Context(), a.claims(0, 3, 0), a.mine)
		require.ErrorContains(t, err, want)
		require.Error(t, s.Publish(t.Context(), []dedupe.Progress{{Epoch: 1}}), want)
		server.Do(c.heal...)
		a.expect(t, s, deliver, a.claims(0, 3, 0)...)
	}
}

func TestFailureLateInAPipelineIsReported(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Do("lpush", node{2}.key("position"), "x")
	err := newRedis(t, server.URL()).Publish(t.Context(), []dedupe.Progress{{Epoch: 1}, {Epoch: 2}})
	assert.ErrorContains(t, err, "WRONGTYPE")
}

func TestRedisThatForgetsCausesOnlyRepeats(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newRedis(t, server.URL())
	a := node{1}
	a.expect(t, s, deliver, a.claim("a", "x", 1))
	a.publish(t, s, 2)
	server.RestartEmpty()
	a.publish(t, s, 2) // publishing must work although Redis has lost its cached scripts
	a.expect(t, s, deliver, a.claim("a", "x", 2))
	a.expect(t, s, duplicate, a.claim("a", "x", 3))
}

func TestEvictionsShortenTheWindow(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", "2mb", "--maxmemory-policy", "volatile-lru")
	s := newRedis(t, server.URL())
	a := node{1}
	next := 0
	redistest.Await(t, "evictions", func() bool {
		// Ignore errors, because Redis may refuse writes while it evicts keys.
		_, _ = s.Claim(t.Context(), a.claims(next, 500, 0), a.mine)
		next += 500
		return s.Stats().Shortened
	})
	assert.NotZero(t, s.Stats().Evicted)

	server.Do("config", "set", "maxmemory", 0)
	later := newRedis(t, server.URL())
	a.publish(t, later, 1)
	assert.Zero(t, later.Stats(), "evictions before a node's start are not its own")
}

func TestInfoAndConfigMayBeForbidden(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Do("acl", "setuser", redistest.Dedupe, "-info")
	s := newRedis(t, server.URL()+"/3")
	a := node{1}
	b := node{2}
	a.expect(t, s, deliver, a.claim("a", "x", 1))
	a.publish(t, s, 2)
	b.expect(t, s, duplicate, b.claim("a", "x", 1))
	assert.Zero(t, s.Stats())
}

func survivesFailover(t *testing.T, certs *redistest.TLS, url string, failOver func()) *dedupe.Redis {
	s := dedupe.NewRedis(certs.Open(t, redistest.As(redistest.Dedupe, url)), time.Hour)
	a := node{1}
	b := node{2}
	a.expect(t, s, deliver, a.claims(0, 100, 0)...)
	a.publish(t, s, 100)
	failOver()
	awaitHealthy(t, s)
	a.expect(t, s, duplicate, a.claims(0, 100, 100)...)
	b.expect(t, s, duplicate, b.claims(0, 100, 0)...)
	a.expect(t, s, deliver, a.claims(100, 100, 200)...)
	return s
}

func TestClaimsSurviveSentinelFailoverOverTLS(t *testing.T) {
	t.Parallel()
	certs := redistest.NewTLS(t)
	sentinel := certs.StartSentinel(t)
	survivesFailover(t, certs, sentinel.URL(), sentinel.FailOver)
	sentinel.RequireNoDenials()
}

func TestClaimsSurviveClusterFailoverAndMigrationOverTLS(t *testing.T) {
	t.Parallel()
	certs := redistest.NewTLS(t)
	a := node{1}
	b := node{2}
	cluster := certs.StartCluster(t)
	s := survivesFailover(t, certs, cluster.URL(), func() { cluster.FailOver(a.key("position")) })
	cluster.BeginMigration(a.key("position"))
	a.publish(t, s, 300)
	b.expect(t, s, duplicate, b.claims(100, 100, 100)...)
	cluster.RequireNoDenials()
}

func TestPipelinesShrinkToAServersLimit(t *testing.T) {
	t.Parallel()
	for _, refusal := range []string{"ERR too many commands in a pipeline", redistest.Drop} {
		url := redistest.StartLimited(t, redistest.Start(t), func(r redistest.Request) string {
			if r.Pipelined > 40 {
				return refusal
			}
			return ""
		})
		s := newRedis(t, url)
		a := node{1}
		b := node{2}
		a.expect(t, s, deliver, a.claims(0, 1500, 0)...)
		var progress []dedupe.Progress
		for epoch := range uint64(100) {
			progress = append(progress, dedupe.Progress{Epoch: 100 - epoch, Position: 1500})
		}
		require.NoError(t, newRedis(t, url).Publish(t.Context(), progress))
		b.expect(t, s, duplicate, b.claims(0, 1500, 0)...)

		var want []dedupe.Token
		claims := b.claims(0, 100, 0)
		for _, c := range claims {
			want = append(want, c.Token)
		}
		require.NoError(t, newRedis(t, url).Put(t.Context(), claims))
		assert.Equal(t, want, holders(t, newRedis(t, url), claims...))
	}
}
