package lease_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/inbox"
)

const sourceLane = 1

func allLost(n int) []envelope.State { return slices.Repeat([]envelope.State{envelope.Lost}, n) }

func TestAWebhookDropsCopiesInEveryStateAndThenTakesThemAgainInOrder(t *testing.T) {
	holdKey := func(s *driver.Spec) { s.HoldKey = true }
	withWebhook(t, holdKey, func(r *rig, app *application) {
		app.responds(func(e *envelope.Envelope, _ int) (sink.Reply, time.Duration) {
			switch e.ID {
			case "retrying":
				return failure(sink.Failed, 500), 0
			case "dead":
				return failure(sink.Refused, 400), 0
			case "calling":
				return taken, time.Hour
			}
			return taken, 0
		})
		rows := func() []envelope.Envelope {
			return []envelope.Envelope{
				job("retrying", "a"), job("dead", "b"), job("calling", "c"),
				job("behind retrying", "a"), job("behind dead", "b"), job("behind calling", "c"),
			}
		}
		r.Receive(sourceLane, rows()...)
		// These messages succeed, so a failure counts as the fault of its own message, and not of the webhook.
		for range 20 {
			r.Accept(job("", ""))
			r.After(time.Second)
		}
		require.EqualValues(r.T, 2+1, r.After(0).Retrying, "one retries, and two are parked behind their keys")

		r.Drop(sourceLane)
		app.called()
		app.responds(nil)
		r.After(2 * time.Hour)
		assert.Empty(r.T, app.called())
		r.expectCounts(0, 20, 0)
		assert.Equal(r.T, allLost(6), r.States(sourceLane))

		r.Receive(sourceLane+1, rows()...)
		calls := app.called()
		require.Len(r.T, calls, 6)
		for _, id := range []string{"retrying/1", "dead/1", "calling/1"} {
			assert.Less(r.T, slices.Index(calls, id), slices.Index(calls, "behind "+id))
		}
	})
}

func TestAnAckForADroppedLeaseSettlesNothing(t *testing.T) {
	for _, restart := range []bool{false, true} {
		withInbox(t, nil, func(r *rig) {
			r.Receive(sourceLane, job("leased", "a"), job("next", "a"))
			leased := r.fetch("leased/1")
			if restart {
				r.Starting = func() { r.Engine.HoldBack(sourceLane) }
				r.Restart()
			}
			r.Drop(sourceLane)
			late := inbox.Answer{Verb: inbox.Ack, Leases: []inbox.Lease{leased[0].Lease}}
			_, err := r.Engine.Answer(r.T.Context(), jobs, late)
			require.NoError(r.T, err)
			r.After(time.Hour)
			r.fetch()
			r.expectCounts(0, 0, 0)
			assert.Equal(r.T, allLost(2), r.States(sourceLane))
		})
	}
}

func TestAHeldInboxGivesNothing(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Receive(sourceLane, job("m", ""))
		var release func()
		r.Starting = func() { release = r.Engine.HoldBack(sourceLane) }
		r.Restart()
		r.fetch()
		release()
		r.fetch("m/1")
	})
}
