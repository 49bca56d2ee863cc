package retry_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/retry"
)

// at returns the time that lies the given number of seconds after a fixed start.
func at(seconds int) time.Time { return time.Unix(1_000_000+int64(seconds), 0) }

func ready() retry.Decision { return retry.Decision{State: retry.Ready, Send: true} }

func trial(s retry.State) retry.Decision { return retry.Decision{State: s, Send: true, Trial: true} }

func timer(s retry.State, from, until int) retry.Decision {
	return retry.Decision{State: s, Until: at(until), Delay: at(until).Sub(at(from))}
}

func disabled() retry.Policy {
	p := exact()
	p.Enabled = false
	return p
}

func flap(m *retry.Machine, now time.Time) {
	m.Observe(now, false)
	m.Decide(now)
	m.Observe(now, true)
}

func TestAFailureBacksOffUntilAnAcknowledgement(t *testing.T) {
	m := retry.New(exact())
	assert.Equal(t, ready(), m.Decide(at(0)))
	m.Failed(at(0), 0)
	assert.Equal(t, timer(retry.Backoff, 0, 1), m.Decide(at(0)))
	assert.Equal(t, trial(retry.Backoff), m.Decide(at(1)))
	m.Failed(at(1), 0)
	assert.Equal(t, timer(retry.Backoff, 1, 3), m.Decide(at(2)))
	assert.Equal(t, 2, m.Failures())

	m.Succeeded()
	assert.Equal(t, ready(), m.Decide(at(3)))
	m.Failed(at(3), 0)
	assert.Equal(t, timer(retry.Backoff, 3, 4), m.Decide(at(3)))
}

func TestTheFirstStateThatAppliesWins(t *testing.T) {
	m := retry.New(disabled())
	assert.Equal(t, ready(), m.Decide(at(0)), "with retries off, first attempts still go")
	m.Failed(at(0), 0)
	m.Observe(at(0), false)
	m.SetPaused(true)
	assert.Equal(t, retry.Decision{State: retry.Paused}, m.Decide(at(0)))
	m.SetPaused(false)
	assert.Equal(t, retry.Decision{State: retry.Held}, m.Decide(at(0)))
	m.SetPolicy(exact())
	assert.Equal(t, timer(retry.Waiting, 0, 1), m.Decide(at(0)))
	m.Observe(at(0), true)
	assert.Equal(t, trial(retry.Backoff), m.Decide(at(0)))
}

func TestOnlyTheFirstRecoverySkipsTheTimer(t *testing.T) {
	m := retry.New(exact())
	for range 2 { // after an acknowledgement, a recovery may skip the timer again
		m.Failed(at(0), 0)
		m.Observe(at(0), true)
		assert.Equal(t, timer(retry.Backoff, 0, 1), m.Decide(at(0)), "staying healthy is no recovery")
		flap(m, at(0))
		assert.Equal(t, trial(retry.Backoff), m.Decide(at(0)))
		m.Failed(at(0), 0)
		flap(m, at(1))
		assert.Equal(t, timer(retry.Backoff, 0, 2), m.Decide(at(1)))
		m.Succeeded()
	}
}

func TestAFalseConditionAloneCostsNothingOnceTrue(t *testing.T) {
	m := retry.New(exact())
	for range 3 {
		m.Observe(at(0), false)
		assert.Equal(t, timer(retry.Waiting, 0, 1), m.Decide(at(0)))
		assert.Equal(t, timer(retry.Waiting, 1, 3), m.Decide(at(1)))
		m.Observe(at(1), true)
		assert.Equal(t, ready(), m.Decide(at(1)))
	}
	m.Failed(at(1), 0)
	assert.Equal(t, timer(retry.Backoff, 1, 2), m.Decide(at(1)))
	flap(m, at(1))
	assert.Equal(t, trial(retry.Backoff), m.Decide(at(1)))
}

func TestRetryAfterOutlastsARecoveryAndALaterFailure(t *testing.T) {
	m := retry.New(exact())
	m.Failed(at(0), time.Minute)
	flap(m, at(1))
	assert.Equal(t, timer(retry.Backoff, 0, 60), m.Decide(at(1)))
	m.Failed(at(2), time.Second)
	assert.Equal(t, timer(retry.Backoff, 2, 60), m.Decide(at(59)))
	assert.Equal(t, trial(retry.Backoff), m.Decide(at(60)))
}

