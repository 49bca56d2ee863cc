package delivery

import (
	"context"
	"fmt"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/retry"
)

// Status describes the engine and its storage. It reads no message, whatever the backlog.
func (e *Engine) Status(ctx context.Context) (api.Status, error) {
	s, err := loop.Call(ctx, e.Loop, "status", e.status)
	if err != nil {
		return s, err
	}
	s.Name, s.Time, s.Storage, s.Origins = e.Name, time.Now().UTC(), e.Dir.Status(), e.Intake.Origins()
	for _, name := range e.Parked.Destinations() {
		s.Dead += uint64(e.Parked.Summary(name).Count[parked.Dead])
	}
	if n := e.Parked.Summary(routing.Unrouted).Count[parked.Dead]; n > 0 {
		s.Warnings = append(s.Warnings, fmt.Sprintf("No destination takes the topics of %s from the link. Add one, then run `relay dead replay --reason unrouted`.", messages(uint64(n))))
	}
	if s.Storage.Damaged > 0 {
		s.Warnings = append(s.Warnings, "Damaged parts of the journal were skipped. Their bytes are in the data directory's damaged folders. Check the disk.")
	}
	if s.Dedupe != nil && s.Dedupe.Shortened {
		s.Warnings = append(s.Warnings, "The dedupe window is cut short: keys are evicted before dedupe.ttl. Give Redis more memory, or raise dedupe.max_memory.")
	}
	return s, nil
}

func (e *Engine) status() api.Status {
	e.head = e.journal.Head()
	s := api.Status{
		Retry: api.Retry{Enabled: e.retryDefault}, Accepted: e.head.Totals[routing.Accepted].Count,
		Duplicates: e.judge.duplicates, Destinations: []api.Destination{}, Warnings: []string{},
	}
	if e.retrySwitch != nil {
		s.Retry.Enabled = *e.retrySwitch
	}
	if e.warning != "" {
		s.Warnings = append(s.Warnings, e.warning)
	}
	for _, d := range e.configured() {
		s.Duplicates += d.parkedDuplicates
		s.Destinations = append(s.Destinations, d.status())
	}
	if sinks, _ := e.judge.sinks(); len(sinks) > 0 {
		s.Dedupe = e.judge.status()
	}
	return s
}

// configured returns the destinations that the operator knows of.
func (e *Engine) configured() []*destination { return e.destinations[:max(len(e.destinations)-1, 0)] }

func (j *judge) status() *api.Dedupe {
	e := j.engine
	stats := e.Dedupe.Stats()
	s := &api.Dedupe{Store: "redis", Evicted: stats.Evicted, Shortened: stats.Shortened}
	s.Pending = e.head.Position - min(e.head.Position, j.place.Position)
	if _, ok := e.Dedupe.(*dedupe.Embedded); ok {
		s.Store = "embedded"
	}
	if j.failure != nil {
		s.LastError = j.failure.Error()
	}
	return s
}

func (d *destination) status() api.Destination {
	summary, pending := d.parked(), d.pending()
	s := api.Destination{
		Name: d.name, Kind: string(d.spec.Kind), Target: d.spec.Address(), WireBytes: d.spec.WireBytes(),
		Pending: pending.Count, PendingBytes: pending.Bytes,
		Retrying: retrying(summary), Delayed: uint64(summary.Count[parked.Delayed]), Dead: uint64(summary.Count[parked.Dead]),
		Delivered: d.cursor.delivered + d.early.Count + d.parkedDelivered,
	}
	d.gate.Explain(&s)
	if s.LastError == "" && d.lastError != nil && s.Retrying > 0 {
		s.LastError = d.lastError.Error()
	}

	judge := d.engine.judge
	unjudged := d.spec.isSink() && judge.failure != nil && d.inLine().Count > 0
	age := func(since time.Time, applies bool) {
		if applies && !since.IsZero() {
			s.OldestPendingSeconds = max(s.OldestPendingSeconds, time.Since(since).Round(time.Millisecond).Seconds())
		}
	}
	age(d.oldest, d.inLine().Count > 0 && d.cursor.place.Position < d.readable())
	age(judge.oldest, unjudged)
	age(summary.Oldest, s.Retrying > 0 && s.Delayed == 0) // a delay that was asked for is not lateness

	switch {
	case s.State != string(retry.Ready):
	case d.trouble != nil:
		s.State, s.LastError = string(retry.Backoff), d.trouble.Error()
		s.Cause, s.NextStep = "This node cannot read or park messages: "+s.LastError, "Relay tries again every second. Check the data directory's disk."
	case unjudged:
		s.State, s.LastError = string(retry.Waiting), judge.failure.Error()
		s.Condition = api.Condition{Detail: "dedupe: " + s.LastError}
		s.Cause, s.NextStep = "Dedupe cannot give its verdicts: "+s.LastError, "Messages are kept. Relay tries again every second."
	default:
		d.explainParked(&s, summary)
	}
	return s
}

// explainParked says why messages wait at a destination that is ready.
func (d *destination) explainParked(s *api.Destination, summary parked.Summary) {
	count := func(state parked.State) string { return messages(uint64(summary.Count[state])) }
	due := func(t time.Time) {
		if t = t.UTC(); !t.IsZero() {
			s.NextAttemptAt = &t
		}
	}
	switch {
	case summary.Count[parked.Retrying] > 0 && !d.gate.Policy().Enabled:
		s.Cause = "The webhook failed for " + count(parked.Retrying) + ", and retry is off."
		s.NextStep = "Run `relay retry on`, or `relay retry now` for one attempt."
	case summary.Count[parked.Retrying] > 0:
		s.Cause = "The webhook failed for " + count(parked.Retrying) + "; others go on."
		s.NextStep = "Each is tried again on its own timer. `relay messages --state retrying` shows the errors."
		due(summary.NextReady)
	case summary.Count[parked.Behind] > 0 && summary.Count[parked.Dead] > 0:
		s.Cause = "A dead letter holds back " + count(parked.Behind) + " with the same key."
		s.NextStep = "See `relay dead list`, then replay or discard it."
	case summary.Count[parked.Contested] > 0:
		s.Cause = "Another node of the dedupe group has claimed " + count(parked.Contested) + " and not yet delivered them."
		s.NextStep = "Relay drops its copies once that node has delivered, or delivers them if it stays silent for a minute."
	case summary.Count[parked.Delayed] > 0:
		due(summary.NextRipe)
	}
}

func messages(n uint64) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}
