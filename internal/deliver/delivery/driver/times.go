package driver

import "time"

// TroubleRetry is how long to wait after a disk error.
const TroubleRetry = time.Second

// RereadEvery is how often a destination that cannot send looks for messages that have expired.
const RereadEvery = time.Second

// LookAgainAfter is how long to wait when parked messages turn out not to be due.
const LookAgainAfter = 50 * time.Millisecond

// Earliest returns the earliest of the times that are not zero, or zero.
func Earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || (!t.IsZero() && t.Before(first)) {
			first = t
		}
	}
	return first
}
