package delivery_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/store/claimlog"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/enginetest"
	"github.com/relay/relay/internal/testkit/memfs"
)

const (
	lane      = 1
	otherLane = 2

	lost      = envelope.Lost
	delivered = envelope.Delivered
)

type states = []envelope.State

func message(id string) envelope.Envelope { return envelope.Envelope{ID: id} }
func delayed(id string) envelope.Envelope { return envelope.Envelope{ID: id, Delay: time.Minute} }
func stray(id string) envelope.Envelope   { return envelope.Envelope{ID: id, Topic: "stray"} }

func listSpec(name string, to *list, topics ...string) *driver.Spec {
	spec := enginetest.Spec(name, to)
	spec.Topics = topics
	return spec
}

// withLists runs a test on an engine with two fake sinks, "a" and "b". Both take the topic "orders", and only "b" takes
// the topic "other".
func withLists(t *testing.T, test func(r *enginetest.Rig, a, b *list)) {
	a := &list{}
	b := &list{}
	options := enginetest.Options{
		Specs:     []*driver.Spec{listSpec("a", a, "orders"), listSpec("b", b, "orders", "other")},
		Limits:    storage.Limits{Retain: time.Hour},
		TidyEvery: time.Second,
	}
	enginetest.Run(t, options, func(r *enginetest.Rig) { test(r, a, b) })
}

func addDead(r *enginetest.Rig, id string) {
	_, err := r.Engine.AddDead(r.T.Context(), api.Selection{Filter: api.Filter{ID: id}})
	require.NoError(r.T, err)
}

// storeEveryState stores a source's messages so that each has a different state. The first is delivered. At the sink
// "a", the next is a dead letter, the next is delayed, the next is a dead letter of no destination, and the last two
// are pending. The sink "b" delivers those two.
func storeEveryState(r *enginetest.Rig, a *list) {
	r.Receive(lane, message("done"), delayed("dead"), delayed("late"), stray("stray"))
	r.After(time.Second)
	addDead(r, "dead")
	a.setDown(true)
	r.Receive(lane, message("first"), message("second"))
	r.After(time.Second)
}

func TestDroppedCopiesAreLostAndPassDedupeWhenTheyAreStoredAgain(t *testing.T) {
	withLists(t, func(r *enginetest.Rig, a, b *list) {
		storeEveryState(r, a)
		r.Accept(message("own"))
		r.Drop(lane)
		r.Kill()
		r.Start()
		a.setDown(false)
		assert.Equal(r.T, []string{"done", "own"}, a.after(r, 2*time.Minute))
		assert.Equal(r.T, states{delivered, lost, lost, lost, lost, lost}, r.States(lane))
		assert.ElementsMatch(r.T, []string{
			"done delivered", "own delivered", // at the sink "a"
			"done delivered", "first delivered", "second delivered", "own delivered", // at the sink "b"
		}, r.Listed())
		assert.EqualValues(r.T, 2, r.After(0).Delivered)

		r.Receive(otherLane, message("done"), message("dead"), message("late"), message("first"), message("second"))
		assert.Equal(r.T, []string{"done", "own", "dead", "late", "first", "second"}, a.after(r, 0))
		assert.Equal(r.T, []string{"done", "first", "second", "own", "dead", "late"}, b.after(r, 2*time.Second))
		assert.Equal(r.T, slices.Repeat(states{delivered}, 5), r.States(otherLane))
	})
}

// A faultyStore is a store of claims whose calls can be made to fail.
type faultyStore struct {
	dedupe.Store
	claimsFail, putsFail atomic.Bool
}

func (s *faultyStore) Claim(
	ctx context.Context, claims []dedupe.Claim, mine func(dedupe.Token) bool,
) ([]dedupe.Verdict, error) {
	if s.claimsFail.Load() {
		return nil, errors.New("the store is away")
	}
	return s.Store.Claim(ctx, claims, mine)
}

func (s *faultyStore) Put(ctx context.Context, claims []dedupe.Claim) error {
	if s.putsFail.Load() {
		return errors.New("the store is away")
	}
	return s.Store.Put(ctx, claims)
}

func withFaultyStore(t *testing.T, test func(*enginetest.Rig, *list, *faultyStore)) {
	synctest.Test(t, func(t *testing.T) {
		log, err := journal.Open(journal.Options{FS: memfs.New(), Dir: "/claims"})
		require.NoError(t, err)
		t.Cleanup(func() { _ = log.Close() })
		store := &faultyStore{Store: dedupe.NewEmbedded(claimlog.New(log), time.Hour, 1<<20)}
		out := &list{}
		specs := []*driver.Spec{enginetest.Spec("out", out)}
		test(enginetest.Start(t, enginetest.Options{Specs: specs, Claims: store, TidyEvery: time.Second}), out, store)
	})
}

