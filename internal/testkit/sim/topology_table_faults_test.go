package sim

import (
	"slices"
	"time"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

// badRowDiscarded marks a message that no sink needs any more.
const badRowDiscarded = "an operator discarded the dead letter of its bad row"

// addTableFaults returns the faults that may happen to an outbox table, and to the relay that reads it.
func (s *topology) addTableFaults() *feature {
	replicas := s.tiers[0]
	if s.chance(4) {
		limit := pick(s.rand, 80*config.KiB, 120*config.KiB)
		for _, h := range replicas.hosts {
			h.edit(func(c *config.Config) { c.Destinations[0].MaxPendingBytes = limit })
		}
	}
	faults := []func(){
		s.killReader, s.wipeReader, s.wipeReader, s.cutDatabase, s.cutDatabase, s.breakLock,
		s.commitLate, s.commitLate, s.rollBack, s.insertBadRow, s.lockRow,
	}
	if s.chance(3) {
		faults = append(faults, s.truncateTable, s.restoreTable)
	}
	faults = slices.DeleteFunc(faults, func(func()) bool { return s.chance(4) })
	return &feature{faults: slices.Concat(faults, faults), probe: s.probeDeadRow}
}

func (s *topology) killReader() { s.strike(s.table.lastReader(), anyEnding(s.rand)) }

func (s *topology) wipeReader() {
	h := s.table.lastReader()
	s.strike(h, s.losing(h, wiped, memfs.New(), isSettled))
}

// cutDatabase cuts the relay that reads the outbox table, or every relay that could, off from the database. They go on
// sending the messages that they have.
func (s *topology) cutDatabase() {
	t := s.tiers[0]
	hosts := pick(s.rand, []*host{s.table.lastReader()}, t.hosts)
	to := pick(s.rand, refused, blackhole, lostReplies)
	t.lostSink.Add(1)
	for _, h := range hosts {
		s.setImpairment(route{h.ip, databaseIP}, to)
	}
	s.after(func() {
		for _, h := range hosts {
			s.setImpairment(route{h.ip, databaseIP}, unimpaired)
		}
		s.endTakeover()
	})
}

// breakLock ends the connection of the relay that has the outbox table's lock, as a restart of the database does.
func (s *topology) breakLock() {
	s.logf("the table's lock is broken")
	s.tiers[0].lostSink.Add(1)
	s.table.rows.BreakLock()
	s.later(0, s.endTakeover)
}

// endTakeover waits until the relay that was reading the outbox table knows that it has lost the lock. Until then, two
// relays may send the table's messages.
func (s *topology) endTakeover() {
	s.sleepFree(databaseTimeout + 2*time.Second)
	s.model.noteAll(s.tiers[0].name + interrupted)
	s.tiers[0].lostSink.Add(-1)
}

// commitLate keeps a transaction open while later rows commit. Right after its commit, the application inserts another
// row with the same key, which must not overtake the late row.
func (s *topology) commitLate() {
	h := s.table.replicas[0]
	late := s.probeMessage(h, "")
	next := s.probeMessage(h, "")
	s.model.update([]*message{late, next}, func(m *message) {
		m.Key = "late-" + late.ID
		m.commitsLate = true
	})
	tx := s.table.begin(late)
	s.after(func() {
		s.logf("the transaction of %s commits: %t", late.ID, tx.commit())
		s.table.begin(next).commit()
	})
}

// rollBack inserts a row into the outbox table and later rolls it back, which leaves a gap in the sequence numbers.
func (s *topology) rollBack() {
	s.after(s.table.begin(s.probeMessage(s.table.replicas[0], "")).tx.Rollback)
}

func (s *topology) insertBadRow() {
	s.table.begin(s.probeMessage(s.table.replicas[0], bad)).commit()
}

// lockRow inserts a row into the outbox table, and keeps the row locked for a while.
func (s *topology) lockRow() {
	m := s.invent(s.table.replicas[0])
	tx := s.table.begin(m)
	s.after(s.table.rows.LockRow(s.table.backUp().lastSeq))
	tx.commit()
}

func (s *topology) truncateTable() {
	s.logf("the table is truncated")
	s.table.reset(tableBackup{})
}

func (s *topology) restoreTable() {
	s.logf("the table is backed up")
	backup := s.table.backUp()
	s.tiers[0].lostSink.Add(1)
	s.after(func() {
		s.logf("the table is restored, up to seq %d", backup.lastSeq)
		s.table.rows.BreakLock()
		s.table.reset(backup)
		s.endTakeover()
	})
}
