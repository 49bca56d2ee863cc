package queue

import (
	"cmp"
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// stateOf returns a parked message's state as its sender is told it.
func stateOf(m *parked.Message) envelope.State {
	switch m.State {
	case parked.Dead:
		return envelope.Dead(m.Reason)
	case parked.Delayed:
		return envelope.Delayed
	default:
		return envelope.Retrying
	}
}

// Owes reports whether the tracker awaits word of more records than the queue has.
func (q *Queue) Owes() bool {
	owed := q.tracker.Stored(q.name)
	if owed == 0 {
		return false
	}
	c := q.Counts()
	return min(owed, q.tracker.Stored(q.name)) > c.Pending().Count+c.Parked.Count[parked.Dead]+c.Forwarded
}

// Audit reports as lost the records that the destination owes and no longer has, and returns how many
// those are. It reads the whole backlog.
//
// A record moves from the journal to the parked store, and from there to the journal's end. Audit
// looks in that order while nothing is freed, so it misses none that is on its way.
func (q *Queue) Audit(ctx context.Context) (lost uint64, err error) {
	defer q.dir.Pin()()
	owed := q.tracker.Snapshot(q.name)
	unseen := q.tracker.Snapshot(q.name)
	if len(unseen) == 0 && (!q.tracker.Unaudited() || q.dir.Messages.Head().Totals.Of(q.name).Count == 0) {
		return 0, nil
	}
	saw := func(sources routing.Sources) {
		for lane, runs := range sources {
			for i := 0; i < len(runs) && unseen[lane] != nil; i++ {
				unseen[lane].Set(runs[i], envelope.Unsaid)
			}
		}
	}
	from := q.Unsettled()
	view := q.Snapshot(nil)
	scan := func() error {
		head := q.dir.Messages.Head().Position
		for e, err := range q.dir.Messages.Scan(journal.Place{Position: from}, head) {
			if err != nil || ctx.Err() != nil {
				return cmp.Or(err, ctx.Err())
			}
			saw(unsettledSources(e, q.Route(e), view))
			q.tracker.LoseUnowed(
				unsettledSources(e, e.Route(q.name), view),
				owed,
			) // a site does not owe its fleet's broadcasts
		}
		from = head
		return nil
	}
	if err := scan(); err != nil {
		return 0, err
	}
	for m, err := range q.dir.Parked.Scan(ctx, parked.Cursor{}, parked.Only(q.name)) {
		if err != nil {
			return 0, err
		}
		sources := routing.Sources{m.Source.Lane: {{First: m.Source.Position, End: m.Source.Position + 1}}}
		saw(sources)
		q.tracker.LoseUnowed(sources, owed)
	}
	if err := scan(); err != nil {
		return 0, err
	}
	for _, a := range q.tracker.Aliases(q.name) {
		saw(routing.Sources{a.Lane: {a.Run}})
	}
	return q.tracker.Lose(q.name, unseen), nil
}

// unsettledSources returns those of the records on a route, which may be nil.
func unsettledSources(e *journal.Entry, route *journal.Route, view *View) (sources routing.Sources) {
	meta := routing.MetaOf(e)
	if route != nil {
		new(routing.LineagesOf(e)).AddSources(&sources, route, func(p uint64) bool {
			s := view.State(p, meta)
			return s == Queued || s == Forwarded
		})
	}
	return sources
}

// RetellDead gives the tracker the state of each dead letter again. Commit tells it after the parked
// store, in a note that a crash can lose, and no later attempt would put that right.
func (q *Queue) RetellDead(ctx context.Context) error {
	if q.Parked().Count[parked.Dead] == 0 || q.tracker.Owed(q.name) == 0 {
		return nil
	}
	for m, err := range q.dir.Parked.Scan(ctx, parked.Cursor{}, parked.Only(q.name, parked.Dead)) {
		if err != nil {
			return err
		}
		var sources routing.Sources
		sources.Add(m.Source)
		q.tracker.Update(q.name, sources, stateOf(&m))
	}
	return nil
}
