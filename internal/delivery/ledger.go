package delivery

import (
	"context"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/positions"
	"github.com/relay/relay/internal/routing"
)

// A ledger tells the state of the journal's records at each destination, as of one moment. It is
// read off the loop.
type ledger struct {
	engine   *Engine
	head     uint64
	accounts map[string]*account
}

// An account is one destination's part of a ledger.
type account struct {
	spec     *Spec
	cursor   uint64
	ahead    ahead
	left     *positions.View
	failedTo uint64
	status   api.Destination
}

// A row is one record at one destination.
type row struct {
	*envelope.Envelope
	entry    *journal.Entry
	position uint64
	route    int // its index in the entry
	account  *account
	state    string
}

// ledger refuses a destination that the node knows nothing of.
func (e *Engine) ledger(ctx context.Context, destination string) (*ledger, error) {
	l := &ledger{engine: e, accounts: map[string]*account{}}
	err := e.on(ctx, "ledger", func() {
		l.head = e.journal.Head().Position
		for _, d := range e.configured() {
			a := &account{spec: d.spec, cursor: d.cursor.place.Position, ahead: d.ahead, failedTo: d.failedTo, left: e.leftSet(d.name).View()}
			if d.hook != nil {
				a.ahead = d.hook.finishedAhead()
			}
			d.gate.Explain(&a.status)
			l.accounts[d.name] = a
		}
	})
	if s := e.Parked.Summary(destination); err == nil && destination != "" && l.accounts[destination] == nil && s.Count == [len(s.Count)]uint64{} {
		err = noSuchDestination(destination)
	}
	return l, err
}

func noSuchDestination(name string) error {
	return fmt.Errorf("%w: no destination is named %q; `relay status` lists them", api.ErrNotFound, name)
}

// matches reports whether a filter picks a message, whatever its state.
func matches(f *api.Filter, e *envelope.Envelope) bool {
	return (f.ID == "" || f.ID == e.ID) && (f.Key == "" || f.Key == e.Key) && (f.Origin == "" || f.Origin == e.Origin) &&
		(f.Topic == "" || envelope.Match(f.Topic, e.Topic)) &&
		(f.Since.IsZero() || !e.Time.Before(f.Since.Truncate(time.Millisecond))) && (f.Before.IsZero() || e.Time.Before(f.Before))
}

// rows yields the records from a position on that a filter picks. Those that have left the line
// are not among them. A row is valid until the next.
func (l *ledger) rows(ctx context.Context, f api.Filter, from uint64) iter.Seq2[*row, error] {
	return func(yield func(*row, error) bool) {
		from, to := l.bounds(&f, from)
		verdicts := l.engine.judge.verdicts()
		var unpacker envelope.Unpacker
		var envelopes []envelope.Envelope
		for e, err := range l.engine.journal.Scan(journal.Place{Position: from}, to) {
			if err == nil {
				envelopes, err = unpacker.Unpack(e.Body)
			}
			if err == nil {
				err = ctx.Err()
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range envelopes {
				r := row{Envelope: &envelopes[i], entry: e, position: e.Place.Position + uint64(i)}
				if r.position >= from && matches(&f, r.Envelope) && !l.yieldRoutes(r, &f, verdicts, yield) {
					return
				}
			}
		}
	}
}

// bounds returns the positions that can hold what a filter picks.
func (l *ledger) bounds(f *api.Filter, from uint64) (uint64, uint64) {
	switch {
	case f.Reason != "" || f.State == api.Dead || f.State == api.Delayed || f.State == api.Retrying:
		return 0, 0
	case f.State == api.Pending:
		behind := uint64(math.MaxUint64)
		for name, a := range l.accounts {
			if f.Destination == "" || f.Destination == name {
				behind = min(behind, a.cursor)
			}
		}
		return max(from, behind), l.head
	}
	return from, l.head
}

func (l *ledger) yieldRoutes(r row, f *api.Filter, v verdicts, yield func(*row, error) bool) bool {
	meta := routing.MetaOf(r.entry)
	for i := range r.entry.Routes {
		route := &r.entry.Routes[i]
		a := l.accounts[route.Destination]
		if a == nil || (f.Destination != "" && f.Destination != route.Destination) ||
			!route.Has(int(r.position-r.entry.Place.Position)) || a.left.Has(r.position) {
			continue
		}
		switch r.route, r.account = i, a; {
		case meta.Has(routing.Duplicate) || (a.spec.isSink() && v.of(r.position) == dedupe.Duplicate):
			r.state = api.Duplicate
		case meta.Has(routing.Delivered) || r.position < a.cursor || a.ahead.has(r.position):
			r.state = api.Delivered
		default:
			r.state = api.Pending
		}
		if (f.State == "" || f.State == r.state) && !yield(&r, nil) {
			return false
		}
	}
	return true
}
