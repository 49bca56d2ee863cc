package operate

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/storage"
)

var errBroken = errors.New("broken")

// ready returns a snapshot of one webhook that is ready to be called, and has no messages.
func ready() (*Snapshot, *Destination) {
	s := &Snapshot{Now: time.Now(), Destinations: []Destination{
		{
			Name:         "hook",
			Traits:       sink.Traits{Remote: true},
			Gate:         api.Destination{State: "ready"},
			RetryEnabled: true,
			Dispatcher:   &Dispatcher{},
		},
	}}
	return s, &s.Destinations[0]
}

func TestStatusNamesWhatKeepsMessagesWaiting(t *testing.T) {
	type counts map[parked.State]uint64
	for _, c := range []struct {
		queued       uint64
		parked       counts
		change       func(*Snapshot, *Destination)
		state, cause string // an empty cause means that status must give no cause
	}{
		{queued: 5, state: "ready"},
		{parked: counts{parked.Dead: 1}, state: "ready"},
		{queued: 1, change: func(s *Snapshot, d *Destination) {
			d.Unanswered = s.Now.Add(-time.Second)
		}, state: "ready"},
		{queued: 1, change: func(s *Snapshot, d *Destination) {
			d.Unanswered = s.Now.Add(-3 * time.Second)
		}, state: "ready", cause: "no answer for 3s"},
		{queued: 1, change: func(s *Snapshot, d *Destination) {
			d.Rate = 5
			d.Throttled = s.Now
		}, state: "ready", cause: "a rate of 5 messages"},
		{queued: 1, change: func(s *Snapshot, d *Destination) {
			d.Rate = 1.0 / 60
			d.Throttled = s.Now
		}, state: "ready", cause: "a rate of 1 message a minute"},
		{queued: 1, change: func(s *Snapshot, _ *Destination) {
			s.Dedupe.Asked = s.Now.Add(-time.Minute)
		}, state: "ready", cause: "Dedupe has given no answer"},
		{queued: 1, change: func(s *Snapshot, _ *Destination) {
			s.Dedupe.Err = errBroken
		}, state: "waiting", cause: "Dedupe cannot check for repeats: broken"},
		{queued: 1, change: func(s *Snapshot, d *Destination) {
			s.Dedupe.Err = errBroken
			d.Traits.Forwards = true
		}, state: "ready"},
		{queued: 1, change: func(_ *Snapshot, d *Destination) {
			d.Trouble = storage.ErrFull
		}, state: "waiting", cause: "storage is full"},
		{queued: 1, change: func(_ *Snapshot, d *Destination) {
			d.Trouble = errBroken
		}, state: "backoff", cause: "cannot read or park"},
		{parked: counts{parked.Retrying: 2}, state: "ready", cause: "failed for 2 messages; others go on"},
		{parked: counts{parked.Retrying: 1}, change: func(_ *Snapshot, d *Destination) {
			d.RetryEnabled = false
		}, state: "ready", cause: "1 message, and retry is off"},
		{
			parked: counts{parked.Behind: 3, parked.Dead: 1},
			state:  "ready",
			cause:  "A dead letter holds back 3 messages",
		},
		{parked: counts{parked.Contested: 1}, state: "ready", cause: "has claimed 1 message and not yet delivered"},
		{parked: counts{parked.Contested: 1}, change: func(_ *Snapshot, d *Destination) {
			d.RecheckErr = errBroken
		}, state: "ready", cause: "dedupe cannot say"},
		{parked: counts{parked.Delayed: 2}, state: "ready", cause: "Relay-Delay holds back 2 messages"},
		{queued: 1, parked: counts{parked.Delayed: 2}, state: "ready"},
		{queued: 1, change: func(_ *Snapshot, d *Destination) {
			d.Gate.State = "backoff"
			d.Dispatcher.Streak = 9
		}, state: "backoff", cause: "the last 9 calls failed"},
		{parked: counts{parked.Dead: 10}, change: func(_ *Snapshot, d *Destination) {
			d.Dispatcher.Refusals = 10
			d.Dispatcher.Refusal = sink.Reply{Err: errBroken, Body: "no\r\n  certificate\x1b"}
		}, state: "ready", cause: `broken, with the reply "no certificate\x1b"`},
	} {
		s, d := ready()
		d.Counts.Queued.Count = c.queued
		for state, n := range c.parked {
			d.Counts.Parked.Count[state] = n
		}
		if c.change != nil {
			c.change(s, d)
		}
		got := describe(s).Destinations[0]
		assert.Equal(t, c.state, got.State, c.cause)
		assert.Contains(t, got.Cause, c.cause)
		assert.Equal(t, c.cause == "", got.Cause == "", got.Cause)
		assert.Equal(t, c.cause == "", got.NextStep == "", "a cause comes with a next step")
	}
}

func TestAWaitAtTheFarEndIsAFaultOnlyIfTheReceiverReportsOne(t *testing.T) {
	s, d := ready()
	d.Dispatcher = nil
	d.Link = &Link{Lingering: true}
	d.Counts.Forwarded = 1
	got := describe(s).Destinations[0]
	assert.Contains(t, got.Cause, "The receiver holds 1 message")
	assert.False(t, got.Stuck)

	d.Counts.RemoteDead = 1
	assert.True(t, describe(s).Destinations[0].Stuck)
}

func TestEachWarningStandsUntilItsOwnCauseIsGone(t *testing.T) {
	s, d := ready()
	require.Empty(t, describe(s).Warnings)
	d.Losses = Losses{NotRetained: s.Now}
	d.Link = &Link{Ungrouped: true, Balanced: true}
	d.Sender.Missed = errBroken
	s.Dedupe.Stats.Shortened = true

	for _, c := range []struct {
		warning string
		end     func()
	}{
		{"lost messages that it had acknowledged", func() { s.Now = s.Now.Add(LossStands) }},
		{"cannot drop each other's repeats", func() { d.Link.Ungrouped = false }},
		{"may arrive out of order", func() { d.Link.Streams = true }},
		{"has nothing to send, but fails: broken", func() { d.Sender.Missed = nil }},
		{"dedupe window is cut short", func() { s.Dedupe.Stats.Shortened = false }},
	} {
		before := describe(s).Warnings
		require.Contains(t, before[0], c.warning)
		c.end()
		require.Equal(t, before[1:], describe(s).Warnings)
	}
}
