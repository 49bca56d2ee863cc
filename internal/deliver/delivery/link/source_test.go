package link_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/enginetest"
)

const (
	sourceLane = 1
	otherLane  = 2
)

type states = []envelope.State

func message(id string) envelope.Envelope { return envelope.Envelope{ID: id} }

// withReceipts runs a test on an engine with one link. The engine searches for missing receipts every second, and keeps
// delivered records.
func withReceipts(t *testing.T, test func(*rig)) {
	options := enginetest.Options{Limits: storage.Limits{Retain: time.Hour}, TidyEvery: time.Second}
	withOptions(t, options, nil, test)
}

// reports makes the fake receiver give one state to every message that it has, and waits until the link has acted on
// that receipt.
func (r *rig) reports(state envelope.State) {
	r.far.change(func() { r.far.state = state })
	require.NoError(r.T, r.Engine.AskForReceipts(r.T.Context()))
	r.After(roundTrip / 2)
	r.far.change(func() { r.far.state = envelope.Pending })
	r.After(10 * time.Second)
}

// withShedCopies runs a test on an engine whose storage is full. The engine has forwarded the messages "a" and "b" from
// a source, and has then dropped their copies to make room for its own messages.
func withShedCopies(t *testing.T, test func(*rig)) {
	options := enginetest.Options{Limits: storage.Limits{MaxBytes: 1 << 20}, TidyEvery: time.Second}
	withOptions(t, options, nil, func(r *rig) {
		r.Receive(sourceLane, message("a"), message("b"))
		for range 40 {
			r.AcceptEach(1, 32<<10)
			r.After(2 * time.Second)
		}
		require.NotContains(r.T, r.Listed(), "a forwarded")
		require.EqualValues(r.T, 42, r.After(0).Forwarded)
		r.Restart()
		test(r)
	})
}

func TestDroppedCopiesAreNeitherSentAgainNorSettled(t *testing.T) {
	for _, later := range []envelope.State{envelope.Delivered, envelope.Discarded, envelope.NotHeld} {
		withReceipts(t, func(r *rig) {
			r.Receive(sourceLane, message("forwarded"))
			r.After(time.Second)
			r.far.change(func() { r.far.down = true })
			r.Receive(sourceLane, message("pending"))
			r.After(time.Second)

			r.Drop(sourceLane)
			r.CutPower()
			r.far.change(func() { r.far.down = false })
			r.Start()
			r.reports(later)
			d := r.After(time.Minute)
			assert.Zero(r.T, d.Pending+d.Forwarded+d.Delivered)
			assert.Empty(r.T, r.Listed())
			assert.Equal(r.T, states{envelope.Lost, envelope.Lost}, r.States(sourceLane))

			r.Accept(message("own"))
			r.After(time.Second)
			assert.Equal(r.T, []string{"forwarded", "own"}, r.far.look().ids)
		})
	}
}

func TestADroppedBatchInDoubtCausesNoRepeatOfItsNeighbours(t *testing.T) {
	withReceipts(t, func(r *rig) {
		r.Receive(sourceLane, message("a"), message("b"), message("c"))
		// The receiver has taken the batch, and its answer is lost.
		r.Kill()
		var release func()
		r.Starting = func() { release = r.Engine.HoldBack(sourceLane) }
		r.Start()
		lane := r.far.look().lane
		r.Drop(sourceLane, 1)
		release()
		r.Accept(message("own"))

		assert.EqualValues(r.T, 3, r.After(time.Minute).Forwarded)
		assert.Equal(r.T, r.Sent, r.far.look().ids)
		assert.Equal(r.T, lane, r.far.look().lane)
		r.reports(envelope.Delivered)
		assert.Equal(r.T, states{envelope.Delivered, envelope.Lost, envelope.Delivered}, r.States(sourceLane))
	})
}

