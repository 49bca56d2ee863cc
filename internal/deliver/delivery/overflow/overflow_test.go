package overflow_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink/inbox"
	"github.com/relay/relay/internal/testkit/enginetest"
)

// withInbox runs a test on an engine whose only destination is an inbox that nobody fetches from.
func withInbox(t *testing.T, limit uint64, test func(*enginetest.Rig)) {
	synctest.Test(t, func(t *testing.T) {
		spec := enginetest.Spec("readings", inbox.Sink{})
		spec.MaxPendingBytes = limit
		spec.Overflow = &intake.Overflow{}
		test(enginetest.Start(t, enginetest.Options{Specs: []*driver.Spec{spec}, TidyEvery: time.Second}))
	})
}

func TestTheOldestAreDroppedAndCountedAcrossARestart(t *testing.T) {
	withInbox(t, 10_000, func(r *enginetest.Rig) {
		r.AcceptEach(9, 1000)
		assert.Zero(r.T, r.After(time.Minute).Dropped, "below the limit")

		r.AcceptEach(21, 1000)
		before := r.After(time.Minute)
		assert.LessOrEqual(r.T, before.PendingBytes, uint64(10_000))
		assert.EqualValues(r.T, 30, before.Pending+before.Dropped)
		assert.Contains(r.T, r.Listed(), "m29 pending")
		assert.NotContains(r.T, r.Listed(), "m0 pending")

		r.Restart()
		after := r.After(time.Minute)
		assert.Equal(r.T, before.Pending, after.Pending)
		assert.Equal(r.T, before.Dropped, after.Dropped)
	})
}

func TestTheNewestMessageStaysThoughItIsOverTheLimit(t *testing.T) {
	withInbox(t, 10_000, func(r *enginetest.Rig) {
		r.AcceptEach(3, 20_000)
		require.EqualValues(r.T, 1, r.After(time.Minute).Pending)
		assert.Contains(r.T, r.Listed(), "m2 pending")
	})
}
