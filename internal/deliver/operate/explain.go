package operate

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/retry"
)

// noticeable is how long messages must have waited before the status reports a cause for the wait.
const noticeable = 2 * time.Second

// uploadBytes is more than a connection's handshake takes, so a send that has carried this much has reached a receiver.
const uploadBytes = 16 << 10

const refusalsStep = "If a proxy, a setting or a table's rule is the cause, correct it, " +
	"and run `relay dead replay --reason refused`."

// describe returns a destination's status: its counts, its state, and why its messages are not moving.
func (s *Snapshot) describe(d *Destination) api.Destination {
	out := d.Gate
	summary := &d.Counts.Parked
	pending := d.Counts.Pending()

	out.Name = d.Name
	out.Kind = d.Traits.Kind
	out.Target = d.Address
	out.WireBytes = d.WireBytes
	out.Pending = pending.Count
	out.PendingBytes = pending.Bytes
	out.Delivered = d.Counts.Delivered
	out.Retrying = summary.Waiting()
	out.Delayed = summary.Count[parked.Delayed]
	out.Dead = summary.Count[parked.Dead]
	out.DeadBytes = summary.DeadBytes
	out.Link = d.describeLink()

	calls := d.Dispatcher
	refused, refusal := d.refusedInARow()
	out.RefusesEverything = refused > 0 && out.Dead > 0
	failing := out.Retrying > 0 || out.RefusesEverything
	if failing && calls != nil && calls.LastError != nil && out.LastError == "" {
		out.LastError = calls.LastError.Error()
	}
	if out.RefusesEverything && out.LastError == "" {
		out.LastError = refusal.Err.Error()
	}
	if calls != nil {
		out.Inbox = calls.Inbox
	}
	if d.failsIdle() {
		out.LastError = d.Sender.Missed.Error()
	}
	if s.uploads(d) && retry.State(out.State) == retry.Backoff { // The failure is over, though no answer says so yet.
		out.State = string(retry.Ready)
		out.LastError = ""
		out.Cause = ""
		out.NextStep = ""
	}
	if d.hasNothingToRetry() {
		out.State = string(retry.Ready)
		out.Cause = ""
		out.NextStep = ""
	}

	// Assume that waiting messages are stuck. The code below takes that back if the wait is expected, as with a rate
	// limit.
	out.Stuck = out.Stuck || out.Cause == ""
	out.RetryEnabled = d.RetryEnabled
	out.MaxPendingBytes = d.MaxPendingBytes
	out.DropsOldest = d.DropOldest
	out.Dropped = d.Counts.Dropped

	age := func(since time.Time, applies bool) {
		if applies && !since.IsZero() {
			seconds := s.Now.Sub(since).Round(time.Millisecond).Seconds()
			out.OldestPendingSeconds = max(out.OldestPendingSeconds, seconds)
		}
	}
	age(d.Oldest, d.Counts.Queued.Count > 0)
	age(s.Dedupe.Oldest, d.needsDedupe() && s.Dedupe.Err != nil)
	age(summary.Oldest, out.Retrying > 0)

	switch retry.State(out.State) {
	case retry.Ready:
		s.explain(d, &out)
		if out.Cause == "" {
			s.explainForwarded(d, &out)
		}
	case retry.Backoff:
		d.explainBackoff(&out)
		d.explainNoRoom(&out)
	}
	if d.failsIdle() && out.Cause == "" {
		out.Cause = "Nothing waits to be sent, but the receiver does not answer: " + out.LastError
		out.NextStep = "Relay keeps checking, and keeps any new messages."
	}
	out.Stuck = out.Stuck && out.Cause != ""
	return out
}

// uploads reports whether a link is in the middle of a slow send. Such a send makes progress, or it would time out.
func (s *Snapshot) uploads(d *Destination) bool {
	return d.Traits.Forwards && s.elapsed(d.Unanswered) >= noticeable && d.Carried >= uploadBytes
}

func (d *Destination) needsDedupe() bool { return !d.Traits.Forwards && d.Counts.Queued.Count > 0 }

// hasNothingToRetry reports whether a webhook is in backoff only in name: its timer has ended, and no message waits,
// for example after a discard. The next message will be sent at once. Only a send can end the backoff, and there may
// never be another message, so the status shows such a webhook as ready.
func (d *Destination) hasNothingToRetry() bool {
	timerEnded := retry.State(d.Gate.State) == retry.Backoff && d.Gate.NextAttemptAt == nil
	waiting := d.Counts.Queued.Count + d.Counts.Parked.Waiting()
	return d.Dispatcher != nil && timerEnded && waiting == 0
}

