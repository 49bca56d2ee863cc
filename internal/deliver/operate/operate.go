// Package operate is what an operator sees and does: search, replay and discard, and the words of status.
//
// Invariants:
//   - A record has one name at a destination, its ref, through parking and requeueing. Searches go in
//     the order of refs, so pages give each record once, whatever becomes of it meanwhile.
//   - A record's state comes from forward.View or the parked store, as it does for delivery.
//   - A selection that carries a dry run's token takes nothing that the dry run did not count.
//   - Status is a function of a snapshot. It reads no message, whatever the backlog.
//
// Nothing here runs on the event loop, so delivery goes on. The caller runs one command at a time.
package operate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// An Operator works on one data directory. It is safe for concurrent use.
type Operator struct {
	dir     *storage.Dir
	queues  *queue.Set
	ledgers *forward.Set
	deduper *deduper.Deduper
	intake  *intake.Intake

	requeued, history spans
}

// New returns an operator.
func New(dir *storage.Dir, queues *queue.Set, ledgers *forward.Set, d *deduper.Deduper, in *intake.Intake) *Operator {
	return &Operator{dir: dir, queues: queues, ledgers: ledgers, deduper: d, intake: in}
}

// NoSuchDestination returns the error for a name that is not a destination's.
func NoSuchDestination(name string) error {
	return fmt.Errorf("%w: no destination is named %q; `relay status` lists them", api.ErrNotFound, name)
}

// check refuses a filter that names a destination which the node knows nothing of, or a malformed ref.
func (o *Operator) check(s *Snapshot, f *api.Filter) (selector, error) {
	if name := f.Destination; name != "" && (s.find(name) == nil || routing.Owner(name) != name) &&
		!slices.ContainsFunc(
			o.dir.Parked.Destinations(),
			func(queue string) bool { return routing.Owner(queue) == name },
		) {
		return selector{}, NoSuchDestination(name)
	}
	if f.Site != "" &&
		!slices.ContainsFunc(
			s.Destinations,
			func(d Destination) bool { return d.Fleet != nil && d.Fleet.Sites.Has(f.Site) },
		) &&
		!slices.ContainsFunc(
			o.dir.Parked.Destinations(),
			func(queue string) bool { return strings.HasSuffix(queue, ":"+f.Site) },
		) {
		return selector{}, fmt.Errorf(
			"%w: no destination has a site named %.80q; `relay sites` lists them",
			api.ErrNotFound,
			f.Site,
		)
	}
	return newSelector(f)
}

// ledgersOf returns a destination's ledger or, if it has sites, their ledgers.
func (o *Operator) ledgersOf(d *Destination) (ledgers []*forward.Ledger) {
	if d.Fleet == nil {
		return []*forward.Ledger{o.ledgers.Ledger(d.Name)}
	}
	for _, site := range d.Fleet.Sites.Sites() {
		ledgers = append(ledgers, site.Ledger())
	}
	return ledgers
}

// Messages returns a count with its noun.
func Messages(n uint64) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}
