package fleet_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/testkit/enginetest"
)

func (r *rig) pendingAndDead(site string) []uint64 {
	s := r.site(site)
	return []uint64{s.Pending, s.Dead}
}

func TestMessagesExpireWhileTheirSiteIsAway(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig){
		"away":      func(*rig) {},
		"revoked":   func(r *rig) { r.invites.revoke("s0") },
		"restarted": func(r *rig) { r.Restart() },
		"paused":    func(r *rig) { require.NoError(r.T, r.Engine.SetPaused(r.T.Context(), "", true)) },
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, 2, nil, func(r *rig) {
				r.Accept(envelope.Envelope{ID: "lasting"})
				r.Accept(
					envelope.Envelope{ID: "later", ExpiresIn: 2 * time.Minute},
					envelope.Envelope{ID: "broadcast", ExpiresIn: time.Minute},
					envelope.Envelope{ID: "addressed", ExpiresIn: time.Minute, To: "s0"},
				)
				meanwhile(r)
				assert.Zero(t, r.After(time.Minute-time.Second).Dead)
				r.After(soon)
				assert.Equal(t, []uint64{2, 2}, r.pendingAndDead("s0"))
				assert.Equal(t, []uint64{2, 1}, r.pendingAndDead("s1"))
				assert.EqualValues(t, 5, r.After(time.Minute).Dead)

				s := newShop(envelope.Delivered)
				require.NoError(t, r.Engine.SetPaused(r.T.Context(), "", false))
				r.connect("s1", s, "*")
				assert.Equal(t, []string{"lasting"}, s.received())
				expired := api.Selection{Filter: api.Filter{Site: "s1", Reason: api.Expired}}
				result, err := r.Engine.ReplayDead(r.T.Context(), expired)
				require.NoError(t, err)
				assert.Equal(t, 2, result.Count)
				r.After(soon)
				assert.ElementsMatch(t, []string{"lasting", "broadcast", "later"}, s.received())
			})
		})
	}
}

func TestABroadcastExpiresOnlyForTheSitesThatWaitForIt(t *testing.T) {
	withFleet(t, 3, nil, func(r *rig) {
		r.connect("s1", newShop(envelope.Delivered), "news")()
		leave := r.connect("s0", newShop(envelope.Pending), "*")
		r.Accept(envelope.Envelope{ExpiresIn: time.Minute})
		r.After(soon)
		leave()
		r.invites.add("s3")
		assert.EqualValues(t, 1, r.After(time.Minute).Dead)
		assert.EqualValues(t, 1, r.site("s2").Dead)
	})
}

func TestWhatExpiredWhileASiteWasConnectedIsFoundWhenItLeaves(t *testing.T) {
	slow := func(s *driver.Spec, _ *enginetest.Options) { s.Rate = 1.0 / 3600 }
	withFleet(t, 2, slow, func(r *rig) {
		// Send an expiring message first, so that the fleet checks the queue of site s0 before s0 connects.
		r.Accept(envelope.Envelope{ExpiresIn: time.Hour})
		r.After(soon)
		leave := r.connect("s0", newShop(envelope.Delivered), "*")
		r.AcceptEach(2, 10)
		r.Accept(envelope.Envelope{ExpiresIn: time.Second})
		r.After(time.Minute)
		require.Equal(t, []uint64{3, 0}, r.pendingAndDead("s0"))
		leave()
		assert.Equal(t, []uint64{2, 1}, r.pendingAndDead("s0"))
	})
}

func TestALargeBacklogExpiresInBatches(t *testing.T) {
	withFleet(t, 1, nil, func(r *rig) {
		for i := range 50 {
			r.Accept(envelope.Envelope{ExpiresIn: time.Minute, Data: enginetest.Noise(i, 100<<10)})
		}
		d := r.After(time.Minute + soon)
		assert.Equal(t, []uint64{0, 50}, []uint64{d.Pending, d.Dead})
	})
}

func TestFindingExpiredMessagesReadsNoMoreForManySitesThanForOne(t *testing.T) {
	reads := func(sites int) (n int64) {
		withFleet(t, sites, nil, func(r *rig) {
			r.AcceptEach(5, 10)
			for i := range 20 {
				r.Accept(envelope.Envelope{ExpiresIn: time.Minute + time.Duration(i)*time.Second})
			}
			r.After(time.Minute / 2)
			n = r.readsDuring(time.Minute)
			require.EqualValues(t, 20*sites, r.After(0).Dead)
		})
		return n
	}
	assert.LessOrEqual(t, reads(30), 2*reads(1))
}

func TestCopiesOfAnExpiredBroadcastDoNotFillTheRoom(t *testing.T) {
	const size = 100 << 10
	for name, limit := range map[string]func(*driver.Spec, *enginetest.Options){
		"max_pending_bytes": func(s *driver.Spec, _ *enginetest.Options) { s.MaxPendingBytes = 2 << 20 },
		"max_bytes":         func(_ *driver.Spec, o *enginetest.Options) { o.Limits.MaxBytes = 2 << 20 },
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, 12, limit, func(r *rig) {
				r.Accept(
					envelope.Envelope{ExpiresIn: time.Second, Data: enginetest.Noise(0, size)},
					envelope.Envelope{ExpiresIn: time.Second},
				)
				d := r.After(time.Minute)
				assert.Equal(t, []uint64{12, 12}, []uint64{d.Pending, d.Dead}, "only the small one has expired")
				assert.Less(t, d.StoredBytes, uint64(2*size))

				for _, name := range []string{"s0", "s1", "s2", "s3", "s4", "s5"} {
					r.forget(name)
				}
				d = r.After(soon)
				assert.Equal(t, []uint64{0, 12}, []uint64{d.Pending, d.Dead}, "six copies fit")
			})
		})
	}
}
