package delivery

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/internal/wire"
	"github.com/relay/relay/loop"
)

// recheckEvery is how often a copy that waits on another node's claim is judged again.
const recheckEvery = 2 * time.Second

// parkedBatch bounds the parked messages that are in memory for one step.
func parkedBatch() parked.Limit { return parked.Limit{Count: 1024, Bytes: 1 << 20} }

// returnedNote lists the refs of the last parked messages that became records again.
const returnedNote = "returned"

// returns moves messages from the parked store to the journal, exactly once: the commit that adds
// them names them in a note, so that after a crash their removal is finished and not their move.
type returns struct {
	journal *journal.Journal
	store   *parked.Store

	mu        sync.Mutex
	unremoved []uint64
}

func newReturns(j *journal.Journal, store *parked.Store) *returns {
	r := &returns{journal: j, store: store}
	for note := (wire.Reader{Rest: j.Note(returnedNote)}); note.More(); {
		r.unremoved = append(r.unremoved, note.Uint())
	}
	return r
}

// finish must succeed before parked messages are read in order to be moved.
func (r *returns) finish() error { return r.move(nil, nil) }

// move appends entries, and removes the parked messages that they stand for.
func (r *returns) move(entries []journal.Entry, refs []uint64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.remove(); err != nil || len(refs) == 0 {
		return err
	}
	if err := r.journal.Append(journal.Commit{Entries: entries, Notes: journal.Notes{returnedNote: wire.Uints(nil, refs...)}}); err != nil {
		return err
	}
	r.unremoved = refs
	return r.remove()
}

func (r *returns) remove() error {
	if r.unremoved == nil {
		return nil
	}
	if err := r.store.Apply(parked.Change{Remove: r.unremoved}); err != nil {
		return err
	}
	r.unremoved = nil
	return r.journal.Append(journal.Commit{Notes: journal.Notes{returnedNote: nil}, Lazy: true})
}

// A homecoming gathers parked messages that become records, in runs with the same meta.
type homecoming struct {
	runs []homeRun
	refs []uint64
}

type homeRun struct {
	destination string
	meta        routing.Meta
	envelopes   []envelope.Envelope
}

func (h *homecoming) add(destination string, meta routing.Meta, e *envelope.Envelope) {
	meta.Flags |= routing.Returned
	i := slices.IndexFunc(h.runs, func(r homeRun) bool { return r.destination == destination && r.meta == meta })
	if i < 0 {
		i, h.runs = len(h.runs), append(h.runs, homeRun{destination: destination, meta: meta})
	}
	h.runs[i].envelopes = append(h.runs[i].envelopes, e.Clone())
}

func (h *homecoming) entries() (entries []journal.Entry) {
	for _, r := range h.runs {
		entries = routing.Return(entries, r.destination, r.meta, r.envelopes)
	}
	return entries
}

// release brings back the parked messages whose time has come.
func (d *destination) release(t *loop.Task) error {
	if err := d.freeKeys(t); err != nil {
		return err
	}
	if d.hook == nil {
		if err := d.hurry(t, nil); err != nil {
			return err
		}
	}
	s := d.parked()
	// Only a webhook retries from the parked store, but this may have been one until a reload.
	orphans := d.hook == nil && !s.NextReady.IsZero()
	next := s.NextRipe
	if orphans && (next.IsZero() || s.NextReady.Before(next)) {
		next = s.NextReady
	}
	if next.IsZero() {
		return d.wait(t, 0)
	}
	if wait := time.Until(next); wait > 0 {
		return d.wait(t, min(wait, time.Second)) // the wall clock may jump
	}

	e := d.engine
	var r released
	d.releasing = true
	e.judge.returns++
	err := d.do(t, func(ctx context.Context) error { return r.release(ctx, e, d.name, orphans) })
	d.releasing, d.returnedTo = false, e.journal.Head().Position
	if err != nil {
		return err
	}
	if r.unjudged != nil && d.unjudged == nil {
		d.log.Warn("dedupe is failing, so copies of other nodes' claims wait", "error", r.unjudged)
	}
	if d.unjudged = r.unjudged; r.duplicates > 0 {
		d.parkedDuplicates += uint64(r.duplicates)
		d.changed()
	}
	if r.found == 0 {
		d.rest(t, 50*time.Millisecond)
	}
	return nil
}

// released is what came of one batch of ripe messages.
type released struct {
	found, duplicates int
	unjudged          error
}

func (r *released) release(ctx context.Context, e *Engine, destination string, orphans bool) error {
	if err := e.returns.finish(); err != nil {
		return err
	}
	ripe, err := e.Parked.Ripe(destination, parkedBatch())
	if err == nil && len(ripe) == 0 && orphans {
		ripe, err = e.Parked.Ready(destination, parkedBatch(), nil)
	}
	if err != nil {
		return err
	}
	verdicts, unjudged := e.judge.again(ctx, ripe)
	r.found, r.unjudged = len(ripe), unjudged

	var home homecoming
	var stay exit
	for i := range ripe {
		m, meta := &ripe[i], routing.Meta{Flags: routing.Served}
		switch verdict := verdicts[i]; {
		case verdict == dedupe.Contested:
			m.Wait = recheckEvery
			stay.Update = append(stay.Update, *m)
			continue
		case verdict == dedupe.Conflict:
			stay.Update = append(stay.Update, becomes(m, conflict(destination)))
			continue
		case verdict == dedupe.Duplicate:
			meta.Flags = routing.Duplicate
			r.duplicates++
		case m.State == parked.Contested:
			meta.Flags = 0
		}
		home.add(destination, meta, &m.Envelope)
		home.refs = append(home.refs, m.Ref)
	}
	if err := e.returns.move(home.entries(), home.refs); err != nil || stay.empty() {
		return err
	}
	return e.store(destination, &stay)
}