func (d *Destination) explainBackoff(out *api.Destination) {
	calls := d.Dispatcher
	switch {
	case calls != nil && calls.Streak > 0:
		const text = "The webhook fails everything: the last %d calls failed, the latest with: %s"
		out.Cause = fmt.Sprintf(text, calls.Streak, out.LastError)
		out.NextStep = "Messages are kept. When its timer fires, relay tries a few that it has not tried yet; " +
			"`relay retry now` skips the wait."
	case calls != nil && out.NextAttemptAt == nil && calls.Calling == 0:
		out.NextStep = "No message is ready to be sent. The next one that is will be the trial."
		d.explainParked(out)
	case d.Sender.TooLarge > 0 && out.Failures > 2:
		const text = " The first pending message takes %s, which may be more than the path carries: " +
			"`relay dead add --id` takes it out of the queue."
		out.NextStep += fmt.Sprintf(text, humanize.IBytes(uint64(d.Sender.TooLarge)))
	}
}

// refusedInARow returns how many messages in a row the sink has refused, and its latest answer. The count is zero if
// it is too low to report.
func (d *Destination) refusedInARow() (count int, latest sink.Reply) {
	if d.Dispatcher != nil {
		return d.Dispatcher.Refusals, d.Dispatcher.Refusal
	}
	latest.Err = d.Sender.Refusal
	if r, ok := errors.AsType[*sink.Rejection](latest.Err); ok {
		latest.Body = r.Reply
	}
	return d.Sender.Refusals, latest
}

// refusals returns a sentence about a sink that refuses every message, with the sink's latest answer.
func (d *Destination) refusals() string {
	count, r := d.refusedInARow()
	text := fmt.Sprintf("The last %d messages all became dead letters: %v", count, r.Err)
	if reply := strings.Join(strings.Fields(r.Body), " "); reply != "" {
		text += fmt.Sprintf(", with the reply %.200q", reply)
	}
	return text + "."
}

// explainNoRoom sets the cause in a webhook's status, if its latest call was not made because there was no room to
// store the reply. That cause replaces any earlier failure of the webhook.
func (d *Destination) explainNoRoom(out *api.Destination) {
	if d.Dispatcher == nil || d.Dispatcher.NoRoom == nil || out.Pending == 0 {
		return
	}
	out.State = string(retry.Waiting)
	out.LastError = d.Dispatcher.NoRoom.Error()
	out.Condition = api.Condition{Detail: "no room for replies"}
	out.Cause = "No call is made, since " + out.LastError
	out.NextStep = "Messages are kept. Calls go on once the destinations of reply_topic have room."
}

// explain puts into a destination's status why its messages wait, when it is neither paused nor backing off.
func (s *Snapshot) explain(d *Destination, out *api.Destination) {
	switch {
	case isFull(d.Trouble):
		out.State = string(retry.Waiting)
		out.LastError = d.Trouble.Error()
		out.Condition = api.Condition{Detail: "storage is full"}
		out.Cause = "Some messages must leave the queue before the rest can go on, and " + out.LastError
		out.NextStep = "Messages are kept. Relay tries again every second."
	case d.Trouble != nil:
		out.State = string(retry.Backoff)
		out.LastError = d.Trouble.Error()
		out.Cause = "This node cannot read or park messages: " + out.LastError
		out.NextStep = "Relay tries again every second. Check the data directory's disk."
	case d.needsDedupe() && s.Dedupe.Err != nil:
		out.State = string(retry.Waiting)
		out.LastError = s.Dedupe.Err.Error()
		out.Condition = api.Condition{Detail: "dedupe: " + out.LastError}
		out.Cause = "Dedupe cannot check for repeats: " + out.LastError
		out.NextStep = "Messages are kept. Relay tries again every second."
	case d.Dispatcher != nil && d.Dispatcher.NoRoom != nil && out.Pending > 0:
		d.explainNoRoom(out)
	case out.RefusesEverything:
		out.Cause = "The sink refuses everything. " + d.refusals()
		out.NextStep = refusalsStep
	case out.Inbox != nil && out.Pending > 0:
		s.explainInbox(d, out)
	case out.Pending > 0:
		d.explainParked(out)
		if out.Cause == "" {
			s.explainPace(d, out)
		}
	}
}

