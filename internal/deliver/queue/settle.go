package queue

import (
	"context"
	"iter"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// Settle takes in a receiver's receipt, and reports whether it told anything new. It changes only
// what that receiver holds on the receipt's lane.
func (q *Queue) Settle(ctx context.Context, receiver string, receipt *envelope.Receipt) (bool, error) {
	q.settling.Lock()
	defer q.settling.Unlock()
	h := Holding{receiver, receipt.Lane}
	news := &positions.Map{}
	q.mu.Lock()
	for run, s := range receipt.All {
		for _, r := range q.holdings[h].Changes(run, s) {
			news.Set(r, s)
		}
	}
	q.mu.Unlock()
	return !news.Empty(), q.settle(ctx, news)
}

// DiscardForwarded gives up the copies of some forwarded records. Their receiver may still deliver them.
func (q *Queue) DiscardForwarded(ctx context.Context, runs envelope.Runs) error {
	q.settling.Lock()
	defer q.settling.Unlock()
	news := &positions.Map{}
	for _, r := range runs {
		news.Set(r, envelope.Discarded)
	}
	return q.settle(ctx, news)
}

// settle gives forwarded records new states. The relays that sent them here are told first, while
// the records cannot be freed.
func (q *Queue) settle(ctx context.Context, news *positions.Map) error {
	if err := q.passOn(ctx, news); err != nil {
		return err
	}
	var settled envelope.Runs
	q.mu.Lock()
	for run, s := range positions.Spans(positions.Everywhere, news) {
		for _, m := range q.holdings {
			for _, r := range m.Changes(run, s) {
				q.changed = true
				if !s.Settled() {
					m.Set(r, s)
					continue
				}
				m.Set(r, envelope.Unsaid)
				q.lost.RemoveRun(r)
				q.outdated.RemoveRun(r)
				if s == envelope.Superseded {
					q.progress.Superseded += r.Len()
				}
				settled = settled.Add(r.First, r.End)
				if s == envelope.Delivered {
					q.progress.Delivered += r.Len()
				} else {
					q.farEnds.Set(r, s)
				}
			}
		}
		if s == envelope.Lost {
			q.lost.AddRun(run)
		}
	}
	if q.site == nil || q.dir.Messages.Head().Totals.Of(q.name).Count > 0 { // or it holds no record of its own
		q.dir.Retain(q.name, settled)
	}
	q.mu.Unlock()
	return nil
}

// passOn gives the tracker the far states of the records that came here on a link. What is missing at
// the far end is pending here, since this node sends it again.
func (q *Queue) passOn(ctx context.Context, news *positions.Map) error {
	takesOver := q.mayTakeOver() && news.Count(func(s envelope.State) bool { return s != envelope.Delivered }) > 0
	if news.Empty() || (!takesOver && q.tracker.Owed(q.name) == 0) {
		return nil
	}
	states := &positions.Map{}
	wanted := &positions.Bitmap{}
	for r, s := range positions.Spans(positions.Everywhere, news) {
		if s.Missing() {
			s = envelope.Pending
		}
		states.Set(r, s)
	}
	states.AddTo(wanted)
	for e, err := range q.entries(ctx, wanted) {
		if err != nil {
			return err
		}
		by := map[envelope.State]routing.Sources{}
		lineages := routing.LineagesOf(e)
		for r, s := range positions.Spans(envelope.Run{First: e.Place.Position, End: e.End().Position}, states) {
			sources := by[s]
			for p := r.First; p < r.End; p++ {
				sources.Add(lineages.Source(int(p - e.Place.Position)))
			}
			by[s] = sources
		}
		for s, sources := range by {
			q.tell(sources, s)
		}
	}
	q.tracker.UpdateAliased(q.name, states)
	return nil
}

// entries yields the entries that route something here, and hold any of some positions.
func (q *Queue) entries(ctx context.Context, wanted *positions.Bitmap) iter.Seq2[*journal.Entry, error] {
	return func(yield func(*journal.Entry, error) bool) {
		reader := wanted.Reader()
		for _, r := range wanted.Cover() {
			for e, err := range q.scan(nil, journal.Place{Position: r.First}, r.End) {
				if err == nil {
					err = ctx.Err()
				}
				if err != nil {
					yield(nil, err)
					return
				}
				if q.Route(e) != nil && reader.Any(e.Place.Position, e.End().Position) && !yield(e, nil) {
					return
				}
			}
		}
	}
}

// DropCopies implements storage.Holder. For the records that came here on a link it notes where they
// were, so that their senders still get their receipts. A site takes its part of a broadcast over now,
// since it cannot once the record is gone.
func (q *Queue) DropCopies(ctx context.Context, before uint64) error {
	q.settling.Lock()
	defer q.settling.Unlock()
	before = min(before, q.Position().Position)
	if takesOver := q.mayTakeOver(); takesOver || q.tracker.Owed(q.name) > 0 {
		_, copies := q.Kept()
		view := q.Snapshot(nil)
		var pending routing.Sources
		copies.RemoveRun(envelope.Run{First: before, End: envelope.MaxPosition})
		var aliases []receipts.Alias
		for e, err := range q.entries(ctx, copies) {
			if err != nil {
				return err
			}
			lineages := routing.LineagesOf(e)
			for p := range copies.Reader().All(e.Place.Position, e.End().Position) {
				s := lineages.Source(int(p - e.Place.Position))
				if s.Lane != 0 {
					aliases = receipts.AddAlias(aliases, s, p)
				}
				if far := view.Far(p); takesOver && (far == envelope.Pending || far.Missing()) {
					pending.Add(s)
				}
			}
		}
		q.tracker.Owe(q.name, pending)
		q.tracker.Tie(q.name, aliases)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	// The count must be noted before the records go. The rest is not, since a cursor is saved with its lane.
	noted := decodeProgress(q.dir.Messages.Note(progressPrefix + q.name))
	noted.DroppedTo = max(q.progress.DroppedTo, before)
	q.dir.Messages.SetNote(progressPrefix+q.name, noted.encode())
	q.progress.DroppedTo = noted.DroppedTo
	q.changed = true
	return nil
}
