package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/api"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what is moving, what is stuck, why, and what happens next",
		Example: `  relay status
  relay status --watch --admin 127.0.0.1:7081
  relay status --json | jq '.destinations[].pending'`,
		Args: takes(0, 0),
	}
	watch := cmd.Flags().BoolP("watch", "w", false, "show it again every second, until interrupted")
	return a.asRemote(cmd, func(ctx context.Context, r remote, _ []string) error {
		s, err := r.status(ctx)
		switch {
		case err != nil:
			return err
		case *watch:
			return a.watch(ctx, r, s)
		case r.json:
			return a.printJSON(s)
		}
		return printStatus(a.stdout, s)
	})
}

// watch keeps running while the daemon restarts.
func (a *app) watch(ctx context.Context, r remote, s api.Status) error {
	const clearScreen = "\x1b[H\x1b[2J"
	for failure := error(nil); ctx.Err() == nil; s, failure = r.status(ctx) {
		var frame bytes.Buffer
		if isTerminal(a.stdout) {
			frame.WriteString(clearScreen)
		}
		var err error
		switch {
		case failure != nil:
			a.notef("%s  no status: %v", clock(time.Now()), failure)
		case r.json:
			err = a.printJSON(s)
		default:
			_ = printStatus(&frame, s)
			frame.WriteByte('\n')
			_, err = frame.WriteTo(a.stdout) // in one write, so that it does not flicker
		}
		if err != nil {
			return err
		}
		sleep(ctx, time.Second)
	}
	return nil
}

func printStatus(w io.Writer, s api.Status) error {
	p := newPage(w)
	retry := "retry on"
	if !s.Retry.Enabled {
		retry = "retry OFF"
	}
	var others []string
	for _, d := range s.Destinations {
		if d.RetryEnabled != s.Retry.Enabled {
			others = append(others, d.Name)
		}
	}
	if others != nil {
		retry += " except for " + strings.Join(others, ", ")
	}
	p.row(fmt.Sprintf("%s %s, up %s, %s", s.Role, s.Name, span(s.UptimeSeconds), retry))
	p.row(
		fmt.Sprintf(
			"%s accepted, %s, %s",
			number(s.Accepted),
			counted(s.Duplicates, "duplicate"),
			counted(s.Dead, "dead letter"),
		),
	)
	p.refusals(s)
	p.destinations(s.Destinations)
	for _, d := range s.Destinations {
		p.trouble(d, s.Time)
	}
	p.sources(s.Sources)
	p.origins(s.Origins, s.Time)
	p.row()
	p.storage(s.Storage)
	if s.Dedupe != nil {
		p.dedupe(*s.Dedupe)
	}
	if len(s.Warnings) > 0 {
		p.row()
	}
	for _, warning := range s.Warnings {
		p.row("warning: " + warning)
	}
	return p.Flush()
}

// refusals is the headline of a node that refuses messages, or whose webhook does.
func (p page) refusals(s api.Status) {
	var full []string
	for _, d := range s.Destinations {
		if d.Full != "" {
			full = append(full, d.Name)
		}
	}
	switch {
	case s.Storage.Full:
		p.row("NOT ACCEPTING any message: storage is full." + roomUsed(s))
	case s.Storage.Error != "":
		p.row("NOT ACCEPTING any message: storage has failed.")
	case len(full) > 0:
		p.row("NOT ACCEPTING messages for " + strings.Join(full, ", ") + "." + roomUsed(s))
	}
	for _, d := range s.Destinations {
		if d.RefusesEverything {
			p.row("EVERY MESSAGE to " + d.Name + " is refused, and becomes a dead letter.")
		}
	}
}

// roomUsed names the destinations that take the most room, in a sentence that follows another.
func roomUsed(s api.Status) string {
	largest := slices.SortedStableFunc(slices.Values(s.Destinations), func(a, b api.Destination) int {
		return cmp.Compare(b.StoredBytes, a.StoredBytes)
	})
	var shares []string
	for _, d := range largest[:min(len(largest), 3)] {
		if d.StoredBytes > 0 {
			shares = append(shares, d.Name+" takes "+size(d.StoredBytes))
		}
	}
	if len(shares) == 0 {
		return ""
	}
	return fmt.Sprintf(" Of %s of storage, %s.", size(s.Storage.MaxBytes), strings.Join(shares, ", "))
}

func (p page) destinations(destinations []api.Destination) {
	p.row()
	forwards := slices.ContainsFunc(
		destinations,
		func(d api.Destination) bool { return d.Carrier != "" || d.Forwarded > 0 },
	)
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
		row(
			number(d.Forwarded),
			d.Name,
			d.State,
			number(d.Pending),
			oldest,
			number(d.Delivered),
			number(d.Dead),
			size(d.StoredBytes),
			d.Target,
		)
	}
}

// trouble says why a destination's messages are not moving, if they are not.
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

// linkFields returns the labels and texts of whatever is not plain about a link.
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

// offset says how another node's clock differs from this one's.
func offset(seconds float64) string {
	switch {
	case seconds > 0:
		return span(seconds) + " ahead"
	case seconds < 0:
		return span(-seconds) + " behind"
	}
	return "-"
}

// nextAttempt says when a destination sends again. One that is waiting does not send on a timer.
func nextAttempt(d api.Destination, now time.Time) string {
	switch waiting := d.State == "waiting"; {
	case waiting && d.Pending > 0:
		return "when the cause is gone"
	case waiting || d.NextAttemptAt == nil:
		return ""
	}
	wait := "in " + span(d.NextAttemptAt.Sub(now).Seconds())
	if d.Failures == 0 { // it is one message's own timer
		return wait
	}
	return wait + ", after " + counted(d.Failures, "failure")
}

func (p page) origins(origins []api.Origin, now time.Time) {
	if len(origins) == 0 {
		return
	}
	p.row()
	p.row("ORIGIN", "STATE", "LAST HEARD", "BACKLOG", "CLOCK")
	for _, o := range origins {
		p.row(
			o.Name,
			o.State,
			span(now.Sub(o.LastHeard).Seconds())+" ago",
			number(o.Backlog),
			offset(o.ClockOffsetSeconds),
		)
	}
}

func (p page) storage(s api.Storage) {
	p.row(
		"storage",
		fmt.Sprintf("%s of %s, with %s free on the volume", size(s.Bytes), size(s.MaxBytes), size(s.FreeBytes)),
	)
	switch {
	case s.Error != "":
		p.row("", "NOT ACCEPTING: "+s.Error)
	case s.Full:
		p.row("", "NOT ACCEPTING: it is full")
	}
	if s.Damaged > 0 {
		p.row("", "DAMAGED in "+counted(s.Damaged, "place"))
	}
}

func (p page) dedupe(d api.Dedupe) {
	p.row("dedupe", fmt.Sprintf("%s, with %s to check", d.Store, counted(d.Pending, "message")))
	if d.Shortened {
		p.row("", "its window is cut short: "+counted(d.Evicted, "key")+" evicted")
	}
	if d.LastError != "" {
		p.row("", "FAILING: "+d.LastError)
	}
}
