package sim

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/testkit/memfs"
)

func (w *world) reached(m *message, sink string) bool {
	return slices.ContainsFunc(w.arrivals(sink), func(a arrival) bool { return a.ID == m.ID })
}

// Damage to a record lowers the journal's count of messages, but not the count that was saved with the queue's cursor.
// That difference must not hide a later message.
func TestDamageToADeliveredMessageLosesNoLaterOne(t *testing.T) {
	t.Parallel()
	plan := pair(toFile)
	plan.retain = time.Hour
	w := newWorld(t, 1, plan)
	w.run(t, func(t *testing.T) {
		p := w.primaries[0]
		batch := w.batch(p, 3, 100)
		for _, m := range batch[:2] {
			w.send(m)
			w.drain(time.Second)
		}
		w.model.note(bitFlipped)
		p.crash(damagedAt(batch[1].Data), 0)
		time.Sleep(time.Second)
		require.Positive(t, p.mustStatus().Storage.Damaged)
		w.send(batch[2])
		w.drain(time.Second)
		assert.True(t, w.reached(batch[2], toFile))
	})
}

func TestDamageToADeliveredCommandLosesNoBroadcast(t *testing.T) {
	t.Parallel()
	s, office := fedOffice(t)
	shop := s.tierOf(office).shops[0]
	s.run(t, func(*testing.T) {
		// The two messages have the same size, so that relay's counts could mistake one for the other.
		batch := s.batch(s.primaries[0], 2, 100)
		s.model.update(batch[:1], func(m *message) { m.To = shop.site() })
		s.send(batch[0])
		s.drain(4 * time.Second)
		shop.hosts[0].crash(powerCut(memfs.KeepNone), time.Minute)
		s.send(batch[1])
		time.Sleep(3 * time.Second)
		s.model.note(bitFlipped)
		office.crash(damagedAt(batch[0].Data), 0)
		s.drain(4 * time.Second)
		s.checkApps()
	})
}

func TestAStandbyDeliversWhatARunningSecondaryLostToDamage(t *testing.T) {
	t.Parallel()
	plan := pair(toFile)
	plan.secondaries = 2
	plan.redisDedupe = true
	w := newWorld(t, 1, plan)
	w.run(t, func(t *testing.T) {
		first := w.secondaries[0]
		m := w.compose(w.primaries[0], "orders", 100, "")
		first.edit(func(c *config.Config) { c.Destinations[0].SendWhen = &config.Condition{TCP: middleboxIP + ":81"} })
		first.crash(powerCut(memfs.KeepAll), 0)
		time.Sleep(time.Second)
		w.setImpairment(w.link(), lostReplies)
		w.send(m)
		time.Sleep(time.Minute)
		require.EqualValues(t, 1, w.secondaries[1].destination().Retrying, "copies that wait on a claim")

		w.model.note(bitFlipped)
		flipAt(first.volume(), m.Data)
		require.NoError(t, first.reload(func(c *config.Config) { c.Destinations[0].SendWhen = nil }))
		time.Sleep(3 * time.Second)
		require.Positive(t, first.mustStatus().Storage.Damaged)
		w.setImpairment(w.link(), unimpaired)
		w.setImpairment(route{w.primaries[0].ip, w.secondaries[1].ip}, refused)
		// This message makes a later claim, so the first secondary has new progress to publish to its group.
		w.send(w.batch(w.primaries[0], 1, 100)...)
		time.Sleep(3 * time.Minute)
		assert.True(t, w.reached(m, toFile))
	})
}

