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

// trouble prints a section that says why a destination's messages are waiting, and lists unusual facts about the
// destination's link. It prints nothing if there is nothing to report.
func (p page) trouble(d api.Destination, now time.Time) {
	next := nextAttempt(d, now)
	link := linkFields(d)
	if d.Full+d.Cause+d.NextStep+next == "" && d.Retrying+d.Delayed+d.Dropped == 0 && link == nil {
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
	if d.Dropped > 0 {
		p.field("dropped", counted(d.Dropped, "message")+", to make room")
	}
	for _, f := range link {
		p.field(f[0], f[1])
	}
}

// linkFields returns a label and a text for each fact about a link that status should show. Examples are what is left
// of the link's byte budget, and a difference between the two nodes' clocks.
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
	if d.Sites != nil && d.Sites.State != nil {
		add(true, "state", stateText(d.Sites.State))
	}
	if r := d.Receive; r != nil {
		add(true, "receives", fmt.Sprintf("%s, on %s", strings.Join(r.Topics, ", "), counted(r.Connected, "stream")))
	}
	if b := d.Budget; b != nil {
		add(true, "budget", fmt.Sprintf("%s of %s left, until %s", size(b.LeftBytes), size(b.Bytes), clock(b.RenewsAt)))
	}
	return fields
}

// stateText describes the values of a destination with `keep: state`, as in "1,200 keys, 48 KiB, 3 unsettled".
func stateText(s *api.Values) string {
	text := counted(s.Keys, "key") + ", " + size(s.Bytes)
	if s.Deleted > 0 {
		text += ", " + number(s.Deleted) + " deleted"
	}
	if s.Unsettled > 0 {
		text += ", " + number(s.Unsettled) + " unsettled"
	}
	return text
}

// nextAttempt returns a text that says when a destination will send again, or "" if no attempt is planned. A
// destination in the state "waiting" has no timer. It sends as soon as the reason for the wait, such as a failing
// check, is gone.
func nextAttempt(d api.Destination, now time.Time) string {
	switch waiting := d.State == "waiting"; {
	case waiting && d.Pending > 0:
		return "when the cause is gone"
	case waiting || d.NextAttemptAt == nil:
		return ""
	}
	wait := "in " + span(d.NextAttemptAt.Sub(now).Seconds())
	// The destination itself has not failed, so the wait is for a single parked message, and there is no failure count
	// to show.
	if d.Failures == 0 {
		return wait
	}
	return wait + ", after " + counted(d.Failures, "failure")
}
