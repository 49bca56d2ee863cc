package sim

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/testkit/memfs"
)

func TestARestoredPrimaryDoesNotTrustAMarkFromItsLostFuture(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, pair(toFile))
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		w.send(w.batch(p, 3, 100)...)
		w.drain(time.Second)
		backup := p.peek()
		w.send(w.batch(p, 3, 100)...)
		w.drain(0)

		w.setImpairment(w.link(), refused)
		p.crash(restoredFrom(backup), 0)
		// Send messages at the positions that the secondary's mark already covers, and past them.
		w.send(w.batch(p, 5, 100)...)
		w.setImpairment(w.link(), unimpaired)
		assert.Equal(t, tally{11, 11, 11, 11}, w.finish(0))
	})
}

func TestAStandbyDeliversWhatADeadSecondaryHadClaimed(t *testing.T) {
	t.Parallel()
	plan := pair(toWebhook)
	plan.secondaries = 2
	plan.redisDedupe = true
	w := newWorld(t, 1, plan)
	w.run(t, func(t *testing.T) {
		first := w.secondaries[0]
		standby := w.secondaries[1]
		w.setImpairment(route{first.ip, webhookIP}, refused)
		w.setImpairment(w.link(), lostReplies)
		w.send(w.batch(w.primaries[0], 5, 100)...)

		time.Sleep(3 * time.Minute)
		require.EqualValues(t, 5, standby.destination().Retrying, "copies that wait on a live node's claims")
		require.Empty(t, w.arrivals(toWebhook))
		first.crash(powerCut(memfs.KeepNone), forever)
		time.Sleep(time.Minute + 5*time.Second)
		assert.Len(t, w.arrivals(toWebhook), 5)
		w.check()
	})
}

func TestDiscardingOneMessageOfAnUnacknowledgedBatchRepeatsNoOther(t *testing.T) {
	t.Parallel()
	plan := pair(toFile)
	plan.ttl = time.Second
	w := newWorld(t, 1, plan)
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		w.setImpairment(w.link(), lostReplies)
		w.send(w.batch(p, 5, 100)...)
		time.Sleep(time.Minute)
		require.NoError(t, p.operate(func(ctx context.Context, n *node.Node) error {
			result, err := n.Discard(ctx, api.Selection{Filter: api.Filter{ID: "m3"}})
			assert.Equal(t, 1, result.Count)
			return err
		}))
		w.setImpairment(w.link(), unimpaired)
		assert.Equal(t, 5, w.finish(0).once)
	})
}

func TestAReadErrorWhileVerifyingAMarkKeepsTheBatchInDoubt(t *testing.T) {
	t.Parallel()
	plan := pair(toFile)
	plan.ttl = time.Second
	w := newWorld(t, 1, plan)
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		batch := w.batch(p, 4, 100)
		require.NoError(t, p.setPaused(true))
		batch[1].ExpiresIn = "1ms"
		batch[2].ExpiresIn = "10s" // one message expires before the send, and this one could expire after it
		w.send(batch[:2]...)
		w.send(batch[2:]...)
		time.Sleep(time.Second)
		w.setImpairment(w.link(), lostReplies)
		require.NoError(t, p.setPaused(false))
		time.Sleep(time.Minute)
		require.Len(t, w.arrivals(toFile), 3)

		p.atCall(1, func(op memfs.Op) bool { return op == memfs.OpRead }, func(memfs.Call) error { return memfs.ErrIO })
		w.setImpairment(w.link(), unimpaired)
		time.Sleep(time.Minute)
		assert.Equal(t, 4, w.finish(0).once)
	})
}

func TestAPowerCutAtTheMomentOfAnAnswerLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, pair(toFile))
	w.run(t, func(*testing.T) {
		p := w.primaries[0]
		s := w.secondaries[0]
		for _, count := range []int{1, 5} { // a single message and a batch go to different HTTP endpoints
			w.setImpairment(w.link(), refused)
			w.send(w.batch(p, count, 100)...)
			p.crash(powerCut(memfs.KeepNone), 0)
			w.setImpairment(w.link(), unimpaired)
			w.drain(0)
		}

		w.send(w.batch(p, 5, 100)...)
		w.await(time.Second, latency/2, p.sentAll)
		s.crash(powerCut(memfs.KeepNone), 0)
		w.finish(0)
	})
}

func TestAStopDoesNotWaitForAReloadThatWaitsForAFrozenRedis(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, pair(toStream))
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		s := w.secondaries[0]
		w.send(w.batch(p, 1, 100)...)
		w.drain(0)
		w.setImpairment(route{s.ip, redisIP}, blackhole)
		w.send(w.batch(p, 1, 100)...)
		time.Sleep(100 * time.Millisecond)
		edit := func(c *config.Config) { c.Destinations[0].Timeout = time.Minute }
		// Ignore the error: stopping the node may make the reload fail.
		go func() { _ = s.reload(edit) }()
		synctest.Wait()

		stopping := s.serving()
		s.restart(0)
		time.Sleep(3 * time.Second)
		require.NotNil(t, s.serving())
		require.NotSame(t, stopping, s.serving())
		w.setImpairment(route{s.ip, redisIP}, unimpaired)
		w.finish(0)
	})
}

func TestSomeoneElses200IsNoAcknowledgement(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, pair(toFile))
	w.run(t, func(*testing.T) {
		for _, body := range []string{"", "{}", "<html>Sign in</html>"} {
			w.middlebox.set(answering(http.StatusOK, body))
			w.setImpairment(w.link(), intercepted)
			w.send(w.batch(w.primaries[0], 2, 100)...)
			time.Sleep(time.Minute)
			assert.Contains(w.t, w.primaries[0].destination().LastError, "captive portal")
		}
		w.setImpairment(w.link(), unimpaired)
		w.finish(0)
	})
}

func TestAPowerCutRepeatsNoMessageBehindTheLaterOnesOfItsKey(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, pair(toWebhook))
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		batch := w.batch(p, 1, 100)
		batch = append(batch, w.compose(p, batch[0].Topic, 100, stubborn))
		batch[0].Key = "k"
		batch[1].Key = "k"
		w.send(batch...)
		time.Sleep(500 * time.Millisecond)
		require.EqualValues(t, 1, w.secondaries[0].destination().Retrying)
		w.secondaries[0].crash(powerCut(memfs.KeepNone), 0)
		w.webhook.cure()
		w.finish(0)
		arrivals := w.arrivals(toWebhook)
		assert.Equal(t, batch[1].ID, arrivals[len(arrivals)-1].ID)
	})
}