func TestMessagesPassDedupeAfterManyDropsWhetherOrNotItHadCheckedThem(t *testing.T) {
	withFaultyStore(t, func(r *enginetest.Rig, out *list, store *faultyStore) {
		release := r.Engine.HoldBack(lane)
		for _, unchecked := range []bool{true, false, true, true, false} {
			store.claimsFail.Store(unchecked)
			r.ReadFromSource(lane, message("first"), message("second"))
			r.After(5 * time.Second)
			r.Drop(lane)
		}
		release()
		r.ReadFromSource(lane, message("first"), message("second"), message("first"))
		assert.Equal(r.T, []string{"first", "second"}, out.after(r, 5*time.Second))
		assert.Equal(r.T, append(slices.Repeat(states{lost}, 10), delivered, delivered, delivered), r.States(lane))
	})
}

func TestACopyStaysUntilItsClaimCanBeVoided(t *testing.T) {
	withFaultyStore(t, func(r *enginetest.Rig, out *list, store *faultyStore) {
		r.Engine.HoldBack(lane)
		r.ReadFromSource(lane, message("m"))
		store.putsFail.Store(true)
		require.ErrorContains(r.T, r.Engine.DropCopies(r.T.Context(), lane, nil), "the store is away")
		assert.Empty(r.T, out.after(r, time.Minute))
		assert.EqualValues(r.T, 1, r.After(0).Pending)

		store.putsFail.Store(false)
		r.Drop(lane)
		r.ReadFromSource(otherLane, message("m"))
		assert.Equal(r.T, []string{"m"}, out.after(r, 0))
	})
}

func TestADropTakesOnlyItsOwnPositions(t *testing.T) {
	withLists(t, func(r *enginetest.Rig, a, _ *list) {
		storeEveryState(r, a)
		r.Receive(otherLane, message("x"), message("y"), delayed("z"))
		r.After(time.Second)
		r.Drop(lane, 0, 2, 4, 99)
		a.setDown(false)
		assert.Equal(r.T, []string{"done", "second", "x", "y", "z"}, a.after(r, 2*time.Minute))
		want := states{delivered, envelope.Dead(api.Stopped), lost, envelope.Dead(api.Unrouted), lost, delivered}
		assert.Equal(r.T, want, r.States(lane))

		r.Receive(lane, message("first"))
		assert.Equal(r.T, "first", a.after(r, 0)[5])
		r.After(2 * time.Second)
		assert.Equal(r.T, delivered, r.States(lane)[6], "its earlier position stays lost, and the new one settles")
	})
}

func TestADuplicateOfADroppedCopyIsLostToo(t *testing.T) {
	for _, first := range []envelope.Envelope{message("m"), delayed("m")} {
		withLists(t, func(r *enginetest.Rig, a, _ *list) {
			a.setDown(true)
			r.Receive(lane, first)
			r.Receive(otherLane, first)
			r.After(5 * time.Second)
			require.True(r.T, r.States(otherLane)[0].Held())

			r.Drop(lane)
			a.setDown(false)
			assert.Empty(r.T, a.after(r, 2*time.Minute))
			assert.Equal(r.T, states{lost}, r.States(otherLane))
		})
	}
}

func TestADroppedDuplicateLeavesItsFirstCopy(t *testing.T) {
	withLists(t, func(r *enginetest.Rig, a, _ *list) {
		r.Receive(otherLane, delayed("m"))
		r.Receive(lane, delayed("m"))
		r.After(5 * time.Second)
		r.Drop(lane)
		assert.Empty(r.T, r.Dir.Receipts.SinksWithDuplicates())
		assert.Equal(r.T, []string{"m"}, a.after(r, 2*time.Minute))
		assert.Equal(r.T, states{lost}, r.States(lane))
		assert.Equal(r.T, states{delivered}, r.States(otherLane))
	})
}

func TestACrashDuringADropSettlesNothingAndASecondDropEndsIt(t *testing.T) {
	finished := false
	for syncs := int64(0); !finished; syncs++ {
		withLists(t, func(r *enginetest.Rig, a, _ *list) {
			storeEveryState(r, a)
			r.Receive(otherLane, message("second"))
			r.After(5 * time.Second)
			require.NoError(r.T, r.Dir.Messages.Sync())

			var seen atomic.Int64
			r.FS.SetHook(func(c memfs.Call) error {
				if c.Op == memfs.OpSync && seen.Add(1) > syncs {
					return errors.New("the power is cut")
				}
				return nil
			})
			finished = r.Engine.DropCopies(r.T.Context(), lane, nil) == nil
			r.CutPower()

			var release func()
			r.Starting = func() { release = r.Engine.HoldBack(lane) }
			a.setDown(false)
			r.Start()
			require.Equal(r.T, []string{"done"}, a.after(r, 5*time.Second), "after %d syncs", syncs)
			unsettled := slices.Concat(r.States(lane)[1:], r.States(otherLane))
			require.False(r.T, slices.ContainsFunc(unsettled, envelope.State.Settled), "after %d syncs", syncs)

			r.Drop(lane)
			release()
			require.Equal(r.T, []string{"done"}, a.after(r, 2*time.Minute), "after %d syncs", syncs)
			require.Equal(r.T, states{delivered, lost, lost, lost, lost, lost}, r.States(lane))
			require.Equal(r.T, states{lost}, r.States(otherLane))
			require.Zero(r.T, r.After(0).Dead)
		})
	}
}