func TestDamageToWhatASiteHoldsSettlesNoBroadcast(t *testing.T) {
	t.Parallel()
	s, office := fedOffice(t)
	shop := s.tierOf(office).shops[0]
	shop.topics = []string{"orders"}
	s.run(t, func(t *testing.T) {
		require.NoError(t, shop.hosts[0].serving().SetPaused(s.ctx, shop.sinks[0], true))
		s.send(s.batch(s.primaries[0], 3, 100)...)
		time.Sleep(3 * time.Second)
		shop.hosts[0].crash(powerCut(memfs.KeepAll), forever)
		time.Sleep(6 * time.Minute)
		batch := s.batch(s.primaries[0], 1, 100) // a further message makes relay save the site's cursor again
		s.model.update(batch, func(m *message) { m.Topic = "audit" })
		s.send(batch...)
		time.Sleep(6 * time.Minute)
		s.model.note(bitFlipped)
		office.crash(damagedAt([]byte("forwarded/link:"+shop.site())), 0)
		time.Sleep(5 * time.Second)
		require.Positive(t, office.mustStatus().Storage.Damaged)
		time.Sleep(20 * time.Minute)
		s.observe()
	})
}

func TestOldDamageRepeatsNoLaterMessage(t *testing.T) {
	t.Parallel()
	plan := pair(toFile)
	plan.retain = time.Hour
	w := newWorld(t, 1, plan)
	w.run(t, func(*testing.T) {
		p := w.primaries[0]
		s := w.secondaries[0]
		batch := w.batch(p, 3, 100)
		for _, m := range batch[:2] {
			w.send(m)
			w.drain(time.Second)
		}
		s.damage(damagedAt(batch[0].Data), 0)
		w.drain(time.Second)
		require.NoError(t, s.setPaused(true))
		w.send(batch[2])
		time.Sleep(time.Second)
		// Stop the primary, so that it gets no receipt before the secondary starts again.
		p.restart(time.Minute)
		time.Sleep(time.Second)
		require.NoError(t, s.setPaused(false))
		time.Sleep(time.Second)
		s.restart(0)
		w.finish(time.Second)
	})
}

func TestAProducersRepeatOfAMessageFromAfterDamageIsDropped(t *testing.T) {
	t.Parallel()
	plan := pair(toFile)
	plan.retain = time.Hour
	plan.ttl = forever
	w := newWorld(t, 1, plan)
	// Slow the nodes' periodic maintenance, so that the message comes before it first runs.
	w.tidyEvery.Store(int64(10 * time.Second))
	w.run(t, func(*testing.T) {
		batch := w.batch(w.primaries[0], 3, 100)
		for _, m := range batch[:2] {
			w.send(m)
			w.drain(time.Second)
		}
		w.secondaries[0].damage(damagedAt(batch[0].Data), 0)
		w.send(batch[2])
		time.Sleep(time.Minute)
		w.send(batch[2])
		w.drain(30 * time.Second)
		w.check()
	})
}

// Damage may destroy the note that says that a record was parked, while the parked message itself survives.
func TestDamageToTheNoteOfAParkedRecordLeavesNoDeadLetterBehind(t *testing.T) {
	t.Parallel()
	plan := pair(toFile)
	plan.topics[toFile] = []string{unroutedTopic}
	plan.retain = time.Hour
	w := newWorld(t, 1, plan)
	s := w.secondaries[0]
	s.edit(routeUnrouted(false))
	w.run(t, func(t *testing.T) {
		flip := ending{"is killed, and a bit flips in parked", false, func(old *memfs.FS) *memfs.FS {
			disk := old.Kill().Clone()
			flipIn(disk, "parked", []byte(notekey.Skipped))
			return disk
		}}
		var hasParked atomic.Bool
		// Crash the node after it has parked the message, and before it saves its cursor.
		s.setTrap(func(c memfs.Call) error {
			if c.Op == memfs.OpSync && strings.HasPrefix(c.Path, dataDir+"/parked/") {
				hasParked.Store(true)
			}
			if c.Op != memfs.OpWrite || !strings.HasPrefix(c.Path, dataDir+"/messages/") || !hasParked.Load() {
				return nil
			}
			s.disarm()
			s.damage(flip, 0)
			return memfs.ErrPowerCut
		})
		w.send(w.compose(w.primaries[0], unroutedTopic, 100, ""))
		time.Sleep(5 * time.Second)
		require.Positive(t, s.mustStatus().Storage.Damaged)
		require.NoError(t, s.reload(routeUnrouted(true)))
		w.finish(time.Second)
	})
}