func TestACopyThatWaitsForItsResendIsDropped(t *testing.T) {
	withReceipts(t, func(r *rig) {
		r.Receive(sourceLane, message("a"), message("b"))
		r.After(5 * time.Second)
		r.far.change(func() { r.far.down = true })
		_, err := r.Engine.Resend(r.T.Context(), "hq")
		require.NoError(r.T, err)
		require.EqualValues(r.T, 2, r.After(time.Second).Pending)

		r.Drop(sourceLane, 0)
		r.far.change(func() { r.far.down = false })
		assert.EqualValues(r.T, 1, r.After(time.Minute).Forwarded)
		assert.Equal(r.T, []string{"a", "b", "b"}, r.far.look().ids)
	})
}

func TestAShedCopyIsDropped(t *testing.T) {
	withShedCopies(t, func(r *rig) {
		r.Drop(sourceLane, 0)
		assert.EqualValues(r.T, 41, r.After(0).Forwarded)
		r.reports(envelope.Delivered)
		assert.EqualValues(r.T, 41, r.After(0).Delivered)
		assert.Equal(r.T, states{envelope.Lost, envelope.Delivered}, r.States(sourceLane))
	})
}

func TestAShedCopyThatTheNextRelayLacksIsMissing(t *testing.T) {
	for _, missing := range []envelope.State{envelope.NotHeld, envelope.Lost} {
		withShedCopies(t, func(r *rig) {
			r.Receive(sourceLane, message("kept"))
			r.After(5 * time.Second)
			assert.Equal(r.T, states{envelope.Pending, envelope.Pending, envelope.Pending}, r.States(sourceLane))
			r.reports(missing)
			assert.Equal(r.T, states{missing, missing, envelope.Pending}, r.States(sourceLane))
		})
	}
}

func TestADuplicateFollowsItsFirstCopyAtASinkThatBecameALink(t *testing.T) {
	all := api.Selection{All: true}
	discard := func(r *rig) { _, _ = r.Engine.Discard(r.T.Context(), all) }
	addDead := func(r *rig) { _, _ = r.Engine.AddDead(r.T.Context(), all) }
	for name, c := range map[string]struct {
		forwards bool
		end      func(*rig)
		want     envelope.State
	}{
		"delivered":          {true, func(r *rig) { r.reports(envelope.Delivered) }, envelope.Delivered},
		"discarded there":    {true, func(r *rig) { r.reports(envelope.Discarded) }, envelope.Discarded},
		"discarded here":     {false, discard, envelope.Discarded},
		"discarded and sent": {true, discard, envelope.Discarded},
		"dead here":          {false, addDead, envelope.Dead(api.Stopped)},
		"dropped unsent":     {false, func(r *rig) { r.Drop(sourceLane) }, envelope.Lost},
		"dropped and sent":   {true, func(r *rig) { r.Drop(sourceLane) }, envelope.Lost},
	} {
		t.Run(name, func(t *testing.T) {
			withReceipts(t, func(r *rig) {
				require.NoError(r.T, r.Configure(enginetest.Spec("hq", drain{})))
				require.NoError(r.T, r.Engine.SetPaused(r.T.Context(), "hq", true))
				r.Receive(sourceLane, message("m"))
				// This duplicate has no record of its own, so only its first copy can tell its state.
				r.Dir.Messages.SetNote(new(receipts.Mark{Mark: envelope.Mark{Lane: otherLane, Position: 1}}).Note())
				r.Dir.Receipts.AddDuplicates("old", []receipts.Alias{{Source: routing.Source{Lane: otherLane}}})

				require.NoError(r.T, r.Configure(enginetest.Spec("hq", r.far)))
				r.Restart()
				require.NoError(r.T, r.Engine.SetPaused(r.T.Context(), "hq", !c.forwards))
				r.After(10 * time.Second)
				require.Equal(r.T, states{envelope.Pending}, r.States(otherLane))

				c.end(r)
				r.After(10 * time.Second)
				assert.Equal(r.T, states{c.want}, r.States(otherLane))
			})
		})
	}
}
