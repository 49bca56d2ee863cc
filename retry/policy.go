package retry

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	// maxRetryAfter is the longest Retry-After that a sender obeys.
	maxRetryAfter = time.Hour
	// maxDelay limits every delay, so that arithmetic on delays cannot overflow.
	maxDelay = 100 * 365 * 24 * time.Hour
)

// A Policy says whether and how soon a failed send is tried again.
type Policy struct {
	// Enabled allows retries. If it is false, a failed send puts a [Machine] in the state [Held], which stops sending.
	Enabled bool
	// Initial is the delay after the first failure. Zero means 1s.
	Initial time.Duration
	// Max is the longest delay, jitter included. Zero means 30s.
	Max time.Duration
	// Multiplier, at least 1, is the growth from one delay to the next. Zero means 2.
	Multiplier float64
	// Jitter, from 0 to 1, is the share by which a delay may randomly differ
	// from its nominal length. Zero means that delays are exact.
	Jitter float64
	// MaxAttempts limits the sends of one message. Zero means no limit. The caller
	// must apply it: a [Machine] retries a destination for ever.
	MaxAttempts int
}

// Delay returns how long to wait after the given number of failures in a row, counted from 1. The result is positive.
//
// retryAfter, if positive, is the wait that the receiver asked for. It can only lengthen the delay, even beyond Max. A
// retryAfter of more than an hour is treated as one hour.
func (p Policy) Delay(failures int, retryAfter time.Duration) time.Duration {
	return max(p.backoff(failures), p.obey(retryAfter))
}

func (p Policy) backoff(failures int) time.Duration {
	p = p.normalized()
	b := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(p.Initial),
		backoff.WithRandomizationFactor(p.Jitter),
		// Raise the multiplier to a power, so that one step gives the delay for any number of failures, without a loop.
		backoff.WithMultiplier(math.Pow(p.Multiplier, float64(max(failures, 1)-1))),
		// The library adds jitter after it applies its maximum. So give it a lower maximum, which leaves room for the
		// jitter. Cutting the result down to Max instead would make half of all senders wait for exactly Max.
		backoff.WithMaxInterval(time.Duration(float64(p.Max)/(1+p.Jitter))),
		// Never give up. By default, the backoff library stops after 15 minutes.
		backoff.WithMaxElapsedTime(0),
	)
	// Skip the first delay, which is the initial interval. The next call returns the delay after the multiplier.
	b.NextBackOff()
	return min(max(b.NextBackOff(), 1), p.Max)
}

// obey returns a Retry-After with random jitter added, so that senders who got the
// same value do not all return together. For example, 10s with a Jitter of 0.2 gives
// 10s to 12s.
func (p Policy) obey(retryAfter time.Duration) time.Duration {
	asked := min(max(retryAfter, 0), maxRetryAfter)
	spread := time.Duration(rand.Float64() * p.normalized().Jitter * float64(asked))
	return min(asked+spread, maxRetryAfter)
}

// normalized returns p with the defaults filled in, and with each number limited to its valid range.
func (p Policy) normalized() Policy {
	p.Initial = min(cmp.Or(max(p.Initial, 0), time.Second), maxDelay)
	p.Max = min(cmp.Or(max(p.Max, 0), 30*time.Second), maxDelay)
	p.Multiplier = atLeast(cmp.Or(p.Multiplier, 2), 1)
	p.Jitter = min(atLeast(p.Jitter, 0), 1)
	return p
}

// atLeast returns the larger of x and floor. Unlike max, it returns floor if x is NaN.
func atLeast(x, floor float64) float64 {
	if x > floor {
		return x
	}
	return floor
}
