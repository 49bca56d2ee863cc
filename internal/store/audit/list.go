package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/journal"
)

// A placed is an entry with its position in the journal. An unwritten entry has the position that it will get.
type placed struct {
	api.AuditEntry
	position uint64
}

// List returns one page of the entries that a query picks, newest first. A page's Next is the position of its last
// entry, so entries that are added meanwhile do not shift the later pages.
func (l *Log) List(ctx context.Context, q api.AuditQuery) (api.Audit, error) {
	page := api.Audit{Entries: []api.AuditEntry{}}
	before := uint64(math.MaxUint64)
	if q.After != "" {
		var err error
		before, err = strconv.ParseUint(q.After, 10, 64)
		if err != nil {
			return page, fmt.Errorf("%w: after must be the next of an earlier page", api.ErrInvalid)
		}
	}

	age := l.opts.Limits().Age
	var last uint64
	for e, err := range l.backward(ctx, before) {
		if err != nil {
			return page, err
		}
		if time.Since(e.Time) >= age || !picks(&q, &e.AuditEntry) {
			continue
		}
		if len(page.Entries) == max(q.Limit, 1) {
			page.Next = strconv.FormatUint(last, 10)
			break
		}
		page.Entries = append(page.Entries, e.AuditEntry)
		last = e.position
	}
	return page, nil
}

func picks(q *api.AuditQuery, e *api.AuditEntry) bool {
	return (q.By == "" || q.By == e.By) && !e.Time.Before(q.Since) && (q.Before.IsZero() || e.Time.Before(q.Before))
}

// backward yields the entries before a position, newest first. It keeps one file's entries in memory at a time.
func (l *Log) backward(ctx context.Context, before uint64) iter.Seq2[placed, error] {
	return func(yield func(placed, error) bool) {
		emit := func(entries []placed) bool {
			for _, e := range slices.Backward(entries) {
				if e.position < before && !yield(e, nil) {
					return false
				}
			}
			return true
		}

		segments, unwritten := l.snapshot()
		if !emit(unwritten) {
			return
		}
		for _, s := range slices.Backward(segments) {
			entries, err := read(ctx, l.Journal(), s.First, min(s.End, before))
			if err != nil {
				yield(placed{}, err)
				return
			}
			if !emit(entries) {
				return
			}
		}
	}
}

// snapshot returns the journal's files and the unwritten entries, as they are at one moment.
func (l *Log) snapshot() (segments []journal.Segment, unwritten []placed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var head uint64
	if j := l.Journal(); j != nil {
		segments = j.Segments()
		head = j.Head().Position
	}
	for i, e := range l.unwritten {
		unwritten = append(unwritten, placed{e.entry, head + uint64(i)})
	}
	return segments, unwritten
}

// read returns the entries in the range of positions [from, to), oldest first.
func read(ctx context.Context, j *journal.Journal, from, to uint64) (entries []placed, _ error) {
	if from >= to {
		return nil, nil
	}
	for record, err := range j.Scan(journal.Place{Position: from}, to) {
		if err != nil {
			return nil, fmt.Errorf("cannot read the audit: %w", err)
		}
		e := placed{position: record.Place.Position}
		if err := json.Unmarshal(record.Body, &e.AuditEntry); err != nil {
			return nil, fmt.Errorf("cannot read the audit: %w", err)
		}
		entries = append(entries, e)
	}
	return entries, ctx.Err()
}
