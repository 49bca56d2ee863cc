package ordered

import "time"

const (
	askAfter      = time.Second      // the wait after a batch, and the first interval
	askAnswered   = 15 * time.Minute // the longest interval while all receivers answer
	askUnanswered = time.Minute      // the longest interval while some receiver does not answer
)

// A Schedule says when to ask for receipts. A round is due one second after a batch, if that batch is still unsettled.
// Later rounds follow at intervals that double: 1 s, 2 s, 4 s, and so on. The zero value plans no round.
type Schedule struct {
	due      time.Time // when the next round is due; zero if none is planned
	interval time.Duration

	batchDue  time.Time // when a round is due for the latest batches, if they are still unsettled
	batchFrom uint64    // the first position of those batches
	restTo    time.Time // batches cause no round before this time, so that a costly round is not repeated at once
}

// Within plans a round no later than wait from now, and starts the intervals again from the shortest.
func (s *Schedule) Within(now time.Time, wait time.Duration) {
	if due := now.Add(wait); s.due.IsZero() || due.Before(s.due) {
		s.due = due
	}
	s.interval = 0
}

// Soon plans a round within one second.
func (s *Schedule) Soon(now time.Time) { s.Within(now, askAfter) }

// Forwarded records that a batch has been acknowledged. first is the batch's first position.
func (s *Schedule) Forwarded(now time.Time, first uint64) {
	if s.batchDue.IsZero() {
		s.batchDue = now.Add(askAfter)
		s.batchFrom = first
		if s.batchDue.Before(s.restTo) {
			s.batchDue = s.restTo
		}
	}
}

// Wait returns the time until the next round, or false if none is planned. unsettledFrom reports whether any message at
// or after a position is unsettled. Batches that pushed receipts have already settled cause no round.
func (s *Schedule) Wait(now time.Time, unsettledFrom func(uint64) bool) (wait time.Duration, planned bool) {
	if !s.batchDue.IsZero() && !now.Before(s.batchDue) {
		s.batchDue = time.Time{}
		if unsettledFrom(s.batchFrom) {
			s.Within(now, 0)
		}
	}
	due := s.due
	if due.IsZero() || (!s.batchDue.IsZero() && s.batchDue.Before(due)) {
		due = s.batchDue
	}
	return due.Sub(now), !due.IsZero()
}

// Begin records that a round has begun.
func (s *Schedule) Begin() { s.due = time.Time{} }

// Finished plans the next round after a round has ended. news says whether the round learned anything new. busy is the
// processor time that the round took: the next round normally waits at least ten times as long. Call Finished only if
// there is still something to ask.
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
