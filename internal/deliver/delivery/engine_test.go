package delivery_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/testkit/enginetest"
)

// A list is a fake sink that remembers the ids of the messages that it has taken.
type list struct {
	mu   sync.Mutex
	ids  []string
	down bool
}

func (*list) Traits() sink.Traits         { return sink.Traits{BatchCount: 100, BatchBytes: 1 << 20} }
func (*list) Check(context.Context) error { return nil }
func (*list) Close() error                { return nil }

func (l *list) Send(_ context.Context, b *envelope.Batch) (envelope.Ack, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		return envelope.Ack{}, errors.New("the list is down")
	}
	for _, r := range b.Records {
		l.ids = append(l.ids, r.ID)
	}
	return envelope.Ack{Taken: true}, nil
}

func (l *list) setDown(down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = down
}

// after lets some time pass, and returns the ids of all the messages that the fake sink has taken by then.
func (l *list) after(r *enginetest.Rig, d time.Duration) []string {
	r.After(d)
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.ids)
}

// withList runs a test on an engine whose only destination, "out", is a fake sink that remembers the ids of its
// messages.
func withList(t *testing.T, test func(*enginetest.Rig, *list)) {
	out := &list{}
	options := enginetest.Options{Specs: []*driver.Spec{enginetest.Spec("out", out)}}
	enginetest.Run(t, options, func(r *enginetest.Rig) { test(r, out) })
}

func TestAPauseSurvivesAKill(t *testing.T) {
	withList(t, func(r *enginetest.Rig, out *list) {
		require.NoError(r.T, r.Engine.SetPaused(r.T.Context(), "out", true))
		r.AcceptEach(2, 10)
		r.Kill()
		r.Start()
		assert.Empty(r.T, out.after(r, time.Minute))

		require.NoError(r.T, r.Engine.SetPaused(r.T.Context(), "", false))
		assert.Equal(r.T, r.Sent, out.after(r, time.Second))
	})
}

func TestWithRetryOffAFailedSendWaitsForTheSwitch(t *testing.T) {
	withList(t, func(r *enginetest.Rig, out *list) {
		require.NoError(r.T, r.Engine.SetRetry(r.T.Context(), false))
		out.setDown(true)
		r.AcceptEach(1, 10)
		out.setDown(false)
		assert.Empty(r.T, out.after(r, 10*time.Minute))

		require.NoError(r.T, r.Engine.SetRetryAt(r.T.Context(), "out", true))
		assert.Equal(r.T, r.Sent, out.after(r, 2*time.Second))
	})
}

func TestRetryNowEndsABackoff(t *testing.T) {
	withList(t, func(r *enginetest.Rig, out *list) {
		out.setDown(true)
		r.AcceptEach(1, 10)
		r.After(40 * time.Second)
		out.setDown(false)
		require.NoError(r.T, r.Engine.RetryNow(r.T.Context()))
		assert.Equal(r.T, r.Sent, out.after(r, 100*time.Millisecond))
	})
}

func TestADestinationWithABacklogCannotBeRemoved(t *testing.T) {
	withList(t, func(r *enginetest.Rig, out *list) {
		out.setDown(true)
		r.AcceptEach(3, 10)
		other := enginetest.Spec("other", &list{})
		err := r.Configure(other)
		require.ErrorIs(r.T, err, delivery.ErrBacklog)
		assert.ErrorContains(r.T, err, `"out" has 3 messages undelivered`)

		result, err := r.Engine.Discard(r.T.Context(), api.Selection{All: true})
		require.NoError(r.T, err)
		assert.Equal(r.T, 3, result.Count)
		require.NoError(r.T, r.Configure(other))
		assert.Equal(r.T, "other", r.After(0).Name)
	})
}

func TestADeadLetterIsDeliveredOnceItIsReplayed(t *testing.T) {
	withList(t, func(r *enginetest.Rig, out *list) {
		out.setDown(true)
		r.AcceptEach(2, 10)
		_, err := r.Engine.AddDead(r.T.Context(), api.Selection{Filter: api.Filter{ID: "m0"}})
		require.NoError(r.T, err)
		out.setDown(false)
		assert.Equal(r.T, []string{"m1"}, out.after(r, time.Minute))

		_, err = r.Engine.ReplayDead(r.T.Context(), api.Selection{All: true})
		require.NoError(r.T, err)
		assert.Equal(r.T, []string{"m1", "m0"}, out.after(r, time.Second))
	})
}

func TestADelayedMessageIsRequeuedWhenItsTimeComes(t *testing.T) {
	withList(t, func(r *enginetest.Rig, out *list) {
		r.Accept(envelope.Envelope{ID: "late", Delay: time.Minute}, envelope.Envelope{ID: "now"})
		r.Restart()
		assert.Equal(r.T, []string{"now"}, out.after(r, 59*time.Second))
		assert.Equal(r.T, []string{"now", "late"}, out.after(r, 2*time.Second))
	})
}

func TestCommandsNameWhatIsWrongWithTheirDestination(t *testing.T) {
	withList(t, func(r *enginetest.Rig, _ *list) {
		assert.ErrorContains(r.T, r.Engine.SetPaused(r.T.Context(), "typo", true), `"typo"`)
		_, err := r.Engine.Resend(r.T.Context(), "out")
		assert.ErrorContains(r.T, err, "a sink has `relay replay`")
	})
}
