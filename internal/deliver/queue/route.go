package queue

import (
	"iter"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// Reaches reports whether the queue was there when a record was stored. A site's begins with its invite.
func (q *Queue) Reaches(position uint64) bool {
	return q.site == nil || position >= q.site.since.Load()
}

// Route returns the records of an entry that are for the queue, or nil.
func (q *Queue) Route(e *journal.Entry) *journal.Route {
	switch {
	case q.site == nil:
		return e.Route(q.name)
	case !q.Reaches(e.Place.Position):
		return nil
	}
	return routing.Union(e.Route(q.name), e.Route(q.site.fleet.name))
}

// total returns all that was ever routed to the queue.
func (q *Queue) total(head journal.Head) journal.Tally {
	if q.site == nil {
		return head.Totals.Of(q.name)
	}
	return head.Totals.Of(q.name).Plus(head.Totals.Of(q.site.fleet.name))
}

// cursorAt returns a cursor moved to a head, with no change to its skip hash.
func (q *Queue) cursorAt(c Cursor, head journal.Head) Cursor {
	c.Position = head.Position
	c.Routed = q.total(head).Count
	c.Delayed = head.Totals.Of(q.delayed)
	if q.site != nil {
		c.Addressed = head.Totals.Of(q.name)
	}
	return c
}

// scan is the journal's ScanInto. For a site it passes over the segments that have nothing for it,
// and takes no buffers, since a batch's blocks are then shared.
func (q *Queue) scan(buffers *journal.Buffers, from journal.Place, to uint64) iter.Seq2[*journal.Entry, error] {
	j := q.dir.Messages
	if q.site == nil {
		return j.ScanInto(buffers, from, to)
	}
	return func(yield func(*journal.Entry, error) bool) {
		segments := j.Segments()
		for _, s := range segments[:max(len(segments)-1, 0)] {
			if s.End <= from.Position || s.First >= to {
				continue
			}
			summary, known := j.KnownSummary(s)
			if !known || summary.Routes[q.name].Tally.Count+summary.Routes[q.site.fleet.name].Tally.Count > 0 {
				continue
			}
			for e, err := range j.Scan(from, s.First) {
				if !yield(e, err) || err != nil {
					return
				}
			}
			from = journal.Place{Position: s.End}
		}
		j.Scan(from, to)(yield)
	}
}
