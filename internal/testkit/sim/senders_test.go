package sim

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/testkit/memfs"
)

// checkSenders checks that each sink now has every message that a primary's link lists as delivered, even after damage.
// It is for primaries that send straight to their secondaries.
func (w *world) checkSenders() {
	var delivered []*message
	for _, h := range w.primaries {
		delivered = append(delivered, h.listedAsDelivered()...)
	}
	for _, sink := range []string{toFile, toWebhook, toStream} {
		arrived := w.arrivedSoFar(sink)
		for _, m := range delivered {
			lostAfterwards := sink == toStream && m.atRisk[redisRolledBack]
			if w.plan.reaches(sink, m.Topic) && !arrived[m.ID] && !lostAfterwards {
				w.problem("NOT DELIVERED", "a link lists %s as delivered, and %s does not have it", m.ID, sink)
			}
		}
	}
}

// listedAsDelivered returns copies of the messages that the node's link lists as delivered. A node that is down, or
// whose disk fails, lists none.
func (h *host) listedAsDelivered() []*message {
	listed := map[string]bool{}
	_ = h.operate(func(ctx context.Context, n *node.Node) error {
		filter := api.Filter{Destination: toLink, State: api.Delivered}
		page, err := n.Search(ctx, api.Query{Filter: filter, Limit: 1 << 20, Brief: true})
		for _, row := range page.Messages {
			listed[row.ID] = true
		}
		return err
	})
	return h.world.model.snapshot(func(m *message) bool { return listed[m.ID] })
}

// arrivedSoFar returns the ids of the messages that have arrived at one of the secondaries' sinks. It ignores a
// half-written line at the end of a file.
func (w *world) arrivedSoFar(sink string) map[string]bool {
	var arrivals []arrival
	if sink == toFile {
		for _, h := range w.secondaries {
			lines, _ := readLines(h.peek(), sinkFiles()...)
			arrivals = append(arrivals, lines...)
		}
	} else {
		arrivals = w.arrivals(sink)
	}
	ids := map[string]bool{}
	for _, a := range arrivals {
		ids[a.ID] = true
	}
	return ids
}

func TestDamageToTheNoteOfAForwardedMessageDoesNotMakeItDelivered(t *testing.T) {
	t.Parallel()
	plan := pair(toFile)
	plan.retain = time.Hour
	plan.topics[toLink] = []string{"orders"}
	plan.topics[toLocal] = []string{"audit"}
	w := newWorld(t, 1, plan)
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		s := w.secondaries[0]
		require.NoError(t, s.setPaused(true))
		// Send two messages with a pause between them, so that the state of each is saved separately, the second with a
		// later cursor.
		for range 2 {
			w.send(w.compose(p, "orders", 100, ""))
			time.Sleep(5 * time.Second)
			between := w.batch(p, chunkPositions, 8)
			w.model.update(between, func(m *message) { m.Topic = "audit" })
			w.send(between...)
			time.Sleep(5 * time.Second)
		}
		p.damage(damagedAt([]byte(notekey.Forwarded+toLink)), 0)
		time.Sleep(5 * time.Second)
		require.Positive(t, p.mustStatus().Storage.Damaged)
		w.checkSenders()
		assert.EqualValues(t, 2, p.destination().Forwarded)

		// Wipe the secondary, so that only the primary's copy is left.
		s.crash(restoredFrom(memfs.New()), 0)
		w.finish(time.Second)
	})
}

// This test sends many repeats near the end of their claims' lifetime. One of them meets a claim that expires after
// dedupe's verdict, and before the look-up of which record holds the claim.
func TestARepeatAtTheEndOfTheTTLIsNotDeliveredBeforeItsFirstCopy(t *testing.T) {
	t.Parallel()
	plan := pair(toWebhook)
	plan.redisDedupe = true
	plan.ttl = 5 * time.Second
	plan.retain = time.Hour
	w := newWorld(t, 1, plan)
	w.run(t, func(*testing.T) {
		for early := range 40 {
			m := w.compose(w.primaries[0], "orders", 100, poison)
			w.send(m)
			time.Sleep(plan.ttl - time.Duration(early)*time.Millisecond/2)
			w.send(m)
			time.Sleep(time.Second)
		}
		time.Sleep(time.Minute)
		w.checkSenders()
	})
}
