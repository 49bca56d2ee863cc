package delivery

import (
	"context"
	"maps"
	"time"

	"github.com/relay/relay/internal/history"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/loop"
)

const (
	historyEvery = 50 * time.Millisecond
	readyEvery   = 50 * time.Millisecond // how often to look again for parked messages that were not ready
)

// outcomes are the ends of calls that have yet to be stored.
type outcomes struct {
	exit
	leaving  []*call      // from the line
	blocked  []parked.Key // whose heads are among them
	settled  homecoming   // parked messages that were delivered
	attempts history.Batch
}

// The clerk is a hook's one task. Since it alone touches the parked store and the line, and stores
// outcomes before it reads, what it reads of a key is never older than what the window knows.
type clerk struct {
	storing   *outcomes // until they are stored
	storedAt  time.Time
	sweptAt   time.Time
	lookAgain time.Time
}

func (h *hook) step(t *loop.Task) error {
	h.sweep()
	h.dispatch()
	if err := h.storeOutcomes(t); err != nil {
		return err
	}
	if err := h.stopParked(t); err != nil {
		return err
	}
	if h.hurried {
		h.clerk.lookAgain = time.Time{}
	}
	if err := h.hurry(t, h.held); err != nil {
		return err
	}
	if err := h.loadParked(t); err != nil {
		return err
	}
	if err := h.loadLine(t); err != nil {
		return err
	}
	h.dispatch()
	if wait, idle := h.idle(); idle {
		return h.wait(t, wait)
	}
	return nil
}

// finish stores the outcomes of the calls that were under way at a halt.
func (h *hook) finish(t *loop.Task) error {
	h.paced.Stop()
	for h.calling > 0 {
		if err := h.wake.Wait(t, 0); err != nil {
			return err
		}
	}
	if h.clerk.storing != nil {
		if err := h.storeOutcomes(t); err != nil {
			return err
		}
	}
	return h.storeOutcomes(t)
}

// nudgeClerk wakes the clerk after a call, unless it would find nothing to do.
func (h *hook) nudgeClerk() {
	if h.calling == 0 || !h.outcomes.empty() || h.lineWaits() {
		h.wake.Notify()
	}
}

func (h *hook) lineWaits() bool { return h.hasRoom(fromLine) && h.read.place.Position < h.readable() }

// idle reports whether the clerk has nothing to do now, and for how long at most; zero is no limit.
func (h *hook) idle() (limit time.Duration, idle bool) {
	if !h.outcomes.empty() || h.lineWaits() || h.hurried {
		return 0, false
	}
	if h.calling > 0 || !h.outcomes.attempts.Empty() {
		limit = historyEvery
	} else if h.open.Len()+len(h.held) > 0 {
		limit = rereadEvery
	}
	if wait, some := h.untilReady(); some {
		if limit == 0 {
			limit = time.Second // the wall clock may jump
		}
		return min(limit, wait), wait > 0
	}
	return limit, true
}

func (h *hook) retries() bool { return h.gate.Policy().Enabled || h.forced }

// untilReady returns how long it is until parked messages should be loaded, if any should.
func (h *hook) untilReady() (time.Duration, bool) {
	s := h.parked()
	allLoaded := s.Count[parked.Retrying]+s.Count[parked.Behind] <= uint64(len(h.held))
	if s.NextReady.IsZero() || (!h.retries() && s.Count[parked.Behind] == 0) || allLoaded || !h.hasRoom(fromParked) {
		return 0, false
	}
	return max(time.Until(s.NextReady), time.Until(h.clerk.lookAgain)), true
}

