package queue

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// A Change is what one commit does to one queue: it parks or discards queued records, and updates or removes parked
// messages. Its zero value is empty.
type Change struct {
	// InDoubt is set if the receiver may already have the records that this change parks or discards. The hash in each
	// mark then ignores that those records have left the queue, until the receiver's mark is known. So that mark can
	// still be verified.
	InDoubt bool
	// Lost is set if the messages that this change removes must be reported as lost, and not as discarded. Set it
	// before adding any message.
	Lost bool

	parked  parked.Change
	skipped []uint64
	tallies tallies
	// finished has copies of the parked messages that were delivered or proved to be duplicates. The copies go to the
	// journal, so that searches can find them.
	finished routing.Requeue
	report   receipts.Report
	bytes    int
}

// Empty reports whether the change does nothing.
func (c *Change) Empty() bool { return len(c.skipped) == 0 && c.parked.Empty() }

// Skipped returns the positions of the records that this change parks or discards, in the order in which they were
// added.
func (c *Change) Skipped() []uint64 { return c.skipped }

// First returns the position of the first record that this change parks or discards, and whether there is one.
func (c *Change) First() (uint64, bool) {
	if len(c.skipped) == 0 {
		return 0, false
	}
	return c.skipped[0], true
}

// Bytes returns about how much room the change takes, in memory or on disk.
func (c *Change) Bytes() int { return c.bytes }

// Discard takes a record out of the queue, and does not park a copy.
func (c *Change) Discard(position uint64, e *envelope.Envelope, l routing.Lineage) {
	c.skip(position, routing.Tally(e))
	c.report.Add(&l, c.discarded())
}

// CountDropped counts one of the messages that c discards or removes as dropped to make room.
func (c *Change) CountDropped() { c.tallies.dropped++ }

// discarded returns the state to report for a message that is removed undelivered.
func (c *Change) discarded() envelope.State {
	if c.Lost {
		return envelope.Lost
	}
	return envelope.Discarded
}

// Supersede takes a record out of the queue, because a newer record with the same key replaces it. bytes is the size of
// the record's payload.
func (c *Change) Supersede(position uint64, bytes int, source routing.Source) {
	c.skip(position, journal.Tally{Count: 1, Bytes: uint64(bytes)})
	c.tallies.superseded++
	c.report.Add(&routing.Lineage{Source: source}, envelope.Superseded)
}

// Park takes a record out of the queue, and parks a copy of it. The copy gets the given state in the parked store, and
// the given reason for that state.
func (c *Change) Park(position uint64, e *envelope.Envelope, l routing.Lineage, as parked.Message) {
	c.skip(position, routing.Tally(e))
	c.report.Add(&l, ReceiptState(&as))
	as.Envelope = e.Clone()
	as.Lineage = l
	c.parked.Add = append(c.parked.Add, as)
}

func (c *Change) skip(position uint64, tally journal.Tally) {
	c.skipped = append(c.skipped, position)
	c.tallies.skipped = c.tallies.skipped.Plus(tally)
	c.bytes += parked.IndexBytes + int(tally.Bytes)
}

// Update gives the parked message m a new state, reason and due time, taken from the argument "as". The message keeps
// the higher of m.Attempts and as.Attempts.
func (c *Change) Update(m *parked.Message, as parked.Message) {
	c.report.Add(&m.Lineage, ReceiptState(&as))
	as.Ref = m.Ref
	as.Replay = m.Replay
	as.Attempts = max(as.Attempts, m.Attempts)
	c.parked.Update = append(c.parked.Update, as)
	c.bytes += parked.IndexBytes
}

// Remove discards a parked message.
func (c *Change) Remove(m *parked.Message) { c.remove(m, c.discarded()) }

// Delivered removes a parked message that has been delivered. A copy stays in the journal, for searches to find.
func (c *Change) Delivered(m *parked.Message) {
	c.remove(m, envelope.Delivered)
	c.tallies.delivered++
	c.finished.Add(&m.Envelope, m.Lineage, routing.Meta{Flags: routing.Delivered, Attempts: m.Attempts}, m.Destination)
}

// duplicate removes a parked message that has proved to be a duplicate.
func (c *Change) duplicate(m *parked.Message) {
	c.remove(m, envelope.Delivered)
	c.tallies.duplicates++
	c.finished.Add(&m.Envelope, m.Lineage, routing.Meta{Flags: routing.Duplicate}, m.Destination)
}

func (c *Change) remove(m *parked.Message, end envelope.State) {
	c.report.Add(&m.Lineage, end)
	c.parked.Remove = append(c.parked.Remove, m.Ref)
	c.bytes += parked.IndexBytes + len(m.Data)
}

// ReceiptState returns the state to report for a parked message in a receipt: dead, delayed or retrying.
func ReceiptState(m *parked.Message) envelope.State {
	switch m.State {
	case parked.Dead:
		return envelope.Dead(m.Reason)
	case parked.Delayed:
		return envelope.Delayed
	default:
		return envelope.Retrying
	}
}
