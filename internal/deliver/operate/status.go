package operate

import (
	"fmt"
	"strings"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// Status describes a node's delivery and storage.
func (o *Operator) Status(s *Snapshot) api.Status {
	status := describe(s)
	status.Accepted = o.dir.Messages.Head().Totals.Of(routing.Accepted).Count
	status.Storage = o.dir.Status()
	status.Origins = o.intake.Origins()
	status.Storage.RetainSeconds = o.dir.Limits().Retain.Seconds()
	for _, name := range o.dir.Parked.Destinations() {
		status.Dead += o.dir.Parked.Summary(name).Count[parked.Dead]
	}

	for i := range status.Destinations {
		d := &status.Destinations[i]
		d.StoredBytes = uint64(o.dir.Bill(d.Name))
		d.Full = full(o.intake.Full(d.Name), len(status.Origins) > 0)
		if d.Forwarded == 0 {
			continue
		}
		for _, ledger := range o.ledgersOf(&s.Destinations[i]) {
			d.OneCopy += ledger.OneCopy()
		}
		if d.OneCopy > 0 {
			const text = "Destination %q has forwarded %s and dropped the copies here to make room, " +
				"so only the receiver has them. Get the far end delivering, or raise storage.max_bytes."
			status.Warnings = append(status.Warnings, fmt.Sprintf(text, d.Name, Messages(d.OneCopy)))
		}
	}

	if n := o.dir.Parked.Summary(routing.Unrouted).Count[parked.Dead]; n > 0 {
		const text = "No destination got %s from a link or an outbox: `relay dead list` says why. " +
			"If the reason is unrouted, add a destination, then run `relay dead replay --reason unrouted`."
		status.Warnings = append(status.Warnings, fmt.Sprintf(text, Messages(n)))
	}
	if why := full(o.dir.Full(routing.Unrouted), true); why != "" && !status.Storage.Full {
		status.Warnings = append(status.Warnings, why)
	}
	if status.Storage.Damaged > 0 {
		const text = "Damaged or missing parts of the journal were skipped. " +
			"What is left of them is in the data directory's damaged folders. Check the disk."
		status.Warnings = append(status.Warnings, text)
	}
	return status
}

// full returns the text that says why a destination refuses new messages, or "" if cause is nil. Set links if other
// relays send to this node.
func full(cause error, links bool) string {
	if cause == nil {
		return ""
	}
	text := cause.Error()
	text = strings.ToUpper(text[:1]) + text[1:] + "."
	if links {
		text += " Until then, a link that carries one of its topics is stopped, since a link keeps its order."
	}
	return text
}

// describe returns the parts of the node's status that can be computed from the snapshot alone.
func describe(s *Snapshot) api.Status {
	status := api.Status{
		Time:         s.Now.UTC(),
		Retry:        api.Retry{Enabled: s.RetryEnabled},
		Duplicates:   s.Dedupe.Duplicates,
		Destinations: []api.Destination{},
		Warnings:     []string{},
	}
	status.Warnings = append(status.Warnings, s.siteWarnings()...)

	hasSink := false
	for i := range s.Destinations {
		d := &s.Destinations[i]
		describeOne := s.describe
		if d.Fleet != nil {
			describeOne = s.describeFleet
		}
		described := describeOne(d)
		status.Duplicates += d.Counts.Duplicates
		status.Destinations = append(status.Destinations, described)
		status.Warnings = append(status.Warnings, s.warnings(d, &described)...)
		hasSink = hasSink || !d.Traits.Forwards
	}

	d := &s.Dedupe
	if hasSink {
		status.Dedupe = &api.Dedupe{
			Store:     d.Traits.Name,
			Pending:   d.Pending,
			Evicted:   d.Stats.Evicted,
			Shortened: d.Stats.Shortened,
		}
		if d.Err != nil {
			status.Dedupe.LastError = d.Err.Error()
		}
		if d.Stats.Shortened {
			const text = "The dedupe window is cut short: ids are forgotten before dedupe.ttl, " +
				"so late repeats get through. Give Redis more memory, or raise dedupe.max_memory or storage.max_bytes."
			status.Warnings = append(status.Warnings, text)
		}
	}
	return status
}

// warnings returns a destination's current warnings.
func (s *Snapshot) warnings(d *Destination, described *api.Destination) (warnings []string) {
	if s.Now.Sub(d.Losses.NotRetained) < LossStands {
		const text = "Destination %q lost messages that it had acknowledged, and some are no longer kept here. " +
			"Send them again from their source, and consider a higher storage.max_bytes and storage.retain. " +
			"`relay replay --destination %[1]s` ends this warning."
		warnings = append(warnings, fmt.Sprintf(text, d.Name))
	}
	warnings = append(warnings, d.linkWarnings()...)
	if d.failsIdle() {
		const text = "Destination %q has nothing to send, but fails: %v"
		warnings = append(warnings, fmt.Sprintf(text, d.Name, d.Sender.Missed))
	}
	if described.RefusesEverything {
		const text = "Destination %q refuses everything. %s %s"
		warnings = append(warnings, fmt.Sprintf(text, d.Name, d.refusals(), refusalsStep))
	}
	return warnings
}

func (d *Destination) failsIdle() bool { return d.Sender.Missed != nil && d.Gate.Failures == 0 }
