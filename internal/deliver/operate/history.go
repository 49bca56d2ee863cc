package operate

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/history"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// shownAttempts is how many of a message's latest attempts a look-up gives.
const shownAttempts = 100

// eachAttempt shows visit the attempts, oldest first, whose homes could be on a page and whose message
// keep picks. Each comes with its place in the history. If keep picks only one id, that makes it quicker.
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
	return o.history.visit(
		ctx,
		o.dir.History,
		id,
		func(journal.Segment) bool { return true },
		homes,
		p,
		func(e *journal.Entry) error {
			attempts, err := history.Attempts(e, &unpacker, keep)
			for i, a := range attempts {
				visit(a, e.Place.Position+uint64(i))
			}
			return err
		},
	)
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

// searchHistory finds the messages that a webhook took, and that the journal no longer retains.
func (o *Operator) searchHistory(ctx context.Context, sel *selector, p *page) error {
	if sel.onlyParked() || !sel.picksState(api.Delivered) {
		return nil
	}
	freed := o.freedTo()
	first := o.dir.Messages.First()
	if !p.from.home.Before(freed) || freed == 0 {
		return nil
	}
	p.last = min(p.last, routing.LocationOf(freed-1)) // the other sources are done
	return o.eachAttempt(ctx, p, sel.ID, sel.picksMessage, func(a *history.Attempt, place uint64) {
		r := ref{home: routing.LocationOf(a.Home), destination: a.Destination}
		if !a.Exact {
			r.serial = place + 1
		}
		if a.Error == "" && a.Home < freed && (a.Exact || a.Home < first) && sel.picksRef(r) {
			p.add(
				r,
				a.Message,
				api.Message{State: api.Delivered, Attempts: a.Number, Bytes: a.Bytes, PayloadDropped: true},
				false,
			)
		}
	})
}

// addHistory counts the attempts of a page's messages, those before a replay or a restart included.
// With list, it fills in the latest too.
func (o *Operator) addHistory(ctx context.Context, s *Snapshot, messages []found, list bool) error {
	byID := map[string][]int{}
	counts := make([]int, len(messages))
	for i := range messages {
		if d := s.find(messages[i].Destination); list || d == nil || d.Dispatcher != nil {
			byID[messages[i].ID] = append(byID[messages[i].ID], i)
		}
	}
	if len(byID) == 0 {
		return nil
	}
	homes := newPage(ref{}, 0, false)
	if !list { // which misses some of format 1's, whose homes are not exact
		homes.from = messages[0].ref
		homes.last = messages[len(messages)-1].ref.home
	}
	only := messages[0].ID
	if len(byID) > 1 || byID[only] == nil {
		only = ""
	}
	return o.eachAttempt(
		ctx,
		homes,
		only,
		func(e *envelope.Envelope) bool { return byID[e.ID] != nil },
		func(a *history.Attempt, _ uint64) {
			for _, i := range byID[a.Message.ID] {
				m := &messages[i]
				own := routing.LocationOf(a.Home) == m.ref.home
				if !a.Exact { // all that can be said is that this record could have been called
					own = m.State != api.Duplicate && m.Reason != api.Conflict && m.Origin == a.Message.Origin &&
						m.Topic == a.Message.Topic
				}
				if !own || m.Destination != a.Destination {
					continue
				}
				counts[i]++
				m.Attempts = max(m.Attempts, counts[i])
				if list {
					m.History = append(m.History[max(0, len(m.History)+1-shownAttempts):], a.Attempt)
				}
			}
		},
	)
}
