package queue

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// Sifted returns the position up to which a queue holds only what its receiver wants, given the
// destination's topics. If that is short of what is to be read, call Sift.
func (q *Queue) Sifted(topics []string) uint64 {
	if q.site == nil {
		return endless
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if !slices.ContainsFunc(topics, func(pattern string) bool { return !q.site.asked.wants(pattern) }) {
		return endless
	}
	return max(q.site.sifted.Position, q.progress.Cursor.Position)
}

// Sift takes out of a site's queue what it has not asked for, or as much as one commit can. A broadcast
// passes it by, and a message that is addressed to it becomes a dead letter. The receiver may have the
// records before doubt. It is for the goroutine that moves the cursor.
func (q *Queue) Sift(ctx context.Context, doubt uint64) error {
	head := q.dir.Messages.Head()
	view := q.view(q.Skipped().Reader(), nil)
	q.mu.Lock()
	asked := q.site.asked
	from := q.site.sifted.Place
	end := q.cursorAt(Cursor{}, head)
	if from.Position < q.progress.Cursor.Position {
		from = q.progress.Cursor.Place
	}
	q.mu.Unlock()

	var change Change
	var unwanted envelope.Runs
	var sources routing.Sources // of those
	var tally journal.Tally
	var unpacker envelope.Unpacker
	for e, err := range q.scan(nil, from, head.Position) {
		err = cmp.Or(err, ctx.Err())
		if err != nil {
			return err
		}
		route := q.Route(e)
		if route == nil {
			continue
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return err
		}
		own := e.Route(q.name)
		meta := routing.MetaOf(e)
		lineages := routing.LineagesOf(e)
		for i := range envelopes {
			m := &envelopes[i]
			position := e.Place.Position + uint64(i)
			switch {
			case !route.Has(i) || asked.wants(m.Topic) || view.State(position, meta) != Queued:
			case own != nil && own.Has(i):
				change.Park(
					position,
					m,
					lineages.At(i, false),
					DeadLetter(
						api.Unrouted,
						fmt.Sprintf("the site does not ask for %s: add that to its receive", m.Topic),
					),
				)
				change.InDoubt = change.InDoubt || position < doubt
			default:
				unwanted = unwanted.Add(position, position+1)
				tally = tally.Plus(routing.Tally(m))
				sources.Add(lineages.Source(i))
			}
		}
		if change.Bytes() >= q.dir.MoveBytes() || len(unwanted) >= maxRuns {
			end = Cursor{Place: e.End()}
			break
		}
	}
	if err := q.Commit(ctx, &change); err != nil {
		return err
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	if q.site.asked != asked { // it may want those after all
		return nil
	}
	q.tracker.Update(q.name, sources, envelope.Delivered) // any that it had taken over
	for _, r := range unwanted {
		q.done.AddRun(r)
		q.site.passed.AddRun(r)
	}
	q.site.sifted = end
	q.progress.Finished = q.progress.Finished.Plus(tally)
	q.changed = q.changed || len(unwanted) > 0
	return nil
}
