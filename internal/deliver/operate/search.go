package operate

import (
	"context"
	"fmt"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// Search returns one page of the messages that a query picks.
//
// A record can move from the journal to the parked store, and from there to a later position in the journal. Search
// looks in those three places in that order, with one snapshot of which records have left their queues. So it also
// finds a record that moves during the search.
func (o *Operator) Search(ctx context.Context, s *Snapshot, q api.Query) (api.Page, error) {
	result := api.Page{Messages: []api.Message{}}
	sel, err := o.checkFilter(s, &q.Filter)
	if err != nil {
		return result, err
	}
	p := newPage(sel.from(), q.Limit, q.Details)
	if sel.ref != nil {
		p.last = sel.ref.home
	}
	if q.After != "" {
		var ok bool
		p.from, ok = sel.resume(q.After)
		if !ok {
			return result, fmt.Errorf("%w: after must be the next of an earlier page", api.ErrInvalid)
		}
	}

	rows := o.rowReader(s, &sel)
	rows.addValues(s)
	if err := o.searchHomes(ctx, rows, p); err != nil {
		return result, err
	}
	if err := o.searchParked(ctx, &sel, p); err != nil {
		return result, err
	}
	if err := o.searchRequeued(ctx, rows, p); err != nil {
		return result, err
	}
	if err := o.searchDiscarded(ctx, &sel, p); err != nil {
		return result, err
	}
	if err := o.searchHistory(ctx, &sel, p); err != nil {
		return result, err
	}
	list := !q.Brief && q.Details && (q.ID != "" || q.Ref != "")
	if !q.Brief {
		if err := o.addHistory(ctx, s, p.found, list); err != nil {
			return result, err
		}
	}
	if list {
		if err := o.addChanges(ctx, p.found); err != nil {
			return result, err
		}
	}

	for _, f := range p.found {
		f.Node = o.intake.Node()
		result.Messages = append(result.Messages, f.Message)
	}
	if p.end != nil {
		result.Next = sel.next(*p.end)
	}
	return result, nil
}

// searchHomes adds to the page the records that are still at the journal position where they were first stored (their
// home).
func (o *Operator) searchHomes(ctx context.Context, rows *rowReader, p *page) error {
	for e, err := range scan(ctx, o.dir.Messages, rows.sel.ID, rows.start(p.from), o.dir.Messages.Head().Position) {
		if err != nil || p.last.Before(e.Place.Position) {
			return err
		}
		if e.Route(routing.Requeues) == nil {
			if _, err := rows.rowsOf(e, func(r *row) bool { return p.addRow(r) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// addRow adds a record to the page of results. It returns false once the page cannot take any record that was first
// stored later than this record.
func (p *page) addRow(r *row) bool {
	m := api.Message{State: r.state}
	status := &r.at.Gate
	switch r.state {
	case api.Delivered:
		m.Attempts = max(1, routing.MetaOf(r.entry).Attempts)
	case api.Forwarded:
		m.Attempts = 1
		m.Remote = remote(r.at.records.Remote(r.position))
	case api.Pending:
		m.LastError = status.LastError
		m.NextAttemptAt = status.NextAttemptAt
		if r.position < r.at.Sender.FailedTo {
			m.Attempts = status.Failures
		}
		m.Attempts = max(m.Attempts, r.at.records.Queue().Attempts(r.position))
	}
	p.add(r.ref, r.Envelope, m, true)
	return r.ref.home <= p.last
}

func (o *Operator) searchParked(ctx context.Context, sel *selector, p *page) error {
	for m, err := range o.dir.Parked.Scan(ctx, p.from.cursor(), sel.scope) {
		if err != nil {
			return err
		}
		r := parkedRef(&m)
		if m.Home > p.last || (p.end != nil && r.home == p.end.home && r.serial > p.end.serial) {
			break
		}
		if !sel.picksParked(&m) {
			continue
		}
		found := api.Message{State: parkedState(m.State), Attempts: m.Attempts, Reason: parkedReason(&m)}
		found.LastError, found.Reply = m.Cause()
		due := m.Due.UTC()
		if m.State != parked.Dead && m.State != parked.Behind {
			found.NextAttemptAt = &due
		}
		p.add(r, &m.Envelope, found, true)
	}
	return nil
}

// searchRequeued adds to the page the records that were written to the journal again, for example after being parked.
// The page is in the order of the positions where records were first stored, but these records now lie later, so they
// need a search of their own.
func (o *Operator) searchRequeued(ctx context.Context, rows *rowReader, p *page) error {
	j := o.dir.Messages
	start := rows.start(p.from)
	relevant := func(s journal.Segment) bool {
		summary, known := j.KnownSummary(s)
		return s.End > start && (!known || summary.Routes[routing.Requeues].Tally.Count > 0)
	}
	homes := func(e *journal.Entry) (lowest, highest routing.Location) {
		lowest = routing.MaxLocation
		if e.Route(routing.Requeues) != nil {
			lineages := routing.LineagesOf(e)
			for i := range e.Count {
				lowest = min(lowest, lineages.Home(i))
				highest = max(highest, lineages.Home(i))
			}
		}
		return lowest, highest
	}
	return o.requeued.visit(ctx, j, rows.sel.ID, relevant, homes, p, func(e *journal.Entry) error {
		_, err := rows.rowsOf(e, func(r *row) bool {
			p.addRow(r)
			return true
		})
		return err
	})
}
