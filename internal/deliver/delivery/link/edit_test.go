package link_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/testkit/enginetest"
)

// A drain is a sink that takes every batch.
type drain struct{}

func (drain) Traits() sink.Traits         { return sink.Traits{Kind: "drain"} }
func (drain) Check(context.Context) error { return nil }
func (drain) Close() error                { return nil }

func (drain) Send(context.Context, *envelope.Batch) (envelope.Ack, error) {
	return envelope.Ack{Taken: true}, nil
}

func TestALinkBecomesASinkOnlyOnceItHasDrained(t *testing.T) {
	for name, down := range map[string]bool{"pending": true, "forwarded": false} {
		t.Run(name, func(t *testing.T) {
			withLink(t, nil, func(r *rig) {
				asSink := enginetest.Spec("hq", drain{})
				r.far.change(func() { r.far.down = down })
				r.AcceptEach(1, 10)
				r.After(time.Second)
				assert.ErrorContains(t, r.Configure(asSink), "cannot become a sink yet", "at a reload")
				r.Stop()
				require.ErrorIs(t, r.StartWith(asSink), delivery.ErrBacklog, "at a start")
				r.Restart()

				r.far.change(func() {
					r.far.down = false
					r.far.state = envelope.Delivered
				})
				require.EqualValues(t, 1, r.After(5*time.Minute).Delivered)
				require.NoError(t, r.Configure(asSink))
				r.AcceptEach(1, 10)
				assert.EqualValues(t, 2, r.After(time.Second).Delivered)
				assert.Equal(t, r.Sent[:1], r.far.look().ids)
			})
		})
	}
}

func TestWhatAReceiverNoLongerHasIsSentAgain(t *testing.T) {
	withLink(t, nil, func(r *rig) {
		r.AcceptEach(2, 10)
		r.After(time.Hour)
		r.far.listener.Pushed("hq", envelope.Receipt{
			Lane:  r.far.look().lane,
			Spans: []envelope.Span{{End: 1, State: envelope.NotHeld}},
		})
		assert.EqualValues(t, 2, r.After(time.Minute).Forwarded)
		assert.Equal(t, []string{"m0", "m1", "m0"}, r.far.look().ids)
	})
}

func TestACutStreamHasTheLinkAskSoon(t *testing.T) {
	withLink(t, nil, func(r *rig) {
		r.AcceptEach(1, 10)
		r.After(time.Hour)
		r.far.change(func() { r.far.state = envelope.Delivered })
		r.far.listener.Cut()
		assert.EqualValues(t, 1, r.After(5*time.Second).Delivered)
	})
}
