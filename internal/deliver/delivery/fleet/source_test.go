package fleet_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/testkit/enginetest"
)

const sourceLane = 1

func retains(_ *driver.Spec, options *enginetest.Options) { options.Limits.Retain = time.Hour }

func TestBroadcastsAndAddressedMessagesAreDroppedAtEverySite(t *testing.T) {
	withFleet(t, 2, retains, func(r *rig) {
		near := newShop(envelope.Pending)
		r.connect("s0", near, "*")
		r.Receive(sourceLane,
			envelope.Envelope{ID: "all"},
			envelope.Envelope{ID: "near", To: "s0"},
			envelope.Envelope{ID: "away", To: "s1"},
		)
		require.EqualValues(r.T, 2, r.After(soon).Forwarded)
		require.NoError(r.T, r.Engine.SetPaused(r.T.Context(), "shops", true))
		r.Receive(sourceLane, envelope.Envelope{ID: "just stored"})

		r.Drop(sourceLane)
		require.NoError(r.T, r.Engine.SetPaused(r.T.Context(), "shops", false))
		near.setState(envelope.NotHeld)
		away := newShop(envelope.Delivered)
		r.connect("s1", away, "*")
		d := r.After(10 * time.Minute)
		assert.Zero(r.T, d.Pending+d.Forwarded+d.Delivered+d.Dead)
		assert.Empty(r.T, r.Listed())
		assert.Equal(r.T, slices.Repeat([]envelope.State{envelope.Lost}, 4), r.States(sourceLane))

		near.setState(envelope.Delivered)
		r.Receive(sourceLane, envelope.Envelope{ID: "all"})
		r.After(time.Minute)
		assert.Equal(r.T, []string{"all", "near", "all"}, near.received())
		assert.Equal(r.T, []string{"all"}, away.received())
		assert.Equal(r.T, envelope.Delivered, r.States(sourceLane)[4])
	})
}

func TestABroadcastThatNoSiteTakesIsDropped(t *testing.T) {
	withFleet(t, 0, retains, func(r *rig) {
		r.Receive(sourceLane, envelope.Envelope{ID: "dead"})
		require.EqualValues(r.T, 1, r.After(time.Minute).Dead)
		r.Receive(sourceLane, envelope.Envelope{ID: "not dead yet"})
		r.Drop(sourceLane)
		assert.Zero(r.T, r.After(time.Minute).Dead)
		assert.Equal(r.T, []envelope.State{envelope.Lost, envelope.Lost}, r.States(sourceLane))
	})
}

func TestAHoldStopsEverySite(t *testing.T) {
	withFleet(t, 1, nil, func(r *rig) {
		release := r.Engine.HoldBack(sourceLane)
		r.Receive(sourceLane, envelope.Envelope{ID: "m", To: "s0"})
		s := newShop(envelope.Delivered)
		r.connect("s0", s, "*")
		assert.Contains(r.T, r.After(time.Minute).Cause, "whether another relay has taken over")
		assert.Empty(r.T, s.received())
		release()
		r.After(soon)
		assert.Equal(r.T, []string{"m"}, s.received())
	})
}
