package dedupe_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/redistest"
)

const (
	deliver   = dedupe.Deliver
	duplicate = dedupe.Duplicate
	conflict  = dedupe.Conflict
	contested = dedupe.Contested
)

// A node stands for one relay in a test. It lists the epochs of that relay's journal, and makes its claims in the last
// epoch.
type node []uint64

func (n node) mine(t dedupe.Token) bool { return slices.Contains(n, t.Epoch) }

func (n node) claim(id, data string, position uint64) dedupe.Claim {
	e := envelope.Envelope{Origin: "shop", Topic: "sales", ID: id, Data: []byte(data)}
	return dedupe.NewClaim("group", &e, n[len(n)-1], position)
}

// claims returns count claims to ids that are numbered from first on. Their records are at consecutive positions, from
// position on.
func (n node) claims(first, count int, position uint64) []dedupe.Claim {
	claims := make([]dedupe.Claim, count)
	for i := range claims {
		claims[i] = n.claim(fmt.Sprint(first+i), "x", position+uint64(i))
	}
	return claims
}

func (n node) verdicts(t testing.TB, s dedupe.Store, claims ...dedupe.Claim) []dedupe.Verdict {
	t.Helper()
	verdicts, err := s.Claim(t.Context(), claims, n.mine)
	require.NoError(t, err)
	require.Len(t, verdicts, len(claims))
	return verdicts
}

// expect makes the claims in the store, and checks that each gets the verdict want.
func (n node) expect(t testing.TB, s dedupe.Store, want dedupe.Verdict, claims ...dedupe.Claim) {
	t.Helper()
	for i, got := range n.verdicts(t, s, claims...) {
		require.Equal(t, want, got, "claim %d", i)
	}
}

// holders returns, for each claim's key, the Token of the record that holds the key in the store.
func holders(t testing.TB, s dedupe.Store, claims ...dedupe.Claim) []dedupe.Token {
	t.Helper()
	keys := make([]dedupe.Key, len(claims))
	for i, c := range claims {
		keys[i] = c.Key
	}
	tokens, err := s.Lookup(t.Context(), keys)
	require.NoError(t, err)
	return tokens
}

// A backend sets up one kind of store for a test. It returns start, which opens the store. A second call of start acts
// as a restart of the node after a power cut.
type backend func(t *testing.T, ttl time.Duration) (start func() dedupe.Store)

func TestEmbeddedConforms(t *testing.T) {
	t.Parallel()
	conform(t, func(t *testing.T, ttl time.Duration) func() dedupe.Store {
		disk := memfs.New()
		return func() dedupe.Store {
			disk = disk.Crash(memfs.KeepNone)
			return dedupe.NewEmbedded(openLog(t, disk), ttl, 1<<30)
		}
	})
}

func TestRedisConforms(t *testing.T) {
	t.Parallel()
	conform(t, onRedis(redistest.Start(t).URL()))
}

func TestClusterConforms(t *testing.T) {
	t.Parallel()
	oneSeed, _, _ := strings.Cut(redistest.StartCluster(t).URL(), ",")
	conform(t, onRedis(oneSeed))
}

func onRedis(url string) backend {
	return func(t *testing.T, ttl time.Duration) func() dedupe.Store {
		flush := func(ctx context.Context, server *redis.Client) error { return server.FlushAll(ctx).Err() }
		switch client := redistest.Open(t, url).(type) {
		case *redis.ClusterClient:
			require.NoError(t, client.ForEachMaster(t.Context(), flush))
		case *redis.Client:
			require.NoError(t, flush(t.Context(), client))
		}
		return func() dedupe.Store {
			return dedupe.NewRedis(
				redistest.Open(t, redistest.As(redistest.Dedupe, url)),
				ttl,
				dedupe.WithSilence(50*time.Millisecond),
			)
		}
	}
}

