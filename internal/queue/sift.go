package queue

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/routing"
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
	asked, from, end := q.site.asked, q.site.sifted.Place, q.cursorAt(Cursor{}, head)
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
		if err = cmp.Or(err, ctx.Err()); err != nil {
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
		own, meta, lineages := e.Route(q.name), routing.MetaOf(e), routing.LineagesOf(e)
		for i := range envelopes {
			switch m, position := &envelopes[i], e.Place.Position+uint64(i); {
			case !route.Has(i) || asked.wants(m.Topic) || view.State(position, meta) != Queued:
			case own != nil && own.Has(i):
				change.Park(position, m, lineages.At(i, false), DeadLetter(api.Unrouted, fmt.Sprintf("the site does not ask for %s: add that to its receive", m.Topic)))
				change.InDoubt = change.InDoubt || position < doubt
			default:
				unwanted, tally = unwanted.Add(position, position+1), tally.Plus(routing.Tally(m))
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
	q.site.sifted, q.progress.Finished, q.changed = end, q.progress.Finished.Plus(tally), q.changed || len(unwanted) > 0
	return nil
}

// state changes whenever the first queued record may have.
type state struct {
	cursor, ended uint64
	waits         bool
}

func (q *Queue) state() state {
	queued, _ := q.Queued()
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	return state{p.Cursor.Position, p.Finished.Count + q.tallies.skipped.Count, queued.Count > 0}
}

// NeedsTending reports whether Tend has anything to do, given a head that the queue has caught up to.
func (q *Queue) NeedsTending(topics []string, head journal.Head) bool {
	now := q.state()
	return now.cursor < head.Position && (now != q.site.tended || q.Sifted(topics) < head.Position)
}

// Tend does for a site that is away what its sender would: it sifts, and moves the cursor past what
// nobody needs. It is for the goroutine that moves the cursor.
func (q *Queue) Tend(ctx context.Context, topics []string) error {
	head := q.dir.Messages.Head().Position
	if q.Sifted(topics) < head {
		if err := q.Sift(ctx, head); err != nil {
			return err
		}
	}
	q.CatchUp()
	now := q.state()
	if now == q.site.tended {
		return nil
	}
	b, err := q.Read(ctx, Read{From: q.Position(), To: q.dir.Messages.Head().Position, Bytes: 1, Count: 1, Form: Records})
	if err != nil {
		return err
	}
	defer b.Release()
	if b.Count == 0 && b.Park.Empty() {
		q.Acknowledge(b)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.site.tended, q.site.oldest = now, b.Oldest
	return nil
}

// Oldest returns when a site's first queued message was accepted, as of the last Tend.
func (q *Queue) Oldest() time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.site.oldest
}