func TestAHoldStopsOnlyTheDestinationsThatHaveMessagesOfItsLane(t *testing.T) {
	withLists(t, func(r *enginetest.Rig, a, b *list) {
		a.setDown(true)
		r.Receive(lane, message("first"), message("second"))
		r.After(time.Second)
		r.Stop()

		var release, releaseAgain func()
		r.Starting = func() {
			release = r.Engine.HoldBack(lane)
			releaseAgain = r.Engine.HoldBack(lane)
		}
		a.setDown(false)
		r.Start()
		r.Accept(message("own"))
		assert.Equal(r.T, r.Sent, b.after(r, 0))
		require.NoError(r.T, r.Configure(listSpec("a", a, "orders"), listSpec("b", b, "orders")))
		release()
		release()
		assert.Empty(r.T, a.after(r, time.Minute), "it outlasts a reload, and the end of another hold")
		assert.Contains(r.T, r.After(0).Cause, "whether another relay has taken over")

		releaseAgain()
		assert.Equal(r.T, r.Sent, a.after(r, 0))
	})
}

func TestAHeldDestinationGoesOnOnceItsCopiesAreDropped(t *testing.T) {
	withLists(t, func(r *enginetest.Rig, a, _ *list) {
		r.Engine.HoldBack(lane)
		r.Receive(lane, message("first"), message("second"))
		r.Accept(message("own"))
		r.Drop(lane, 0)
		assert.Empty(r.T, a.after(r, time.Minute))
		r.Drop(lane, 1)
		assert.Equal(r.T, []string{"own"}, a.after(r, 0))
	})
}

func TestAHoldFollowsAMessageToAnotherDestination(t *testing.T) {
	withLists(t, func(r *enginetest.Rig, a, b *list) {
		r.Engine.HoldBack(lane)
		r.Receive(lane, envelope.Envelope{Topic: "other"})
		require.NoError(r.T, r.Configure(listSpec("a", a, "other"), listSpec("b", b, "orders")))
		assert.Empty(r.T, a.after(r, time.Minute))
		assert.EqualValues(r.T, 1, r.After(0).Pending)
		r.Drop(lane)
		assert.Zero(r.T, r.After(0).Pending)
	})
}

func TestCopiesCannotBeDroppedBeforeThereAreDestinations(t *testing.T) {
	withLists(t, func(r *enginetest.Rig, a, _ *list) {
		a.setDown(true)
		r.Receive(lane, message("m"))
		r.Starting = func() { assert.Error(r.T, r.Engine.DropCopies(r.T.Context(), lane, nil)) }
		r.Restart()
		assert.Equal(r.T, states{envelope.Pending}, r.States(lane))
	})
}

func TestADeadLetterOfNoDestinationHasReceipts(t *testing.T) {
	withLists(t, func(r *enginetest.Rig, a, _ *list) {
		looping := func(id string) envelope.Envelope {
			m := message(id)
			m.Trail.Left(r.Intake.Hop())
			return m
		}
		r.Receive(lane, looping("kept"), looping("discarded"), looping("replayed"))
		r.After(time.Second)
		r.Kill()
		r.Start()
		r.After(5 * time.Second)
		dead := envelope.Dead(api.Loop)
		assert.Equal(r.T, states{dead, dead, dead}, r.States(lane))

		a.setDown(true)
		_, err := r.Engine.DiscardDead(r.T.Context(), api.Selection{Filter: api.Filter{ID: "discarded"}})
		require.NoError(r.T, err)
		_, err = r.Engine.ReplayDead(r.T.Context(), api.Selection{Filter: api.Filter{ID: "replayed"}})
		require.NoError(r.T, err)
		r.After(5 * time.Second)
		assert.Equal(r.T, states{dead, envelope.Discarded, envelope.Pending}, r.States(lane))

		a.setDown(false)
		assert.Equal(r.T, []string{"replayed"}, a.after(r, time.Minute))
		assert.Equal(r.T, states{dead, envelope.Discarded, delivered}, r.States(lane))
	})
}