func conform(t *testing.T, backend backend) {
	a := node{1}
	run := func(name string, test func(*testing.T, dedupe.Store)) {
		t.Run(name, func(t *testing.T) { test(t, backend(t, time.Hour)()) })
	}
	run("a record claimed again gets the same verdict", func(t *testing.T, s dedupe.Store) {
		batch := []dedupe.Claim{a.claim("a", "x", 1), a.claim("a", "x", 2), a.claim("a", "y", 3), a.claim("b", "y", 4)}
		for range 2 {
			assert.Equal(t, []dedupe.Verdict{deliver, duplicate, conflict, deliver}, a.verdicts(t, s, batch...))
		}
		assert.Empty(t, a.verdicts(t, s))
		assert.Zero(t, s.Stats())
	})
	const spread, compact = "{\r\n  \"a\": 1\r\n}\n", `{"a":1}`
	typed := func(contentType, data string, position uint64) dedupe.Claim {
		e := envelope.Envelope{ID: "a", Key: "k", ContentType: contentType, Data: []byte(data)}
		return dedupe.NewClaim("group", &e, a[0], position)
	}
	run("a sink's own line is a duplicate", func(t *testing.T, s dedupe.Store) {
		a.expect(t, s, deliver, typed("application/json", spread, 1))
		a.expect(
			t,
			s,
			duplicate,
			typed("application/json", compact, 2),
			typed("application/json", " "+compact+"\n", 3),
			typed("application/json", spread, 4),
		)
		a.expect(t, s, conflict, typed("application/json", `{"a":2}`, 5), typed("text/plain", compact+"\n", 6))
	})
	run("a claim of the first release matches the same bytes", func(t *testing.T, s dedupe.Store) {
		// A claim of an earlier version, which hashed every payload as untyped ones are hashed now, still matches.
		a.expect(t, s, deliver, typed("", spread, 1))
		a.expect(t, s, deliver, typed("application/json", spread, 1))
		a.expect(t, s, duplicate, typed("application/json", spread, 2))
	})
	run("a later record does not excuse an earlier one", func(t *testing.T, s dedupe.Store) {
		a.expect(t, s, deliver, a.claim("a", "x", math.MaxUint64-1))
		a.expect(t, s, deliver, a.claim("a", "x", math.MaxUint64-2))
		a.expect(t, s, duplicate, a.claim("a", "x", math.MaxUint64))
	})
	run("a requeued record owns the claim that it made at its old position", func(t *testing.T, s dedupe.Store) {
		a.expect(t, s, deliver, a.claim("a", "x", 0), a.claim("b", "x", 5))
		requeued := func(id, data string, from uint64) dedupe.Claim {
			c := a.claim(id, data, 9)
			c.Home = from + 1
			return c
		}
		a.expect(t, s, deliver, requeued("a", "x", 0), requeued("b", "x", 5))
		a.expect(t, s, duplicate, requeued("b", "x", 4), requeued("b", "x", 6), a.claim("a", "x", 9))
		a.expect(t, s, conflict, requeued("b", "y", 5))
	})
	run("a look-up gives each key's holder, and claims nothing", func(t *testing.T, s dedupe.Store) {
		first := a.claim("a", "x", 1)
		free := a.claim("b", "x", 2)
		a.verdicts(t, s, first, a.claim("a", "y", 3))
		for range 2 {
			assert.Equal(t, []dedupe.Token{{}, first.Token, {}, first.Token}, holders(t, s, free, first, free, first))
		}
		assert.Empty(t, holders(t, s))
	})
	t.Run("a put replaces any holder, and survives a restart", func(t *testing.T) {
		start := backend(t, time.Hour)
		s := start()
		other := node{2}.claim("a", "y", 7)
		free := a.claim("b", "x", 2)
		a.expect(t, s, deliver, a.claim("a", "x", 1))
		require.NoError(t, s.Put(t.Context(), []dedupe.Claim{other, a.claim("b", "z", 3), free}))
		require.NoError(t, s.Put(t.Context(), nil))
		s = start()
		assert.Equal(t, []dedupe.Token{other.Token, free.Token}, holders(t, s, other, free))
		a.expect(t, s, conflict, a.claim("a", "x", 1))
		a.expect(t, s, duplicate, a.claim("b", "x", 4))
	})
	t.Run("a put expires", func(t *testing.T) {
		s := backend(t, 50*time.Millisecond)()
		c := a.claim("a", "x", 1)
		require.NoError(t, s.Put(t.Context(), []dedupe.Claim{c}))
		redistest.Await(t, "the put to expire", func() bool { return holders(t, s, c)[0] == dedupe.Token{} })
	})
	run("a large batch keeps its order", func(t *testing.T, s dedupe.Store) {
		verdicts := a.verdicts(t, s, append(a.claims(0, 1500, 0), a.claims(0, 1500, 1500)...)...)
		assert.Equal(
			t,
			append(make([]dedupe.Verdict, 1500), slices.Repeat([]dedupe.Verdict{duplicate}, 1500)...),
			verdicts,
		)
	})
	run("concurrent calls agree on one content", func(t *testing.T, s dedupe.Store) {
		var wg sync.WaitGroup
		var delivered atomic.Int32
		for i := range uint64(8) {
			wg.Go(func() {
				verdicts, err := s.Claim(t.Context(), []dedupe.Claim{a.claim("a", fmt.Sprint(i), i)}, a.mine)
				if assert.NoError(t, err) && verdicts[0] == deliver {
					delivered.Add(1)
				}
			})
		}
		wg.Wait()
		assert.EqualValues(t, 1, delivered.Load())
	})
	run("a dead node's claim is taken over by one copy", func(t *testing.T, s dedupe.Store) {
		b := node{2}
		a.expect(t, s, deliver, a.claim("a", "x", 1))
		b.expect(t, s, conflict, b.claim("a", "y", 6))
		var verdicts []dedupe.Verdict
		redistest.Await(t, "the takeover", func() bool {
			verdicts = b.verdicts(t, s, b.claim("a", "x", 7), b.claim("a", "x", 8))
			return verdicts[0] != contested
		})
		assert.Equal(t, []dedupe.Verdict{deliver, duplicate}, verdicts)
	})
	run("a cancelled call fails", func(t *testing.T, s dedupe.Store) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := s.Claim(ctx, a.claims(0, 1, 0), a.mine)
		assert.ErrorIs(t, err, context.Canceled)
	})
	t.Run("claims survive a restart", func(t *testing.T) {
		start := backend(t, time.Hour)
		a.expect(t, start(), deliver, a.claims(0, 100, 0)...)
		s := start()
		restarted := node{1, 3}
		restarted.expect(t, s, deliver, a.claims(0, 100, 0)...)
		restarted.expect(t, s, duplicate, restarted.claims(0, 100, 100)...)
		restarted.expect(t, s, conflict, restarted.claim("0", "y", 200))
	})
	t.Run("a claim expires, even with a TTL of zero", func(t *testing.T) {
		for _, ttl := range []time.Duration{0, 50 * time.Millisecond} {
			s := backend(t, ttl)()
			a.expect(t, s, deliver, a.claim("a", "x", 1))
			redistest.Await(
				t,
				"the claim to expire",
				func() bool { return a.verdicts(t, s, a.claim("a", "y", 2))[0] == deliver },
			)
		}
	})
}

