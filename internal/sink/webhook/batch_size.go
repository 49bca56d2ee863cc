package webhook

import "time"

// smallFor is how long calls stay small after a call was too large for the webhook.
const smallFor = 10 * time.Minute

// callSize decides how many messages go in a Batcher's next call. The number halves when a call is refused, and doubles
// when a call is delivered.
//
// For example, the webhook refuses the sixth of eight messages. The calls are then 1-8 (refused), 1-4, 5-8 (refused),
// 5-6 (refused), 5, and 6 (refused). Calls of 1, 2 and 4 messages follow.
type callSize struct {
	count, most int

	refusedTo  uint64    // the position of the last message of a refused call; the size does not grow before it
	smallUntil time.Time // the size does not grow before this time
}

// refused halves the size. last is the position of the call's last message.
func (s *callSize) refused(count int, last uint64, forSize bool) {
	s.count = (count + 1) / 2
	s.refusedTo = last
	if forSize {
		s.smallUntil = time.Now().Add(smallFor)
	}
}

// found ends the search, because one message was the cause of the refusals.
func (s *callSize) found() {
	s.refusedTo = 0
	s.smallUntil = time.Time{}
}

func (s *callSize) delivered(last uint64) {
	if last >= s.refusedTo && time.Now().After(s.smallUntil) {
		s.count = min(2*s.count, s.most)
	}
}
