package retry_test

import (
	"flag"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/relay/relay/retry"
)

// TestMain gives the property tests a fixed random seed, so that every run is the same. Pass -rapid.seed=0 for a new
// seed.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func durations(low, high time.Duration) *rapid.Generator[time.Duration] {
	return rapid.Map(rapid.Int64Range(int64(low), int64(high)), func(n int64) time.Duration { return time.Duration(n) })
}

func drawPolicy(t *rapid.T) retry.Policy {
	return retry.Policy{
		Enabled:    rapid.Bool().Draw(t, "enabled"),
		Initial:    durations(time.Millisecond, time.Minute).Draw(t, "initial"),
		Max:        durations(time.Millisecond, 2*time.Hour).Draw(t, "max"),
		Multiplier: rapid.Float64Range(1, 10).Draw(t, "multiplier"),
		Jitter:     rapid.Float64Range(0, 1).Draw(t, "jitter"),
	}
}

// A history drives a machine with random events. It keeps only the facts needed to
// check the machine's guarantees.
type history struct {
	machine   *retry.Machine
	policy    retry.Policy
	now       time.Time
	paused    bool
	holds     bool
	failures  int
	asked     bool      // set if the operator has asked for a send with RetryNow
	notBefore time.Time // the earliest time at which the latest Retry-After may end
	notAfter  time.Time // the latest time at which that Retry-After may end, with jitter
}

func (h *history) Fail(t *rapid.T) {
	retryAfter := rapid.OneOf(rapid.Just[time.Duration](0), durations(0, 2*time.Hour)).Draw(t, "retryAfter")
	h.machine.Failed(h.now, retryAfter)
	h.failures++
	h.asked = false
	h.notBefore = latest(h.notBefore, h.now.Add(min(retryAfter, time.Hour)))
	h.notAfter = latest(h.notAfter, h.now.Add(min(2*retryAfter, time.Hour)))
}

func (h *history) Succeed(*rapid.T) {
	h.machine.Succeeded()
	h.failures = 0
	h.asked = false
	h.notBefore = time.Time{}
	h.notAfter = time.Time{}
}

func (h *history) Observe(t *rapid.T) {
	h.holds = rapid.Bool().Draw(t, "holds")
	h.machine.Observe(h.now, h.holds)
}

func (h *history) Pause(t *rapid.T) {
	h.paused = rapid.Bool().Draw(t, "paused")
	h.machine.SetPaused(h.paused)
}

func (h *history) RetryNow(*rapid.T) {
	h.machine.RetryNow()
	h.asked = h.asked || !h.paused && h.failures > 0
}

func (h *history) Reload(t *rapid.T) {
	p := drawPolicy(t)
	if p.Enabled != h.policy.Enabled {
		h.asked = p.Enabled && h.failures > 0
	}
	h.policy = p
	h.machine.SetPolicy(p)
}

func (h *history) Wait(t *rapid.T) {
	h.now = h.now.Add(durations(0, time.Hour).Draw(t, "wait"))
}

func (h *history) Check(t *rapid.T) {
	d := h.machine.Decide(h.now)
	require.Equal(t, d, h.machine.Decide(h.now), "asking twice changes nothing")
	require.Equal(t, h.failures, h.machine.Failures())
	require.Equal(t, d.Send && h.failures > 0, d.Trial)

	switch {
	case h.paused || !h.holds:
		require.False(t, d.Send)
	case h.failures == 0 || h.asked:
		require.True(t, d.Send)
	case !h.policy.Enabled || h.now.Before(h.notBefore):
		require.False(t, d.Send)
	}

	if d.Send || d.State == retry.Paused || d.State == retry.Held {
		require.Zero(t, d.Until)
		return
	}
	require.True(t, d.Until.After(h.now), "a wait has an end")
	require.False(t, d.Until.After(latest(h.now.Add(h.policy.Max), h.notAfter)), "only Retry-After passes Max")
	if d.State == retry.Backoff {
		require.True(t, h.machine.Decide(d.Until).Send, "a trial follows the timer")
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func TestThePromisesHoldThroughAnyHistory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := drawPolicy(t)
		t.Repeat(rapid.StateMachineActions(&history{machine: retry.New(p), policy: p, now: at(0), holds: true}))
	})
}
