package node_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/redistest"
)

// member is the config template for a node of a dedupe group. All the nodes have the same name, so dedupe treats their
// messages with equal ids as the same message.
const member = webhook + "\nname: shop\ndedupe: {redis: %q}"

// silenceAll deletes the Redis keys that show that the group's nodes are alive. The effect is the same as if every node
// had been silent for a minute.
func silenceAll(t *testing.T, redis *redistest.Server) {
	keys, ok := redis.Do("keys", "relay:*:alive").([]any)
	require.True(t, ok)
	redis.Do(slices.Concat([]any{"del"}, keys)...)
}

func (r *relay) awaitContested() {
	r.t.Helper()
	r.awaitFirst("a copy that waits on a claim", func(d api.Destination) bool { return d.Retrying == 1 })
}

// awaitRecheck waits until dedupe has checked the node's only message again. That message is waiting for another node's
// claim.
func (r *relay) awaitRecheck() api.Message {
	r.t.Helper()
	var m api.Message
	checked := time.Now().Add(2 * time.Second)
	eventually(r.t, r.t.Name, func() bool {
		found := r.search(api.Filter{})
		if len(found) != 1 {
			return false
		}
		m = found[0]
		return m.Reason != "claim" || m.NextAttemptAt.After(checked)
	})
	return m
}

func TestACopyWaitsUntilTheNodeThatTookItsClaimOverHasDelivered(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	join := func(more string) *relay { return start(t, member, "file://$DIR/inbox", more, redis.URL()) }
	first := join(gated)
	successor := join(gated)
	third := join("")
	first.send(line("m"))
	first.awaitState("waiting")
	first.stop()
	successor.send(line("m"))
	successor.awaitContested()
	successor.awaitRecheck() // after this, the successor has published a watermark beyond its own copy of the message

	silenceAll(t, redis)
	successor.awaitFirst("the takeover", func(d api.Destination) bool { return d.Retrying == 0 })
	third.send(line("m"))
	third.await("a verdict", func(s api.Status) bool { return s.Duplicates+s.Destinations[0].Retrying == 1 })
	require.Zero(t, third.status().Duplicates, "nobody has delivered it")

	successor.touch("open")
	third.await("a duplicate", func(s api.Status) bool { return s.Duplicates == 1 })
	assert.Equal(t, []string{"m"}, successor.ids("inbox"))
	assert.Empty(t, third.ids("inbox"))
}

func TestACopyWaitsWhileADelayedMessageIsRetriedElsewhere(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a := newApp(t, always(500))
	first := start(t, member, a.URL, "", redis.URL())
	standby := start(t, member, a.URL, "", redis.URL())
	first.send(line("m", "delay", "300ms"))
	eventually(t, t.Name, func() bool { return a.called() > 5 })
	standby.send(line("m", "delay", "300ms"))
	standby.await("a verdict", func(s api.Status) bool { return s.Duplicates+s.Destinations[0].Retrying == 1 })
	require.Equal(t, "claim", standby.awaitRecheck().Reason, "nobody has delivered it")

	a.set(always(200))
	standby.await("a duplicate", func(s api.Status) bool { return s.Duplicates == 1 })
	assert.Equal(t, []string{"m"}, a.got())
}

func TestParkedMessagesHoldBackOnlyTheirOwnCopies(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a := newApp(t, failing("bad", 500))
	first := start(t, member, a.URL, "", redis.URL())
	standby := start(t, member, a.URL, "", redis.URL())
	_, lines := series("m", 20)
	lines = append([]string{line("later", "delay", "1h"), line("bad")}, lines...)
	first.send(lines...)
	first.awaitCounts(2, 20, 0)
	standby.send(lines...)
	standby.await("all but two copies to go", func(s api.Status) bool {
		return s.Duplicates == 20 && s.Destinations[0].Retrying == 2
	})

	first.restart()
	a.set(always(200))
	standby.await("one more to go", func(s api.Status) bool {
		return s.Duplicates == 21 && s.Destinations[0].Retrying == 1
	})
	redis.Kill()
	standby.awaitCause("dedupe cannot say")
}

func TestAnIdleStreamWithAConditionSendsAgainWhatRedisLost(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	r := start(t, webhook, redis.URL()+"?stream=inbox", gated)
	r.touch("open")
	r.send(line("m"))
	r.awaitCounts(0, 1, 0)
	// Wait several health intervals, so that the sink is idle when Redis loses its data.
	time.Sleep(100 * time.Millisecond)
	redis.Do("flushall")
	eventually(t, t.Name, func() bool { return redis.Do("xlen", "inbox") == int64(1) })
}
