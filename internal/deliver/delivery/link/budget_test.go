package link_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/testkit/enginetest"
)

func TestABudgetLetsTheNextMessageGoOnceTheTooLargeOneHasEnded(t *testing.T) {
	budget := func(s *driver.Spec) {
		s.Budget = ordered.Budget{Bytes: 1 << 20}
		s.KeepLatest = true
	}
	ends := map[string]func(*rig){
		"expired":    func(*rig) { time.Sleep(time.Hour) },
		"superseded": func(r *rig) { r.Accept(envelope.Envelope{ID: "newer", Key: "k"}) },
		"discarded": func(r *rig) {
			_, err := r.Engine.Discard(r.T.Context(), api.Selection{Filter: api.Filter{ID: "large"}})
			require.NoError(r.T, err)
		},
	}
	for name, end := range ends {
		for when, restarts := range map[string]bool{"at once": false, "after a restart": true} {
			t.Run(name+" "+when, func(t *testing.T) {
				withLink(t, budget, func(r *rig) {
					r.AcceptEach(1, 600<<10)
					r.After(time.Minute)
					large := enginetest.Noise(1, 600<<10)
					r.Accept(envelope.Envelope{ID: "large", Key: "k", ExpiresIn: time.Hour, Data: large})
					r.Accept(envelope.Envelope{ID: "next"})
					if restarts {
						r.Restart()
					}
					require.Contains(t, r.After(time.Minute).Cause, "the next message takes")

					end(r)
					assert.Zero(t, r.After(time.Minute).Pending)
					assert.Contains(t, r.far.look().ids, "next")
					assert.NotContains(t, r.far.look().ids, "large")
				})
			})
		}
	}
}

func TestAMessageThatIsLargerThanTheWholeBudgetIsADeadLetter(t *testing.T) {
	withLink(t, func(s *driver.Spec) { s.Budget = ordered.Budget{Bytes: 100 << 10} }, func(r *rig) {
		r.AcceptEach(1, 300<<10)
		r.AcceptEach(1, 10)
		assert.EqualValues(t, 1, r.After(time.Minute).Dead)
		assert.Equal(t, r.Sent[1:], r.far.look().ids)
	})
}