// explainPace sets the cause in a destination's status if nothing has failed, but a rate limit or a slow answer keeps
// messages waiting.
func (s *Snapshot) explainPace(d *Destination, out *api.Destination) {
	sending := s.elapsed(d.Unanswered)
	deduping := s.elapsed(s.Dedupe.Asked)
	behind := max(sending.Seconds(), out.OldestPendingSeconds) >= noticeable.Seconds()
	switch {
	case d.Bandwidth > 0 && !d.Unanswered.IsZero() && behind:
		out.Stuck = false
		const text = "Sending keeps to a bandwidth of %s a second. The present send has taken %s so far."
		out.Cause = fmt.Sprintf(text, humanize.IBytes(uint64(d.Bandwidth)), sending)
		out.NextStep = "Messages go out at that pace. To send faster, raise bandwidth and reload."
	case s.uploads(d):
		out.Stuck = false
		out.Cause = fmt.Sprintf(
			"A send has been under way for %s. So far, %s has gone out.",
			sending,
			humanize.IBytes(d.Carried),
		)
		out.NextStep = fmt.Sprintf("It goes on for as long as it makes some progress every %s.", d.Timeout)
	case sending >= noticeable && !d.Traits.Remote:
		out.Cause = fmt.Sprintf("A write has been under way for %s.", sending)
		out.NextStep = "Messages are kept. Check the sink's disk, or the program that reads it."
	case sending >= noticeable:
		out.Stuck = sending > d.Timeout
		out.Cause = fmt.Sprintf("The receiver has given no answer for %s.", sending)
		const text = "Messages are kept. A send that makes no progress for the destination's timeout, %s, " +
			"counts as failed."
		out.NextStep = fmt.Sprintf(text, d.Timeout)
	case s.Now.Sub(d.Throttled) < time.Second:
		out.Stuck = false
		out.Cause = fmt.Sprintf("Sending keeps to a rate of %s.", describeRate(d.Rate))
		out.NextStep = "Messages go out at that pace. To send faster, raise rate and reload."
	case deduping >= noticeable && d.needsDedupe():
		out.Cause = fmt.Sprintf("Dedupe has given no answer for %s.", deduping)
		out.NextStep = "Messages are kept. If this lasts, check dedupe's Redis and the data directory's disk."
	}
}

// describeRate returns a rate in words, with a unit in which the number is at least 1. For example, 0.5 gives "30
// messages a minute".
func describeRate(perSecond float64) string {
	count := fmt.Sprintf("%.6g", perSecond*3600)
	unit := "an hour"
	switch {
	case perSecond >= 1 && perSecond*10 == math.Round(perSecond*10):
		count = fmt.Sprintf("%g", perSecond)
		unit = "a second"
	case perSecond*60 >= 1:
		count = fmt.Sprintf("%.6g", perSecond*60)
		unit = "a minute"
	}
	if count == "1" {
		return "1 message " + unit
	}
	return count + " messages " + unit
}

// elapsed returns the whole seconds since a time, or zero for the zero time.
func (s *Snapshot) elapsed(since time.Time) time.Duration {
	if since.IsZero() {
		return 0
	}
	return s.Now.Sub(since).Truncate(time.Second)
}

// explainParked says why parked messages wait.
func (d *Destination) explainParked(out *api.Destination) {
	summary := &d.Counts.Parked
	failed := "The webhook failed for "
	if out.Inbox != nil {
		failed = "A worker failed for "
	}
	count := func(state parked.State) string { return Messages(summary.Count[state]) }
	claimed := "Another node of the dedupe group has claimed " + count(parked.Contested)
	due := func(t time.Time) {
		t = t.UTC()
		if !t.IsZero() {
			out.NextAttemptAt = &t
		}
	}
	switch {
	case summary.Count[parked.Retrying] > 0 && !d.RetryEnabled:
		out.Cause = failed + count(parked.Retrying) + ", and retry is off."
		out.NextStep = "Run `relay retry on`, or `relay retry now` for one attempt."
	case summary.Count[parked.Retrying] > 0:
		out.Cause = failed + count(parked.Retrying) + "; others go on."
		out.NextStep = "Each is tried again on its own timer. `relay messages --state retrying` shows the errors."
		due(summary.NextRetry)
	case summary.Count[parked.Behind] > 0 && summary.Count[parked.Dead] > 0:
		out.Cause = "A dead letter holds back " + count(parked.Behind) + " with the same key."
		out.NextStep = "See `relay dead list`, then replay or discard it."
	case summary.Count[parked.Contested] > 0 && d.RecheckErr != nil:
		out.LastError = d.RecheckErr.Error()
		out.Cause = claimed + ", and dedupe cannot say whether it delivered them: " + out.LastError
		const text = "Messages are kept. Check dedupe's Redis; relay asks again every %s."
		out.NextStep = fmt.Sprintf(text, queue.RecheckEvery)
	case summary.Count[parked.Contested] > 0:
		out.Cause = claimed + " and not yet delivered them."
		out.NextStep = "Relay drops its copies once that node has delivered, " +
			"or delivers them if it stays silent for a minute."
	case summary.Count[parked.Delayed] > 0:
		if out.Delayed == out.Pending {
			out.Stuck = out.Failures > 0
			out.Cause = "Relay-Delay holds back " + count(parked.Delayed) + "."
			out.NextStep = "Each is sent when its delay is over. `relay messages --state delayed` gives the times."
		}
		due(summary.NextRipe)
	}
}