func (h *hook) storeOutcomes(t *loop.Task) error {
	if h.clerk.storing == nil {
		historyDue := !h.outcomes.attempts.Empty() && (h.calling == 0 || time.Since(h.clerk.storedAt) >= historyEvery)
		if h.outcomes.empty() && !historyDue {
			return nil
		}
		h.clerk.storing, h.outcomes = h.outcomes, &outcomes{}
	}
	o, e := h.clerk.storing, h.engine
	attempts, settled := o.attempts, o.settled
	o.attempts, o.settled = history.Batch{}, homecoming{}
	if len(o.blocked) > 0 {
		h.noteProgress()
	}
	_ = h.do(t, func(context.Context) error { // a failure of these holds nothing up
		_ = attempts.Write(e.Dir.History)
		if len(o.blocked) > 0 { // or a crash would repeat a key's delivered messages behind its parked ones
			_ = e.journal.Sync()
		}
		if len(settled.runs) == 0 {
			return nil
		}
		return e.Dir.Admit(journal.Commit{Entries: settled.entries()})
	})
	if err := h.park(t, &o.exit); err != nil {
		return err
	}

	for _, c := range o.leaving {
		h.finishCall(c, finished{left: routing.Tally(c.Envelope)})
	}
	for _, key := range o.blocked {
		delete(h.keys, key)
	}
	for i := range o.Update {
		delete(h.held, o.Update[i].Ref)
	}
	for _, ref := range o.Remove {
		delete(h.held, ref)
		h.parkedDelivered++
		h.changed()
	}
	h.clerk.storing, h.clerk.storedAt = nil, time.Now()
	if !o.empty() {
		h.clerk.lookAgain = time.Time{}
	}
	return nil
}

func (h *hook) loadParked(t *loop.Task) error {
	if wait, some := h.untilReady(); !some || wait > 0 {
		return nil
	}
	store, name, held, retries := h.engine.Parked, h.name, maps.Clone(h.held), h.retries()
	ready, err := submit(h.destination, func(context.Context) ([]parked.Message, error) {
		return store.Ready(name, parkedBatch(), func(ref uint64, s parked.State) bool { return held[ref] || (s == parked.Retrying && !retries) })
	}).Await(t)
	if err == nil && len(ready) == 0 {
		if h.clerk.lookAgain, h.forced = time.Now().Add(readyEvery), false; !h.retries() {
			h.clerk.lookAgain = time.Now().Add(rereadEvery) // that look passed over every retry
		}
	}
	for i := range ready {
		m := &ready[i]
		c := &call{Envelope: &m.Envelope, source: fromParked, order: m.Ref, attempts: m.Attempts, parkedFor: m.Error}
		h.admit(c)
		h.enqueue(c, false)
	}
	return err
}

func (h *hook) loadLine(t *loop.Task) error {
	if head := h.engine.head; h.read.passed == head.Totals[h.name] && h.read.place.Position < head.Position {
		h.read.place.Position = head.Position
		h.moveCursor()
	}
	if !h.lineWaits() {
		return nil
	}
	r := h.newReader(h.read, windowBytes/2, windowCount/2)
	r.finished = h.prior
	var held []bool
	store, name := h.engine.Parked, h.name
	s, err := submit(h.destination, func(ctx context.Context) (*stretch, error) {
		s, err := r.read(ctx)
		if err != nil {
			return nil, err
		}
		keys := make([]parked.Key, len(s.records))
		for i := range s.records {
			keys[i] = keyOf(&s.records[i].Envelope)
		}
		held, err = store.Holds(name, keys)
		return s, err
	}).Await(t)
	if err == nil {
		err = h.park(t, &s.leavers)
	}
	if err != nil {
		return err
	}

	h.admitStretch(s, held)
	return nil
}

// admitStretch makes calls of a stretch's records. held says which of their keys are parked.
func (h *hook) admitStretch(s *stretch, held []bool) {
	calls := make([]call, len(s.records))
	var counted journal.Tally
	for i, at := range s.spots {
		h.deliveredEarlier(at.repassed.Minus(counted))
		counted = at.repassed
		calls[i] = call{Envelope: &s.records[i].Envelope, order: at.before.place.Position, before: at.before, claim: at.claim, accepted: at.accepted}
		calls[i].failures = h.prior.attempts(calls[i].order)
		calls[i].attempts = calls[i].failures
		h.admit(&calls[i])
		h.enqueue(&calls[i], held[i])
	}
	h.deliveredEarlier(s.repassed.Minus(counted))
	h.read = s.end
	h.moveCursor()
}
