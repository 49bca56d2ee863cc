package operate

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/history"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// shownAttempts is the most attempts that are listed for one message. The latest attempts are listed.
const shownAttempts = 100

// eachAttempt calls visit for the stored attempts to call a webhook, oldest first. visit also gets each attempt's
// position in the history. eachAttempt takes only attempts whose record could be on the given page of search results,
// and for whose message keep returns true. If keep accepts only one message id, pass that id to make the search
// quicker.
func (o *Operator) eachAttempt(
	ctx context.Context,
	p *page,
	id string,
	keep func(*envelope.Envelope) bool,
	visit func(a *history.Attempt, place uint64),
) error {
	var unpacker envelope.Unpacker
	homes := func(e *journal.Entry) (routing.Location, routing.Location) {
		lowest, highest := history.Homes(e)
		return routing.LocationOf(lowest), routing.LocationOf(highest)
	}
	everySegment := func(journal.Segment) bool { return true }
	return o.history.visit(ctx, o.dir.History, id, everySegment, homes, p, func(e *journal.Entry) error {
		attempts, err := history.Attempts(e, &unpacker, keep)
		for i, a := range attempts {
			visit(a, e.Place.Position+uint64(i))
		}
		return err
	})
}

// freedTo returns the position after the last record that may have been freed.
func (o *Operator) freedTo() uint64 {
	end := o.dir.Messages.First()
	for _, s := range o.dir.Messages.Segments() {
		if summary, known := o.dir.Messages.KnownSummary(s); !known || summary.Rewritten {
			end = s.End
		}
	}
	return end
}

// searchHistory finds the messages that were delivered to a webhook, and whose records have been freed from the
// journal.
func (o *Operator) searchHistory(ctx context.Context, sel *selector, p *page) error {
	if sel.onlyParked() || !sel.picksState(api.Delivered) {
		return nil
	}
	freed := o.freedTo()
	first := o.dir.Messages.First()
	if !p.from.home.Before(freed) || freed == 0 {
		return nil
	}
	// The history is searched only for freed records, so end the page's range at the last freed position. That is safe,
	// because this is the page's last search.
	p.last = min(p.last, routing.LocationOf(freed-1))
	return o.eachAttempt(ctx, p, sel.ID, sel.picksMessage, func(a *history.Attempt, place uint64) {
		r := ref{home: routing.LocationOf(a.Home), destination: a.Destination}
		if !a.Exact {
			r.serial = place + 1
		}
		if a.Error == "" && a.Home < freed && (a.Exact || a.Home < first) && sel.picksRef(r) {
			m := api.Message{State: api.Delivered, Attempts: a.Number, Bytes: a.Bytes, PayloadDropped: true}
			p.add(r, a.Message, m, false)
		}
	})
}

// addHistory sets the number of attempts of each message on a page, including attempts before a replay or a restart. If
// list is set, it also lists the latest attempts.
func (o *Operator) addHistory(ctx context.Context, s *Snapshot, messages []found, list bool) error {
	byID := map[string][]int{}
	counts := make([]int, len(messages))
	for i := range messages {
		if d := s.find(messages[i].Destination); list || d == nil || d.Dispatcher != nil || d.Traits.KeepsHistory {
			byID[messages[i].ID] = append(byID[messages[i].ID], i)
		}
	}
	if len(byID) == 0 {
		return nil
	}

	homes := newPage(ref{}, 0, false)
	// If only the number of attempts is needed, read only the attempts for the page's range of records. That misses
	// some attempts stored under version 1 of the storage format, which did not record the exact position of their
	// record.
	if !list {
		homes.from = messages[0].ref
		homes.last = messages[len(messages)-1].ref.home
	}
	only := messages[0].ID
	if len(byID) > 1 || byID[only] == nil {
		only = ""
	}

	onPage := func(e *envelope.Envelope) bool { return byID[e.ID] != nil }
	return o.eachAttempt(ctx, homes, only, onPage, func(a *history.Attempt, _ uint64) {
		for _, i := range byID[a.Message.ID] {
			m := &messages[i]
			if !m.owns(a) {
				continue
			}
			counts[i]++
			m.Attempts = max(m.Attempts, counts[i])
			if list {
				m.History = append(m.History[max(0, len(m.History)+1-shownAttempts):], a.Attempt)
			}
		}
	})
}

// owns reports whether a webhook attempt was made for a record that a search has found. The caller has checked that
// both have the same message id.
func (f *found) owns(a *history.Attempt) bool {
	if f.Destination != a.Destination {
		return false
	}
	if a.Exact {
		return routing.LocationOf(a.Home) == f.ref.home
	}
	// This attempt was stored without the exact position of its record. So it counts for every record that it could
	// have been made for.
	wasCalled := f.State != api.Duplicate && f.Reason != api.Conflict
	return wasCalled && f.Origin == a.Message.Origin && f.Topic == a.Message.Topic
}
