package queue

import (
	"cmp"
	"context"
	"iter"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// Routes say which of the journal's records a queue reads. A route is a name with which the journal labels records,
// usually a destination's name. A queue's Routes do not change once the queue is open.
type Routes struct {
	Own    string // the route that only this queue reads
	Shared string // a second route, which other queues read too; may be empty
	// Since is the position at which the queue began. An earlier record is queued only if it is on the Shared route,
	// and Queue.Reopen has queued it.
	Since uint64
	// Address, if set, replaces the To field (the site's name) of each message that the queue parks. A parked copy of a
	// record from the Shared route is then for this queue's site only, even after an export.
	Address string
	// Gaps must be set if Shared is. It is the same for all the queues that read that route.
	Gaps *Gaps

	journal *journal.Journal
	delayed string // the name of the extra route that counts the queue's own messages that have a delay
}

// Of returns which records of a journal entry belong to the queue, or nil if none does.
func (r *Routes) Of(e *journal.Entry) *journal.Route {
	switch {
	case r.Shared == "":
		return e.Route(r.Own)
	case e.Place.Position < r.Since:
		return e.Route(r.Shared)
	}
	return routing.Union(e.Route(r.Own), e.Route(r.Shared))
}

// Total returns the count and the bytes of all the records that were routed to the queue, up to a journal head.
func (r *Routes) Total(head journal.Head) journal.Tally {
	if r.Shared == "" {
		return head.Totals.Of(r.Own)
	}
	return head.Totals.Of(r.Own).Plus(head.Totals.Of(r.Shared))
}

// CursorAt returns the given cursor moved to an end of the journal, with its running counts set to the totals there.
// Its hash of the parked and discarded records does not change.
func (r *Routes) CursorAt(c Cursor, head journal.Head) Cursor {
	c.Position = head.Position
	c.Routed = r.Total(head).Count
	c.Delayed = head.Totals.Of(r.delayed)
	if r.Shared != "" {
		c.Own = head.Totals.Of(r.Own)
	}
	return c
}

// Ahead returns the given cursor moved to an end of the journal, if the queue has no record in between. Otherwise it
// returns the cursor unchanged.
func (r *Routes) Ahead(c Cursor, head journal.Head) Cursor {
	if c.Routed == r.Total(head).Count && c.Position < head.Position {
		return r.CursorAt(c, head)
	}
	return c
}

// Scan yields journal entries, from a place up to a position. It yields every entry that has a record of the queue, and
// may yield other entries too.
func (r *Routes) Scan(ctx context.Context, from journal.Place, to uint64) iter.Seq2[*journal.Entry, error] {
	return r.scanInto(ctx, nil, from, to)
}

func (r *Routes) scanInto(
	ctx context.Context, buffers *journal.Buffers, from journal.Place, to uint64,
) iter.Seq2[*journal.Entry, error] {
	entries := r.journal.ScanInto(buffers, from, to)
	if r.Shared != "" {
		// Many queues read a shared route, and their records may be a small part of the journal. So read only the
		// entries on the queue's routes.
		entries = r.Gaps.scan(r.Shared, from, func(at journal.Place) iter.Seq2[*journal.Entry, error] {
			return r.journal.ScanRoutesInto(buffers, at, to, r.Own, r.Shared)
		})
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

// Entries yields each journal entry that both has a record of the queue and contains a position in wanted.
func (r *Routes) Entries(ctx context.Context, wanted *positions.Bitmap) iter.Seq2[*journal.Entry, error] {
	return r.entriesInto(ctx, nil, wanted)
}

// Skim is like Entries, but each entry is valid only until the next. That saves allocating memory for all of them.
func (r *Routes) Skim(ctx context.Context, wanted *positions.Bitmap) iter.Seq2[*journal.Entry, error] {
	return func(yield func(*journal.Entry, error) bool) {
		buffers := &journal.Buffers{OneEntry: true}
		defer buffers.Free()
		r.entriesInto(ctx, buffers, wanted)(yield)
	}
}

func (r *Routes) entriesInto(
	ctx context.Context, buffers *journal.Buffers, wanted *positions.Bitmap,
) iter.Seq2[*journal.Entry, error] {
	return func(yield func(*journal.Entry, error) bool) {
		reader := wanted.Reader()
		for _, run := range wanted.Cover() {
			for e, err := range r.scanInto(ctx, buffers, journal.Place{Position: run.First}, run.End) {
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
