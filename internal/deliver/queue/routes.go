package queue

import (
	"cmp"
	"context"
	"iter"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// Routes say which of the journal's records a queue reads. They do not change once the queue is open.
type Routes struct {
	Own    string // the route that only this queue reads
	Shared string // a second route, which other queues read too; may be empty
	Since  uint64 // no record before this position is the queue's
	// Address, if set, replaces the address of each message that the queue parks. A parked copy of a shared
	// record is then for this queue alone, even after an export.
	Address string

	journal *journal.Journal
	delayed string // the route that counts the delayed messages on Own
}

// Of returns the queue's records in an entry, or nil if the entry has none.
func (r *Routes) Of(e *journal.Entry) *journal.Route {
	switch {
	case e.Place.Position < r.Since:
		return nil
	case r.Shared == "":
		return e.Route(r.Own)
	}
	return routing.Union(e.Route(r.Own), e.Route(r.Shared))
}

// Total returns all that had been routed to the queue at a head.
func (r *Routes) Total(head journal.Head) journal.Tally {
	if r.Shared == "" {
		return head.Totals.Of(r.Own)
	}
	return head.Totals.Of(r.Own).Plus(head.Totals.Of(r.Shared))
}

// CursorAt returns a cursor moved to a head, with no change to its skip hash.
func (r *Routes) CursorAt(c Cursor, head journal.Head) Cursor {
	c.Position = head.Position
	c.Routed = r.Total(head).Count
	c.Delayed = head.Totals.Of(r.delayed)
	if r.Shared != "" {
		c.Own = head.Totals.Of(r.Own)
	}
	return c
}

// Ahead returns a cursor moved to a head if no record between them is on these routes. Otherwise it returns the
// cursor as it is.
func (r *Routes) Ahead(c Cursor, head journal.Head) Cursor {
	if c.Routed == r.Total(head).Count && c.Position < head.Position {
		return r.CursorAt(c, head)
	}
	return c
}

// Scan yields entries from a place up to a position. They include all that have any of the queue's records.
func (r *Routes) Scan(ctx context.Context, from journal.Place, to uint64) iter.Seq2[*journal.Entry, error] {
	return r.scanInto(ctx, nil, from, to)
}

func (r *Routes) scanInto(
	ctx context.Context, buffers *journal.Buffers, from journal.Place, to uint64,
) iter.Seq2[*journal.Entry, error] {
	entries := r.journal.ScanInto(buffers, from, to)
	if r.Shared != "" {
		// Many queues read a shared route, each with few records among much other traffic. Their batches
		// share memory, so they take no buffers.
		entries = r.journal.ScanRoutes(from, to, r.Own, r.Shared)
	}
	return func(yield func(*journal.Entry, error) bool) {
		for e, err := range entries {
			err = cmp.Or(err, ctx.Err())
			if !yield(e, err) || err != nil {
				return
			}
		}
	}
}

// Entries yields the entries that have any of the queue's records, and that hold any of some positions.
func (r *Routes) Entries(ctx context.Context, wanted *positions.Bitmap) iter.Seq2[*journal.Entry, error] {
	return func(yield func(*journal.Entry, error) bool) {
		reader := wanted.Reader()
		for _, run := range wanted.Cover() {
			for e, err := range r.Scan(ctx, journal.Place{Position: run.First}, run.End) {
				if err != nil {
					yield(nil, err)
					return
				}
				if r.Of(e) != nil && reader.Any(e.Place.Position, e.End().Position) && !yield(e, nil) {
					return
				}
			}
		}
	}
}

// Freed reports whether any record on the queue's own route in [from, to) may have been freed.
func (r *Routes) Freed(from, to uint64) (bool, error) {
	for _, s := range r.journal.Segments() {
		if s.End <= from || s.First >= to {
			continue
		}
		summary, err := r.journal.Summary(s)
		if err != nil {
			return false, err
		}
		if summary.Routes[r.Own].FreedTo > from {
			return true, nil
		}
	}
	return from < r.journal.First(), nil
}
