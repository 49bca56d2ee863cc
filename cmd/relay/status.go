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
		// A site's advice names commands without --at, which would act on head office.
		if err == nil && r.site != "" && !r.json {
			a.notef("This is the status of a site. Add --at %s to any command that it suggests.", r.site)
		}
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

// watch prints the status s, and then a fresh status every second until ctx ends. It keeps running while the daemon
// restarts.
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
			// Clear the screen and print the status in a single write, so that the terminal does not flicker.
			_, err = frame.WriteTo(a.stdout)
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
	p.row(fmt.Sprintf("%s %s, up %s, %s", s.Role, s.Name, span(s.UptimeSeconds), retrySummary(s)))
	duplicates := counted(s.Duplicates, "duplicate")
	p.row(fmt.Sprintf("%s accepted, %s, %s", number(s.Accepted), duplicates, counted(s.Dead, "dead letter")))
	p.refusals(s)
	p.siteHealth(s.SiteHealth)
	p.refusedTokens(s.Refusals)

	p.destinations(s.Destinations)
	for _, d := range s.Destinations {
		p.trouble(d, s.Time)
	}
	p.sources(s.Sources)
	p.transfers(s.Transfers)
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

// retrySummary says whether automatic retries are on for the node, and names the destinations that differ. Examples are
// "retry on" and "retry OFF except for billing".
func retrySummary(s api.Status) string {
	summary := "retry on"
	if !s.Retry.Enabled {
		summary = "retry OFF"
	}
	var others []string
	for _, d := range s.Destinations {
		if d.RetryEnabled != s.Retry.Enabled {
			others = append(others, d.Name)
		}
	}
	if others != nil {
		summary += " except for " + strings.Join(others, ", ")
	}
	return summary
}

// refusals adds a headline if the node refuses new messages, and a headline for each sink that refuses every
// message.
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

// roomUsed returns a sentence that names the destinations that use the most storage, at most three. It returns "" if no
// destination uses storage. The sentence starts with a space, so that it can be appended to another sentence.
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

// offset formats how far another node's clock is from this node's, as in "2m05s ahead".
func offset(seconds float64) string {
	switch {
	case seconds > 0:
		return span(seconds) + " ahead"
	case seconds < 0:
		return span(-seconds) + " behind"
	}
	return "-"
}

func (p page) origins(origins []api.Origin, now time.Time) {
	if len(origins) == 0 {
		return
	}
	p.row()
	p.row("ORIGIN", "STATE", "LAST HEARD", "BACKLOG", "CLOCK")
	isSilent := func(o api.Origin) bool { return o.State == "silent" }
	silent := slices.DeleteFunc(slices.Clone(origins), func(o api.Origin) bool { return !isSilent(o) })
	others := slices.DeleteFunc(slices.Clone(origins), isSilent)
	for _, o := range append(silent, others...) {
		heard := span(now.Sub(o.LastHeard).Seconds()) + " ago"
		p.row(o.Name, o.State, heard, number(o.Backlog), offset(o.ClockOffsetSeconds))
	}
}

func storageUsage[T int64 | uint64](bytes, maxBytes, free T) string {
	return fmt.Sprintf("%s of %s, with %s free on the volume", size(bytes), size(maxBytes), size(free))
}

func (p page) storage(s api.Storage) {
	p.row("storage", storageUsage(s.Bytes, s.MaxBytes, s.FreeBytes))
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
