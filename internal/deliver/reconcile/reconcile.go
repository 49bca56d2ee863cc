// Package reconcile searches the backlogs for the states of messages that no delivery or commit reports in a receipt.
// There are two such cases. A duplicate gets the state of its first copy, so that copy must be found. A record that
// damage or a crash has destroyed must be reported as lost.
//
// This package only finds records. Package receipts decides which receipts follow from the findings, and keeps track of
// the messages that move during a search.
package reconcile

import (
	"context"
	"log/slog"

	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// A Backlog gives a Reconciler the messages of one destination, or of one site.
type Backlog struct {
	Ledger *forward.Ledger
	Sink   bool // set if the destination is a sink, so that its messages go through dedupe
}

// A Reconciler searches one data directory for lost records, and for the first copies of duplicates. Only one goroutine
// may use it.
type Reconciler struct {
	dir     *storage.Dir
	ledgers *forward.Set
	deduper *deduper.Deduper
	log     *slog.Logger

	started bool // set once a call to Run has succeeded
	damage  int  // how many damaged ranges were known when the last successful search began
}

// New returns a reconciler. Call it before dedupe checks any message.
func New(dir *storage.Dir, ledgers *forward.Set, d *deduper.Deduper, log *slog.Logger) *Reconciler {
	if dir.Messages.RecoveredPastDamage() {
		dir.Receipts.LoseUnaliasedDuplicates()
	}
	return &Reconciler{dir: dir, ledgers: ledgers, deduper: d, log: log}
}

// Run brings the receipts up to date. backlogs must have every backlog of the node. Run may have to read all of them,
// but usually reads nothing. Call it about once a second.
func (a *Reconciler) Run(ctx context.Context, backlogs []Backlog) error {
	// Ignore the result. The call records any new damage, and must do so before more records are added to the journal.
	a.dir.ClaimsInDoubt()
	damage := a.dir.Damaged()
	for _, b := range backlogs {
		reporter := a.dir.Receipts.Reporter(b.Ledger.Queue().Name())
		if !a.started {
			if err := a.repeatDead(ctx, b.Ledger.Queue(), reporter); err != nil {
				return err
			}
		}
		if damage != a.damage || missesRecords(b.Ledger, reporter) {
			if err := a.findLost(ctx, b.Ledger, reporter); err != nil {
				return err
			}
		}
	}
	a.started = true
	a.damage = damage
	a.dir.Receipts.Reconciled()
	return a.followDuplicates(ctx, backlogs)
}

// repeatDead reports the state of each of a queue's dead letters again, for the receipts. A crash can lose the first
// report, and no other code would repeat it.
func (a *Reconciler) repeatDead(ctx context.Context, q *queue.Queue, reporter *receipts.Reporter) error {
	if q.Parked().Count[parked.Dead] == 0 || reporter.Unsettled() == 0 {
		return nil
	}
	for m, err := range a.dir.Parked.Scan(ctx, parked.Cursor{}, parked.Only(q.Name(), parked.Dead)) {
		if err != nil {
			return err
		}
		var report receipts.Report
		report.Add(&m.Lineage, queue.ReceiptState(&m))
		reporter.Repeat(&report)
	}
	return nil
}

// missesRecords reports whether a backlog seems to have lost records: more of its messages are listed as unsettled than
// it holds. A commit in progress can also cause that for a moment. This is harmless, because the search for lost
// records then finds nothing.
func missesRecords(l *forward.Ledger, reporter *receipts.Reporter) bool {
	listed := reporter.Stored()
	if listed == 0 {
		return false
	}
	c := l.Counts()
	return min(listed, reporter.Stored()) > c.Undelivered()+c.Parked.Count[parked.Dead]
}

// findLost reports as lost the unsettled messages that a backlog no longer has. It reads the whole backlog.
//
// A record can move from the journal to the parked store, and from there to the journal's end. findLost searches those
// three places in the same order, and keeps storage from freeing records meanwhile. So it does not miss a record that
// moves during the search.
func (a *Reconciler) findLost(ctx context.Context, l *forward.Ledger, reporter *receipts.Reporter) error {
	name := l.Queue().Name()
	everRouted := a.dir.Messages.Head().Totals.Of(name).Count > 0
	if reporter.Unsettled() == 0 && (!a.dir.Receipts.Unreconciled() || !everRouted) {
		return nil
	}

	defer a.dir.Pin()()
	lost, err := reporter.Reconcile(func(search *receipts.Reconciliation) error {
		from := l.FirstUnsettled()
		view := l.Snapshot(nil)
		head := a.dir.Messages.Head().Position
		if err := findInJournal(ctx, search, l.Queue().Routes(), view, from, head); err != nil {
			return err
		}
		for m, err := range a.dir.Parked.Scan(ctx, parked.Cursor{}, parked.Only(name)) {
			if err != nil {
				return err
			}
			var sources routing.Sources
			sources.Add(m.Source)
			search.FoundOwn(sources)
		}
		// This node may have dropped its copy of a forwarded record at any time during the search. So use a new
		// snapshot of the ledger to check which records are still forwarded.
		now := l.Snapshot(nil)
		search.FoundAliased(func(p uint64) bool { return now.State(p, routing.Meta{}) == forward.Forwarded })
		return findInJournal(ctx, search, l.Queue().Routes(), view, head, a.dir.Messages.Head().Position)
	})
	if lost > 0 {
		a.log.Warn("messages from the link are lost here, and their senders will send them again",
			"destination", name, "messages", lost)
	}
	return err
}

// findInJournal tells the reconciliation which records in [from, to) are queued or forwarded, and so are not lost.
func findInJournal(
	ctx context.Context, search *receipts.Reconciliation, routes *queue.Routes, view *forward.View, from, to uint64,
) error {
	for e, err := range routes.Scan(ctx, journal.Place{Position: from}, to) {
		if err != nil {
			return err
		}
		if route := routes.Of(e); route != nil {
			search.Found(unsettledSources(e, route, view))
		}
		if own := e.Route(routes.Own); own != nil {
			search.FoundOwn(unsettledSources(e, own, view))
		}
	}
	return nil
}

func unsettledSources(e *journal.Entry, route *journal.Route, view *forward.View) (sources routing.Sources) {
	meta := routing.MetaOf(e)
	lineages := routing.LineagesOf(e)
	lineages.AddSources(&sources, route, func(p uint64) bool { return isUnsettled(view.State(p, meta)) })
	return sources
}

func isUnsettled(s forward.State) bool { return s == forward.Queued || s == forward.Forwarded }
