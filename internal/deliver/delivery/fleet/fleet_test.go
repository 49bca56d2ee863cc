package fleet_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/enginetest"
	"github.com/relay/relay/transport"
)

func TestEachSiteGetsWhatItAsksForAndWhatIsAddressedToIt(t *testing.T) {
	withFleet(t, 3, nil, func(r *rig) {
		first := newShop(envelope.Delivered)
		second := newShop(envelope.Delivered)
		r.connect("s0", first, "prices")
		r.connect("s1", second, "*")
		r.Accept(
			envelope.Envelope{ID: "price", Topic: "prices"},
			envelope.Envelope{ID: "news", Topic: "news"},
			envelope.Envelope{ID: "own", Topic: "prices", To: "s0"},
			envelope.Envelope{ID: "unasked", Topic: "news", To: "s0"},
		)
		d := r.After(time.Minute)
		assert.Equal(t, []string{"price", "own"}, first.received())
		assert.Equal(t, []string{"price", "news"}, second.received())
		assert.Equal(t, []uint64{4, 2, 1}, []uint64{d.Delivered, d.Pending, d.Dead})
		assert.Contains(t, d.Cause, "Not connected, with 2 messages undelivered: s2")

		late := newShop(envelope.Delivered)
		r.connect("s2", late, "*")
		assert.Zero(t, r.After(time.Minute).PendingBytes)
		assert.Equal(t, []string{"price", "news"}, late.received())
	})
}

func TestAPauseStopsEverySite(t *testing.T) {
	withFleet(t, 1, nil, func(r *rig) {
		s := newShop(envelope.Delivered)
		r.connect("s0", s, "*")
		require.NoError(t, r.Engine.SetPaused(r.T.Context(), "shops", true))
		r.AcceptEach(2, 10)
		assert.EqualValues(t, 2, r.After(time.Minute).Pending)
		assert.Empty(t, s.received())

		require.NoError(t, r.Engine.SetPaused(r.T.Context(), "shops", false))
		assert.EqualValues(t, 2, r.After(time.Minute).Delivered)
	})
}

func TestAnOperatorCanResendAndAskForReceipts(t *testing.T) {
	withFleet(t, 1, nil, func(r *rig) {
		s := newShop(envelope.Pending)
		r.connect("s0", s, "*")
		r.AcceptEach(1, 10)
		r.After(time.Minute)
		result, err := r.Engine.Resend(r.T.Context(), "shops")
		require.NoError(t, err)
		assert.Equal(t, 1, result.Count)
		r.After(10 * time.Minute)
		assert.Equal(t, []string{"m0", "m0"}, s.received())

		s.setState(envelope.Delivered)
		require.NoError(t, r.Engine.AskForReceipts(r.T.Context()))
		assert.EqualValues(t, 1, r.After(time.Second).Delivered)
	})
}

func TestASiteGetsNothingTwiceAfterACrash(t *testing.T) {
	withFleet(t, 20, nil, func(r *rig) {
		s := newShop(envelope.Delivered)
		leave := r.connect("s0", s, "*")
		r.AcceptEach(3, 10)
		leave()
		r.Kill()
		r.Start()
		r.AcceptEach(1, 10)
		r.connect("s0", s, "*")
		assert.Equal(t, r.Sent, s.received())
	})
}

func TestAQuietFleetNoticesADiscard(t *testing.T) {
	withFleet(t, 2, nil, func(r *rig) {
		r.AcceptEach(5, 10<<10)
		assert.Greater(t, r.After(time.Minute).StoredBytes, uint64(50<<10))
		_, err := r.Engine.Discard(r.T.Context(), api.Selection{All: true})
		require.NoError(t, err)
		assert.Less(t, r.After(soon).StoredBytes, uint64(10<<10))
	})
}

func TestABroadcastIsRefusedWhileNoInviteMatches(t *testing.T) {
	withFleet(t, 0, nil, func(r *rig) {
		broadcast := &envelope.Envelope{Topic: "prices", Origin: enginetest.Name}
		r.invites.add("pricing")
		require.ErrorIs(t, r.Engine.Addressable(broadcast), transport.ErrUnrouted)
		r.invites.add("s0")
		assert.NoError(t, r.Engine.Addressable(broadcast))
	})
}

func TestAnIdleNodeDoesNoMoreForManyAbsentSitesThanForFew(t *testing.T) {
	allocationsOfAMinute := func(sites int) (n uint64) {
		withFleet(t, sites, nil, func(r *rig) {
			messages := []envelope.Envelope{{}, {ExpiresIn: time.Hour}}
			for i := range sites {
				messages = append(messages, envelope.Envelope{To: fmt.Sprint("s", i)})
			}
			r.Accept(messages...)
			time.Sleep(time.Minute)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			time.Sleep(time.Minute)
			runtime.ReadMemStats(&after)
			n = after.Mallocs - before.Mallocs
		})
		return n
	}
	few := allocationsOfAMinute(15)
	assert.Less(t, allocationsOfAMinute(300), few*3/2)
}

func TestStoredBytesCountOnlyWhatWaits(t *testing.T) {
	const waiting = 20 * 30 << 10
	for name, end := range map[string]func(*rig){
		"forgotten": func(r *rig) { r.forget("s0") },
		"delivered": func(r *rig) { r.connect("s0", newShop(envelope.Delivered), "*") },
		"discarded": func(r *rig) {
			_, err := r.Engine.Discard(r.T.Context(), api.Selection{Filter: api.Filter{Site: "s0"}, All: true})
			require.NoError(r.T, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, 2, nil, func(r *rig) {
				for i := range 20 {
					r.Accept(envelope.Envelope{To: "s0", Data: make([]byte, 200<<10)})
					// Accept a message for each site in one call, so that both are stored in the same block.
					r.Accept(
						envelope.Envelope{To: "s0", Data: make([]byte, 20<<10)},
						envelope.Envelope{To: "s1", Data: enginetest.Noise(i, 30<<10)},
					)
				}
				end(r)
				assert.InEpsilon(t, waiting, r.After(2*soon).StoredBytes, 0.05)
			})
		})
	}
}
