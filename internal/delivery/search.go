package delivery

import (
	"context"
	"fmt"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/routing"
)

const (
	// maxPageBytes bounds the payloads in one page.
	maxPageBytes   = 8 << 20
	bookmarkFormat = "%d.%d.%d.%d"
)

// A bookmark is a page's Next: the last parked ref, or the last place in the history plus one, or
// the last position plus one and its route.
type bookmark struct {
	ref, place, position uint64
	route                int
}

// A search gathers one page.
type search struct {
	api.Query
	page  api.Page
	last  bookmark
	bytes int
}

// Search returns a page of the messages that a query picks. It reads off the loop, so delivery goes on.
func (e *Engine) Search(ctx context.Context, q api.Query) (api.Page, error) {
	s := &search{Query: q, page: api.Page{Messages: []api.Message{}}}
	if _, err := fmt.Sscanf(q.After, bookmarkFormat, &s.last.ref, &s.last.place, &s.last.position, &s.last.route); err != nil && q.After != "" {
		return s.page, fmt.Errorf("%w: after must be the next of an earlier page", api.ErrInvalid)
	}
	l, err := e.ledger(ctx, q.Destination)
	if err == nil && s.last.place == 0 && s.last.position == 0 {
		err = s.searchParked(ctx, e.Parked)
	}
	if err == nil && s.page.Next == "" && s.last.position == 0 {
		err = s.searchHistory(ctx, e)
	}
	if err == nil && s.page.Next == "" {
		err = s.searchJournal(ctx, l)
	}
	if err == nil && q.Details && q.ID != "" {
		err = e.addHistory(ctx, q.ID, s.page.Messages)
	}
	return s.page, err
}

// add reports whether the page had room.
func (s *search) add(at bookmark, e *envelope.Envelope, m api.Message) bool {
	if len(s.page.Messages) >= s.Limit || s.bytes >= maxPageBytes {
		s.page.Next = fmt.Sprintf(bookmarkFormat, s.last.ref, s.last.place, s.last.position, s.last.route)
		return false
	}
	kept := *e
	if !s.Details {
		kept.Data = nil
	}
	kept = kept.Clone()
	if s.Details && !m.PayloadDropped {
		m.Envelope, s.bytes = &kept, s.bytes+len(e.Data)
	}
	m.ID, m.Topic, m.Origin, m.Key, m.Time, m.Bytes = kept.ID, kept.Topic, kept.Origin, kept.Key, e.Time, max(m.Bytes, len(e.Data))
	s.page.Messages, s.last = append(s.page.Messages, m), at
	return true
}

func parkedState(s parked.State) string {
	switch s {
	case parked.Dead:
		return api.Dead
	case parked.Delayed:
		return api.Delayed
	default:
		return api.Retrying
	}
}

func parkedReason(m *parked.Message) string {
	switch m.State {
	case parked.Behind:
		return "key"
	case parked.Contested:
		return "claim"
	default:
		return m.Reason
	}
}

// scopeOf returns the part of a filter that the parked store applies without reading messages.
func scopeOf(f *api.Filter) func(string, parked.State) bool {
	return func(destination string, s parked.State) bool {
		return (f.Destination == "" || f.Destination == destination) && (f.State == "" || f.State == parkedState(s))
	}
}

func matchesParked(f *api.Filter, m *parked.Message) bool {
	return matches(f, &m.Envelope) && (f.Reason == "" || f.Reason == parkedReason(m))
}

func (s *search) searchParked(ctx context.Context, store *parked.Store) error {
	for m, err := range store.Scan(ctx, s.last.ref, scopeOf(&s.Filter)) {
		if err != nil {
			return err
		}
		if !matchesParked(&s.Filter, &m) {
			continue
		}
		found := api.Message{Destination: m.Destination, State: parkedState(m.State), Attempts: m.Attempts, Reason: parkedReason(&m), LastError: m.Error}
		if due := m.Due.UTC(); m.State != parked.Dead && m.State != parked.Behind {
			found.NextAttemptAt = &due
		}
		if !s.add(bookmark{ref: m.Ref}, &m.Envelope, found) {
			break
		}
	}
	return nil
}

func (s *search) searchJournal(ctx context.Context, l *ledger) error {
	after := s.last
	for r, err := range l.rows(ctx, s.Filter, max(after.position, 1)-1) {
		if err != nil {
			return err
		}
		if r.position+1 == after.position && r.route <= after.route {
			continue
		}
		found := api.Message{Destination: r.account.spec.Name, State: r.state}
		switch status := &r.account.status; r.state {
		case api.Delivered:
			found.Attempts = max(1, routing.MetaOf(r.entry).Attempts)
		case api.Pending:
			if found.LastError, found.NextAttemptAt = status.LastError, status.NextAttemptAt; r.position < r.account.failedTo {
				found.Attempts = status.Failures
			}
			found.Attempts = max(found.Attempts, r.account.ahead.attempts(r.position))
		}
		if !s.add(bookmark{position: r.position + 1, route: r.route}, r.Envelope, found) {
			break
		}
	}
	return nil
}
