// Package operate carries out an operator's commands: search, replay and discard. It also drops the copies of a
// source's messages, and writes the text of status.
//
// Invariants:
//   - A record has one name at a destination, its ref, and keeps that name when it is parked or requeued. A search
//     goes in the order of refs, so its pages show each record once, even if the record moves meanwhile.
//   - A record's state comes from forward.View or the parked store, the same sources that delivery uses.
//   - A command that carries a dry run's token changes nothing that the dry run did not count.
//   - Status is computed from a snapshot. It reads no message, however large the backlog.
//
// Nothing here runs on the event loop, so delivery goes on during a command. The caller runs one command at a time.
package operate

import (
	"fmt"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/storage"
)

// An Operator carries out searches, replays and discards on one data directory, and describes its status. It is safe
// for concurrent use.
type Operator struct {
	dir     *storage.Dir
	queues  *queue.Set
	ledgers *forward.Set
	deduper *deduper.Deduper
	intake  *intake.Intake

	// requeued caches, for each segment of the journal of messages, the range of positions at which its requeued
	// records were first stored. With it, a search reads only the segments that can have results.
	requeued spans
	// history caches, for each segment of the webhook history, the range of positions at which its messages were first
	// stored. With it, a search reads only the segments that can have results.
	history spans
	// changes is like history, for the changes that operators made to messages.
	changes spans
}

// New returns an operator.
func New(dir *storage.Dir, queues *queue.Set, ledgers *forward.Set, d *deduper.Deduper, in *intake.Intake) *Operator {
	return &Operator{dir: dir, queues: queues, ledgers: ledgers, deduper: d, intake: in}
}

// NoSuchDestination returns the error that says that no destination has this name.
func NoSuchDestination(name string) error {
	return fmt.Errorf("%w: no destination is named %q; `relay status` lists them", api.ErrNotFound, name)
}

// ledgersOf returns a destination's ledger, which tracks the states of its records. For a destination with sites, it
// returns the ledger of each site.
func (o *Operator) ledgersOf(d *Destination) (ledgers []*forward.Ledger) {
	if d.Fleet == nil {
		return []*forward.Ledger{o.ledgers.Ledger(d.Name)}
	}
	for _, site := range d.Fleet.Sites.Sites() {
		ledgers = append(ledgers, site.Ledger())
	}
	return ledgers
}

// allLedgersOf returns every ledger of a destination. For a destination with sites, these are the ledger of each site,
// and the destination's own ledger, which tracks each broadcast once more.
func (o *Operator) allLedgersOf(d *Destination) []*forward.Ledger {
	if d.Fleet == nil {
		return o.ledgersOf(d)
	}
	return append(o.ledgersOf(d), d.Fleet.Sites.Broadcasts())
}

// Messages returns a number of messages in words, such as "1 message" or "5 messages".
func Messages(n uint64) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}
