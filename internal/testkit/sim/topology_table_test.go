package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

// TestSimulationOfTables runs one to three relays that read one outbox table, under random faults. They deliver to
// their own sinks, along a chain of relays, or down to sites.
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

// readTable makes a tier's relays read the outbox table, one at a time. They share one name, which is the origin of the
// messages.
func (s *topology) readTable(t *tier) {
	t.readsTable = true
	s.table.replicas = t.hosts
	for _, h := range t.hosts {
		h.table = s.table
		h.origin = t.name
		h.hasSiblings = true
	}
}

// readsRowOf reports whether a tier gets a message from the outbox table. A head office also gets messages from its
// shops.
func (t *tier) readsRowOf(m *message) bool { return t.readsTable && m.primary.table != nil }

// connectTable adds the simulated outbox table to a relay's config, as a source.
func connectTable(c *config.Config) {
	c.Sources = []config.SourceEntry{{Name: "outbox", Kind: config.SourcePostgres, Outbox: config.Outbox{
		Postgres: "postgres://" + databaseIP + "/app?table=outbox",
		Poll:     200 * time.Millisecond, // the default would cost the test five times as many polls
		Timeout:  databaseTimeout,
	}}}
}

// A deletion is the messages of some rows that a relay deleted from the outbox table, with the messages that each
// application had at that moment.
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
	if len(apps) == 0 && !m.atRisk[badRowDiscarded] && !m.atRisk[unwantedCopy] && !s.mayBeSuperseded(m) {
		s.problem("DELETED", "the row of %s, which no sink takes; %s", m.ID, m.describe())
	}
	for _, a := range apps {
		lostAfterwards := a.sink == toStream && m.atRisk[notReplicated]
		if !have.ended(a, m) && !lostAfterwards {
			s.problem("DELETED", "the row of %s, which %s does not have; %s", m.ID, a, m.describe())
		}
	}
}

// probeDeadRow checks that a dead letter's row stays in the outbox table even after the relay's disk is wiped, and
// holds up no other row. It must be the only row that stays. The dead letter is replayed later.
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
