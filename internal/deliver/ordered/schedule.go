package ordered

import "time"

const (
	askAfter      = time.Second // a batch
	askAnswered   = 15 * time.Minute
	askUnanswered = time.Minute
)

// A Schedule says when to ask for receipts: a second after a batch that is still unsettled, and then at
// intervals that double. Its zero value never asks.
type Schedule struct {
	due      time.Time
	interval time.Duration

	batchDue  time.Time // for the batches since the last round
	batchFrom uint64    // their first position
	restTo    time.Time // after a long round
}

// Within has the next round begin within a time, and the intervals start again.
func (s *Schedule) Within(now time.Time, wait time.Duration) {
	if due := now.Add(wait); s.due.IsZero() || due.Before(s.due) {
		s.due = due
	}
	s.interval = 0
}

// Soon is Within a second.
func (s *Schedule) Soon(now time.Time) { s.Within(now, askAfter) }

// Forwarded says that a batch has been acknowledged, given its first position.
func (s *Schedule) Forwarded(now time.Time, first uint64) {
	if s.batchDue.IsZero() {
		s.batchDue = now.Add(askAfter)
		s.batchFrom = first
		if s.batchDue.Before(s.restTo) {
			s.batchDue = s.restTo
		}
	}
}

// Wait returns how long it is until the next round, or false if none is planned. holdsFrom reports
// whether anything is unsettled from a position on. Batches that pushed receipts have settled cost no round.
func (s *Schedule) Wait(now time.Time, holdsFrom func(uint64) bool) (wait time.Duration, planned bool) {
	if !s.batchDue.IsZero() && !now.Before(s.batchDue) {
		s.batchDue = (time.Time{})
		if holdsFrom(s.batchFrom) {
			s.Within(now, 0)
		}
	}
	due := s.due
	if due.IsZero() || (!s.batchDue.IsZero() && s.batchDue.Before(due)) {
		due = s.batchDue
	}
	return due.Sub(now), !due.IsZero()
}

// Begin says that a round has begun.
func (s *Schedule) Begin() { s.due = time.Time{} }

// Finished plans the round after one, given whether that told anything new, and the time for which it kept
// the processor busy. Call it only if there is still something to ask.
func (s *Schedule) Finished(now time.Time, end End, news bool, busy time.Duration) {
	s.interval = min(max(2*s.interval, askAfter), askAnswered)
	if news {
		s.interval = askAfter
	}
	if end.Unanswered {
		s.interval = min(s.interval, askUnanswered)
	}
	wait := max(s.interval, 10*busy)
	if end.Within > 0 {
		wait = min(wait, end.Within)
	}
	s.restTo = now.Add(10 * busy)
	if s.due.IsZero() || now.Add(wait).Before(s.due) {
		s.due = now.Add(wait)
	}
}
