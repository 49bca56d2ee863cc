package retry_test

import (
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/retry"
)

func exact() retry.Policy {
	return retry.Policy{Enabled: true, Initial: time.Second, Max: 30 * time.Second, Multiplier: 2}
}

func jittered() retry.Policy {
	p := exact()
	p.Jitter = 0.2
	return p
}

// sample calls delay a thousand times, and returns the results in rising order.
func sample(delay func() time.Duration) []time.Duration {
	delays := make([]time.Duration, 1000)
	for i := range delays {
		delays[i] = delay()
	}
	slices.Sort(delays)
	return delays
}

func TestDelaysAreSpreadWithinTheirBounds(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for name, c := range map[string]struct {
		failures              int
		retryAfter, low, high time.Duration
	}{
		"first":                     {1, 0, 800 * ms, 1200 * ms},
		"fourth":                    {4, 0, 6400 * ms, 9600 * ms},
		"at the maximum":            {6, 0, 20 * s, 30 * s},
		"after countless failures":  {math.MaxInt, 0, 20 * s, 30 * s},
		"Retry-After past Max":      {1, 100 * s, 100 * s, 120 * s},
		"Retry-After below backoff": {6, s, 20 * s, 30 * s},
		"negative Retry-After":      {1, -s, 800 * ms, 1200 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			delays := sample(func() time.Duration { return jittered().Delay(c.failures, c.retryAfter) })
			assert.GreaterOrEqual(t, delays[0], c.low)
			assert.LessOrEqual(t, delays[999], c.high)
			assert.Greater(t, delays[999]-delays[0], (c.high-c.low)*3/4)
			assert.Greater(t, len(slices.Compact(delays)), 900, "delays pile up on one value")
		})
	}
}

func TestRetryAfterCountsForAnHourAtMost(t *testing.T) {
	assert.Equal(t, time.Hour, jittered().Delay(1, time.Hour))
	assert.Equal(t, time.Hour, jittered().Delay(1, math.MaxInt64))
}

func TestAnOddPolicyStillGivesAUsableDelay(t *testing.T) {
	for name, c := range map[string]struct {
		policy retry.Policy
		want   time.Duration
	}{
		"zero":             {retry.Policy{}, 4 * time.Second},
		"initial over max": {retry.Policy{Initial: time.Hour, Max: time.Minute}, time.Minute},
		"shrinking":        {retry.Policy{Multiplier: 0.5}, time.Second},
		"not numbers":      {retry.Policy{Multiplier: math.NaN(), Jitter: math.NaN()}, time.Second},
		"infinite growth":  {retry.Policy{Multiplier: math.Inf(1)}, 30 * time.Second},
	} {
		assert.Equal(t, c.want, c.policy.Delay(3, 0), name)
	}
	assert.Greater(t, retry.Policy{Max: math.MaxInt64, Jitter: 0.2}.Delay(1000, 0), 365*24*time.Hour)
}

func TestTheLibraryGivesUpAfterFifteenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := backoff.NewExponentialBackOff()
		time.Sleep(15 * time.Minute)
		assert.Equal(t, backoff.Stop, b.NextBackOff())
	})
}

func TestTheLibraryJittersPastItsCap(t *testing.T) {
	b := backoff.NewExponentialBackOff(backoff.WithMaxInterval(30*time.Second), backoff.WithRandomizationFactor(0.2))
	assert.Greater(t, slices.Max(sample(b.NextBackOff)), 30*time.Second)
}

func TestOneLongDelayDoesNotMakeThePolicyGiveUp(t *testing.T) {
	assert.Equal(t, time.Hour, retry.Policy{Initial: time.Hour, Max: time.Hour}.Delay(1, 0))
}
