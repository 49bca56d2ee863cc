package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/api"
)

func (p page) destinations(destinations []api.Destination) {
	p.row()
	forwardsTo := func(d api.Destination) bool { return d.Carrier != "" || d.Forwarded > 0 }
	forwards := slices.ContainsFunc(destinations, forwardsTo)
	// The FORWARDED column is the fifth, and is shown only if some destination forwards to another relay.
	row := func(forwarded string, cells ...string) {
		if forwards {
			cells = slices.Insert(cells, 4, forwarded)
		}
		p.row(cells...)
	}

	row("FORWARDED", "DESTINATION", "STATE", "PENDING", "OLDEST", "DELIVERED", "DEAD", "STORED", "TARGET")
	for _, d := range destinations {
		oldest := "-"
		if d.Pending > 0 {
			oldest = span(d.OldestPendingSeconds)
		}
		row(number(d.Forwarded), d.Name, d.State, number(d.Pending), oldest,
			number(d.Delivered), number(d.Dead), size(d.StoredBytes), d.Target)
	}
}

// trouble adds a section on why a destination's messages wait, and on anything unusual about its link. It adds nothing
// if there is nothing to say.
func (p page) trouble(d api.Destination, now time.Time) {
	next := nextAttempt(d, now)
	link := linkFields(d)
	if d.Full+d.Cause+d.NextStep+next == "" && d.Retrying+d.Delayed == 0 && link == nil {
		return
	}
	p.row()
	p.row(d.Name + ": " + d.State)
	p.field("full", d.Full)
	if d.Full != "" && d.DeadBytes > 0 {
		p.field("dead letters", size(d.DeadBytes)+" of payloads")
	}
	p.field("cause", d.Cause)
	p.field("next step", d.NextStep)
	p.field("next attempt", next)
	if d.Retrying+d.Delayed > 0 {
		p.field("parked", fmt.Sprintf("%s retrying, %s delayed", number(d.Retrying), number(d.Delayed)))
	}
	for _, f := range link {
		p.field(f[0], f[1])
	}
}

// linkFields returns a label and a text for each notable fact about a link, such as a budget or a clock that differs.
func linkFields(d api.Destination) (fields [][2]string) {
	add := func(shown bool, label, text string) {
		if shown {
			fields = append(fields, [2]string{label, text})
		}
	}
	add(d.RemoteDead > 0, "far end", counted(d.RemoteDead, "dead letter"))
	add(d.Superseded > 0, "superseded", counted(d.Superseded, "message"))
	add(d.Carrier == "post", "carrier", "POST, one batch at a time")
	add(d.ClockOffsetSeconds != 0, "far clock", offset(d.ClockOffsetSeconds))
	if f := d.Sites; f != nil {
		add(true, "sites", fmt.Sprintf("%s of %s connected; see 'relay sites'", number(f.Connected), number(f.Count)))
	}
	if r := d.Receive; r != nil {
		add(true, "receives", fmt.Sprintf("%s, on %s", strings.Join(r.Topics, ", "), counted(r.Connected, "stream")))
	}
	if b := d.Budget; b != nil {
		add(true, "budget", fmt.Sprintf("%s of %s left, until %s", size(b.LeftBytes), size(b.Bytes), clock(b.RenewsAt)))
	}
	return fields
}

// nextAttempt says when a destination sends again, or returns "". A destination in the state "waiting" has no timer: it
// sends when its cause is gone.
func nextAttempt(d api.Destination, now time.Time) string {
	switch waiting := d.State == "waiting"; {
	case waiting && d.Pending > 0:
		return "when the cause is gone"
	case waiting || d.NextAttemptAt == nil:
		return ""
	}
	wait := "in " + span(d.NextAttemptAt.Sub(now).Seconds())
	// The destination has not failed, so the timer belongs to a single message.
	if d.Failures == 0 {
		return wait
	}
	return wait + ", after " + counted(d.Failures, "failure")
}