func TestRetryNowGivesOneTrial(t *testing.T) {
	for state, policy := range map[retry.State]retry.Policy{retry.Backoff: exact(), retry.Held: disabled()} {
		m := retry.New(policy)
		m.Failed(at(0), time.Minute)
		m.RetryNow()
		assert.Equal(t, trial(state), m.Decide(at(0)))
		m.Failed(at(0), 0)
		assert.False(t, m.Decide(at(0)).Send, state)
	}
}

func TestRetryNowIsIgnoredWhilePaused(t *testing.T) {
	m := retry.New(exact())
	m.Failed(at(0), 0)
	m.SetPaused(true)
	m.RetryNow()
	m.SetPaused(false)
	assert.Equal(t, timer(retry.Backoff, 0, 1), m.Decide(at(0)))
}

func TestRetryNowWaitsForTheCondition(t *testing.T) {
	m := retry.New(disabled())
	m.Failed(at(0), 0)
	m.Observe(at(0), false)
	m.RetryNow()
	assert.Equal(t, timer(retry.Waiting, 0, 1), m.Decide(at(0)))
	m.Observe(at(0), true)
	assert.Equal(t, trial(retry.Held), m.Decide(at(0)))
}

func TestSwitchingRetryOnSendsAtOnceButAReloadDoesNot(t *testing.T) {
	m := retry.New(exact())
	m.Failed(at(0), 0)
	m.SetPolicy(exact())
	assert.Equal(t, timer(retry.Backoff, 0, 1), m.Decide(at(0)))
	m.SetPolicy(disabled())
	m.SetPolicy(exact())
	assert.Equal(t, trial(retry.Backoff), m.Decide(at(0)))
	m.SetPolicy(disabled())
	assert.Equal(t, retry.Decision{State: retry.Held}, m.Decide(at(100)))
}

func TestALowerMaxShortensTheRunningTimer(t *testing.T) {
	m := retry.New(retry.Policy{Enabled: true, Initial: time.Hour, Max: time.Hour})
	m.Failed(at(0), 0)
	m.SetPolicy(retry.Policy{Enabled: true, Initial: time.Hour, Max: time.Minute})
	assert.Equal(t, timer(retry.Backoff, 0, 60), m.Decide(at(1)))
}

func TestAThreeDayOutageDoublesUpToMaxAndEndsAtOnce(t *testing.T) {
	const threeDays = 3 * 24 * 60 * 60
	for name, c := range map[string]struct {
		policy  retry.Policy
		healthy bool
	}{
		"sends fail":                   {exact(), true},
		"sends fail, with jitter":      {jittered(), true},
		"the check fails":              {exact(), false},
		"the check fails, with jitter": {jittered(), false},
	} {
		t.Run(name, func(t *testing.T) {
			m := retry.New(c.policy)
			now := at(0)
			m.Failed(now, 0)
			m.Observe(now, c.healthy)

			nominal := time.Second
			j := c.policy.Jitter
			for {
				d := m.Decide(now)
				require.False(t, d.Send)
				require.LessOrEqual(t, d.Delay, c.policy.Max)
				centre := min(nominal.Seconds(), c.policy.Max.Seconds()/(1+j))
				require.InDelta(t, centre, d.Delay.Seconds(), centre*j+1e-6)
				if d.Until.After(at(threeDays)) {
					break
				}
				now = d.Until
				nominal = min(2*nominal, c.policy.Max)
				if c.healthy {
					require.Equal(t, trial(retry.Backoff), m.Decide(now))
					m.Failed(now, 0)
				}
			}

			if !c.healthy {
				assert.Equal(t, 1, m.Failures(), "waiting spends no attempt")
				m.Observe(now, true)
				assert.Equal(t, trial(retry.Backoff), m.Decide(now))
			}
		})
	}
}

// The condition may become true while a send that the operator asked for is still due. That must not use up the
// outage's one chance to end the timer early. It happens when a reload gives a webhook a new check, which counts as
// true until a call has failed.
func TestARecoveryWithATrialAskedForLeavesTheSkip(t *testing.T) {
	m := retry.New(exact())
	m.Failed(at(0), 0)
	m.RetryNow()
	flap(m, at(0))
	m.Failed(at(0), 0)
	flap(m, at(1))
	assert.Equal(t, trial(retry.Backoff), m.Decide(at(1)))
}
