package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

// TestSimulationOfTables is TestSimulationOfTopologies for a first tier of one to three replicas that read one table.
// They deliver to their own sinks, along a chain, or down to sites.
func TestSimulationOfTables(t *testing.T) {
	t.Parallel()
	runSeeds(t, func(t *testing.T, seed uint64) tally {
		s := newTopology(t, seed)
		s.table = newTable(s.world, s.noteDeletion)
		replicas := pick(s.rand, 1, 2, 2, 3, 3)
		switch s.rand.IntN(5) {
		case 0, 1:
			s.latest = false
			s.addLastTier("p", replicas, true, s.anySinks())
		case 2, 3:
			s.addTier("p", replicas, true, pick(s.rand, nil, nil, []string{toFile})...)
			s.addChain()
		default:
			s.chooseSites(t)
		}
		s.addFeature("table", s.addTableFaults())
		return s.playWithFeatures()
	})
}

// readTable makes a tier's relays the replicas on the table. They share one name, which is the origin of the messages.
func (s *topology) readTable(t *tier) {
	t.readsTable = true
	s.table.replicas = t.hosts
	for _, h := range t.hosts {
		h.table = s.table
		h.origin = t.name
		h.hasSiblings = true
	}
}

// readsRowOf reports whether a tier takes a message from the table. A head office also gets messages from its shops.
func (t *tier) readsRowOf(m *message) bool { return t.readsTable && m.primary.table != nil }

// connectTable adds the table to a replica's config.
func connectTable(c *config.Config) {
	c.Sources = []config.Outbox{{
		Name:     "outbox",
		Postgres: "postgres://" + databaseIP + "/app?table=outbox",
		Poll:     200 * time.Millisecond, // the default would cost the test five times as many polls
		Timeout:  databaseTimeout,
	}}
}

// A deletion is some rows that a relay deleted, with what each application had at that moment.
type deletion struct {
	messages []*message
	have     holdings
}

func (s *topology) noteDeletion(messages []*message) {
	have := s.holdings()
	for _, a := range appsOf(s.tiers...) {
		have.read(a)
	}
	s.deletions = append(s.deletions, deletion{messages, have})
}

// observeTable makes sure that no row has been deleted before its message was delivered everywhere, or discarded.
func (s *topology) observeTable() {
	s.table.mu.Lock()
	deletions := s.deletions
	s.deletions = nil
	s.table.mu.Unlock()

	left := s.table.left()
	for _, d := range deletions {
		s.model.update(d.messages, func(m *message) { m.settled = m.settled || !slices.Contains(left, m.ID) })
		for _, m := range s.model.snapshot(func(m *message) bool { return slices.Contains(d.messages, m) }) {
			s.checkDeletion(m, d.have)
		}
	}
}

func (s *topology) checkDeletion(m *message, have holdings) {
	apps := slices.DeleteFunc(appsOf(s.path(m)...), func(a app) bool { return !a.takes(m) })
	if len(apps) == 0 && !m.atRisk[badRowDiscarded] && !m.atRisk[unwantedCopy] && !s.latest {
		s.problem("DELETED", "the row of %s, which no sink takes; %s", m.ID, m.describe())
	}
	for _, a := range apps {
		lostAfterwards := a.sink == toStream && m.atRisk[notReplicated]
		if !have.ended(a, m) && !lostAfterwards {
			s.problem("DELETED", "the row of %s, which %s does not have; %s", m.ID, a, m.describe())
		}
	}
}

// probeDeadRow demands that a dead letter's row outlasts the disk that has the letter, and holds up no other row. It is
// the only row that stays. The next drain replays the letter.
func (s *topology) probeDeadRow() {
	h := s.table.lastReader()
	dead := s.probeMessage(h, bad)
	onlyDeadIsLeft := func() bool { return slices.Equal(s.table.left(), []string{dead.ID}) }
	s.send(dead)
	for _, when := range []string{"before", "after"} {
		s.send(s.probeMessage(h, ""))
		if !s.within(2*time.Minute, onlyDeadIsLeft) {
			s.problem("ROWS LEFT", "%s a wipe the table has %v, and must have only %s", when, s.table.left(), dead.ID)
		}
		if when == "before" {
			h.crash(s.losing(h, wiped, memfs.New(), isSettled), 0)
		}
	}
	if s.arrivedEverywhere(dead) {
		s.problem("UNWANTED", "the bad row of %s is delivered with no replay", dead.ID)
	}
}
