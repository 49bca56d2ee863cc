//go:build linux

package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/proxytest"
	"github.com/relay/relay/internal/testkit/redistest"
)

// takeoverAfter is how long a node may be silent before another node of its group takes over its dedupe claims.
const takeoverAfter = time.Minute

// signsOfLife returns the Redis keys by which a daemon shows its group that it is alive, with the time until each key
// expires. The daemon renews these keys. If they expire, another node takes over the daemon's dedupe claims.
func (d *daemon) signsOfLife(client goredis.UniversalClient) map[string]time.Duration {
	t := d.t
	// The value of each of the daemon's keys is the id of its data directory. The journal contains that id too.
	journal := readFile(t, newestSegment(d))
	var mu sync.Mutex
	signs := map[string]time.Duration{}
	collect := func(ctx context.Context, server *goredis.Client) error {
		keys, err := server.Keys(ctx, "relay:*:alive").Result()
		mu.Lock()
		defer mu.Unlock()
		for _, key := range keys {
			if id := server.Get(ctx, key).Val(); id != "" && strings.Contains(journal, id) {
				signs[key] = server.PTTL(ctx, key).Val()
			}
		}
		return err
	}
	if cluster, ok := client.(*goredis.ClusterClient); ok {
		require.NoError(t, cluster.ForEachMaster(t.Context(), collect))
	} else {
		require.NoError(t, collect(t.Context(), client.(*goredis.Client)))
	}
	return signs
}

// skipSilence deletes the Redis keys that show that a killed daemon is alive. The test then need not wait up to a
// minute for the keys to expire.
func (d *daemon) skipSilence(client goredis.UniversalClient) {
	t := d.t
	for key, left := range d.signsOfLife(client) {
		require.Positive(t, left, "%s never expires", key)
		require.LessOrEqual(t, left, takeoverAfter)
		require.NoError(t, client.Del(t.Context(), key).Err())
	}
}

// A site, in these tests, is two secondaries that feed one Redis stream, and a primary. The primary has sent the same
// batch to both secondaries, because the first secondary's acknowledgement was lost.
type site struct {
	redis          *redistest.Server
	app            stream
	first, standby *daemon
	sales          *series
}

// contest sets up two secondaries that both have the same batch. The first secondary has claimed the batch in dedupe,
// but is paused and has not delivered it.
func contest(t *testing.T, c carrier) site {
	redis := redistest.Start(t)
	s := site{redis: redis, app: stream{t, redis.URL()}}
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

func TestAStandbyDeliversWhatADeadSecondaryClaimed(t *testing.T) {
	t.Parallel()
	s := contest(t, byStream)
	s.first.kill()
	s.first.skipSilence(s.redis.Client)
	drain(s.standby)
	requireOnce(t, s.app, s.sales)
}

func TestAStandbyWaitsForASecondaryThatIsStalledButAlive(t *testing.T) {
	t.Parallel()
	s := contest(t, byStream)
	signs := s.first.signsOfLife(s.redis.Client)
	require.NotEmpty(t, signs)
	for key := range signs {
		deadline := s.redis.Do("pexpiretime", key).(int64)
		await(t, "the first secondary to renew its sign of life", func() bool {
			return s.redis.Do("pexpiretime", key).(int64) > deadline
		})
	}
	require.EqualValues(t, 100, s.standby.destination().Retrying)

	s.first.resume()
	drain(s.first, s.standby)
	requireOnce(t, s.app, s.sales)
}