func TestClaimCoversNameAndContent(t *testing.T) {
	base := envelope.Envelope{Origin: "o", Topic: "t", ID: "i", Data: []byte("x")}
	want := dedupe.NewClaim("g", &base, 1, 2)
	for name, c := range map[string]struct {
		change           func(*envelope.Envelope)
		key, fingerprint bool // true if the change must leave the claim's key, or its fingerprint, the same
	}{
		"id": {func(e *envelope.Envelope) { e.ID = "j" }, false, true},
		"borders": {func(e *envelope.Envelope) {
			e.Origin = "ot"
			e.Topic = ""
		}, false, true},
		"payload": {func(e *envelope.Envelope) { e.Data = nil }, true, false},
		"key":     {func(e *envelope.Envelope) { e.Key = "k" }, true, false},
		"method":  {func(e *envelope.Envelope) { e.Method = "PUT" }, true, false},
		"path":    {func(e *envelope.Envelope) { e.Path = "/p" }, true, false},
		"time":    {func(e *envelope.Envelope) { e.Time = time.Now() }, true, true},
		"trace": {func(e *envelope.Envelope) {
			e.Headers = []envelope.Header{{Name: "traceparent", Value: "v"}}
		}, true, true},
	} {
		e := base
		c.change(&e)
		got := dedupe.NewClaim("g", &e, 1, 2)
		assert.Equal(t, c.key, got.Key == want.Key, name)
		assert.Equal(t, c.fingerprint, got.Token == want.Token, name)
	}
	assert.NotEqual(t, want.Key, dedupe.NewClaim("h", &base, 1, 2).Key)
}

func TestNewClaimDoesNotAllocate(t *testing.T) {
	for _, name := range []string{"short", strings.Repeat("n", envelope.MaxName)} {
		e := envelope.Envelope{Origin: name, Topic: name, ID: name, Key: name}
		assert.Zero(t, testing.AllocsPerRun(100, func() { dedupe.NewClaim(name, &e, 1, 2) }))
	}
}
