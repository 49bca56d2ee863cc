package ordered

import "time"

const (
	// askAfter is the wait from a batch until the sender asks for its receipts. It is also the first interval between
	// such requests.
	askAfter    = time.Second
	askAnswered = 15 * time.Minute // the longest interval between requests for receipts, while all receivers answer
	// askUnanswered is the longest interval between requests for receipts, while some receiver does not answer.
	askUnanswered = time.Minute
)

// A Schedule says when to start a Round, which asks the receivers for receipts. A round is due one second after a
// batch, if that batch is still unsettled. Later rounds follow at intervals that double: 1 s, 2 s, 4 s, and so on. The
// zero value plans no round.
type Schedule struct {
	due      time.Time // when to ask for receipts next; zero if nothing is planned
	interval time.Duration

	batchDue  time.Time // when to ask for the receipts of the latest batches, if they are still unsettled
	batchFrom uint64    // the first position of the latest batches, whose receipts have not been asked for
	// restTo is the earliest time at which a new batch may cause a Round of requests for receipts. It keeps a costly
	// round from being repeated at once.
	restTo time.Time
}

// Within plans a Round of requests for receipts, no later than wait from now. It also resets the interval between
// rounds to the shortest.
func (s *Schedule) Within(now time.Time, wait time.Duration) {
	if due := now.Add(wait); s.due.IsZero() || due.Before(s.due) {
		s.due = due
	}
	s.interval = 0
}

// Soon plans a Round of requests for receipts within one second.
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

// Wait returns the time until the next Round of requests for receipts, or false if none is planned. unsettledFrom
// reports whether any message at or after a position is unsettled. A batch needs no round if the receiver has already
// settled it with receipts that it sent without being asked.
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

// Begin records that the planned Round of requests for receipts has begun.
func (s *Schedule) Begin() { s.due = time.Time{} }

// Finished plans the next Round of requests for receipts, after a round has ended. news says whether the round learned
// anything new. busy is the processor time that the round took: the next round normally waits at least ten times as
// long. Call Finished only if there is still something to ask the receivers.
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
