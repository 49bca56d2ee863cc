package lease_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink"
)

// takes returns a behaviour for the fake application, with which every webhook call succeeds after the given time.
func takes(d time.Duration) func(*envelope.Envelope, int) (sink.Reply, time.Duration) {
	return func(*envelope.Envelope, int) (sink.Reply, time.Duration) { return taken, d }
}

func TestCallsKeepToTheConcurrencyAndToKeyOrder(t *testing.T) {
	withWebhook(t, func(s *driver.Spec) { s.Concurrency = 2 }, func(r *rig, app *application) {
		app.responds(takes(100 * time.Millisecond))
		r.Accept(job("a1", "a"), job("a2", "a"), job("b", ""), job("c", ""))
		assert.ElementsMatch(t, []string{"a1/1", "b/1"}, app.called())
		r.After(100 * time.Millisecond)
		assert.ElementsMatch(t, []string{"a2/1", "c/1"}, app.called())
		r.After(100 * time.Millisecond)
		r.expectCounts(0, 4, 0)
	})
}

func TestAFailedCallIsRetriedAheadOfItsKey(t *testing.T) {
	withWebhook(t, nil, func(r *rig, app *application) {
		app.responds(func(e *envelope.Envelope, attempt int) (sink.Reply, time.Duration) {
			switch {
			case e.ID == "a1" && attempt < 3:
				return failure(sink.Failed, 500), 0
			case e.ID == "a2":
				return failure(sink.Refused, 400), 0
			}
			return taken, 0
		})
		r.Accept(job("a1", "a"), job("a2", "a"), job("a3", "a"))
		r.After(time.Minute)
		assert.Equal(t, []string{"a1/1", "a1/2", "a1/3", "a2/1", "a3/1"}, app.called())
		r.expectCounts(0, 2, 1)
	})
}

func TestRetryAfterPausesEveryCall(t *testing.T) {
	withWebhook(t, nil, func(r *rig, app *application) {
		busy := failure(sink.Down, 429)
		busy.RetryAfter = 30 * time.Second
		app.responds(func(*envelope.Envelope, int) (sink.Reply, time.Duration) { return busy, 0 })
		r.Accept(job("a", ""))
		app.responds(nil)
		r.Accept(job("b", ""))
		r.After(29 * time.Second)
		assert.Equal(t, []string{"a/1"}, app.called())
		r.After(10 * time.Second)
		r.expectCounts(0, 2, 0)
	})
}

func TestCallsKeepToARate(t *testing.T) {
	withWebhook(t, func(s *driver.Spec) { s.Rate = 1 }, func(r *rig, app *application) {
		r.AcceptEach(10, 0)
		r.After(4500 * time.Millisecond)
		assert.Len(t, app.called(), 5)
	})
}

func TestCallsShareABandwidth(t *testing.T) {
	withWebhook(t, func(s *driver.Spec) { s.Bandwidth = 10_000 }, func(r *rig, app *application) {
		app.responds(takes(8 * time.Second))
		r.AcceptEach(3, 30_000)
		assert.Equal(t, []string{"m0/1"}, app.called())
		r.After(4 * time.Second)
		assert.Len(t, app.called(), 1, "the next starts once the first must have been sent")
	})
}

func TestAReloadOrADiscardRepeatsNoCall(t *testing.T) {
	withWebhook(t, nil, func(r *rig, app *application) {
		app.responds(takes(5 * time.Second))
		r.Accept(job("a1", "a"), job("a2", "a"), job("b", ""))
		r.reload(func(s *driver.Spec) { s.Concurrency = 8 })
		r.discard("a1")
		assert.ElementsMatch(t, []string{"a1/1", "b/1"}, app.called())
		r.After(time.Minute)
		assert.Equal(t, []string{"a2/1"}, app.called())
		r.expectCounts(0, 2, 0)
	})
}

// A reload does not stop a destination whose settings stay the same. The race detector fails this test if the reload
// writes anything that the destination's workers read.
func TestAReloadThatChangesNothingRunsBesideCommits(t *testing.T) {
	withWebhook(t, nil, func(r *rig, _ *application) {
		expired := envelope.Envelope{Topic: "orders", Time: time.Now().Add(-time.Hour), ExpiresIn: time.Second}
		for i := range 200 {
			// Do not wait for the engine, which is about to commit the message as a dead letter.
			expired.ID = fmt.Sprint(i)
			batch := r.Intake.Begin()
			batch.Add([]envelope.Envelope{expired})
			require.NoError(t, batch.Commit())
			require.NoError(t, r.Configure(r.spec))
		}
		r.expectCounts(0, 0, 200)
	})
}

func TestAStopWaitsForCalls(t *testing.T) {
	withWebhook(t, nil, func(r *rig, app *application) {
		app.responds(takes(5 * time.Second))
		r.Accept(job("a", ""))
		r.Restart()
		r.expectCounts(0, 1, 0)
		assert.Equal(t, []string{"a/1"}, app.called())
	})
}

func TestACallThatAStopCancelsIsNoAttempt(t *testing.T) {
	withWebhook(t, nil, func(r *rig, app *application) {
		app.responds(takes(time.Hour))
		r.Accept(job("a", ""))
		ctx, cancel := context.WithTimeout(r.T.Context(), time.Second)
		defer cancel()
		require.NoError(t, r.Engine.Stop(ctx))
		app.responds(nil)
		r.Restart()
		assert.Equal(t, []string{"a/1", "a/1"}, app.called())
	})
}

// The node may stop before the webhook's task has noticed an operator's discard. Go's scheduler decides whether that
// happens, so the test tries many times.
func TestAStopRightAfterADiscardDoesNotParkTheMessage(t *testing.T) {
	withWebhook(t, nil, func(r *rig, app *application) {
		app.responds(func(*envelope.Envelope, int) (sink.Reply, time.Duration) {
			return failure(sink.Refused, 400), 100 * time.Millisecond
		})
		for i := range 50 {
			id := fmt.Sprint("m", i)
			r.Accept(job(id, ""))
			require.Equal(t, []string{id + "/1"}, app.called())
			r.discard(id)
			r.Restart()
			r.expectCounts(0, 0, 0)
		}
	})
}
