package driver

import "time"

// TroubleRetry is how long to wait after a disk error.
const TroubleRetry = time.Second

// RereadEvery is how often a destination that cannot send looks for messages that have expired.
const RereadEvery = time.Second

// LookAgainAfter is how long to wait before the next search for parked messages that are due, after a search has found
// none.
const LookAgainAfter = 50 * time.Millisecond

// Earliest returns the earliest of the given times, ignoring zero times. If all are zero, it returns the zero time.
func Earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || (!t.IsZero() && t.Before(first)) {
			first = t
		}
	}
	return first
}
