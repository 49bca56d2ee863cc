package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/api"
)

const (
	drainPoll     = 100 * time.Millisecond
	askEveryPolls = 20
)

func (a *app) drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Wait until nothing is pending",
		Long: `Wait until every message is delivered, forwarded to another relay, or a dead
letter. Delayed messages count as pending. The daemon goes on accepting, so stop
its producers first.`,
		Example: "  relay drain --timeout 10m && systemctl stop relay-primary\n  relay drain --delivered",
		Args:    takes(0, 0),
	}
	var timeout time.Duration
	cmd.Flags().Var((*duration)(&timeout), "timeout", "fail after this `DURATION` (default: wait for ever)")
	delivered := cmd.Flags().Bool("delivered", false, "wait for the receipts of forwarded messages too")
	return a.asRemote(cmd, func(ctx context.Context, r remote, _ []string) error {
		s, err := r.status(ctx)
		if err != nil {
			return err
		}
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		s, err = a.drain(ctx, r, s, goal(*delivered))
		result := map[string]uint64{"pending": goal(false).leftIn(s), "dead": s.Dead}
		for _, d := range s.Destinations {
			if *delivered {
				result["forwarded"] += d.Forwarded
				result["remote_dead"] += d.RemoteDead
			}
		}
		switch {
		case err != nil && r.json:
			return errors.Join(err, a.printJSON(result))
		case err != nil:
			return err
		case result["remote_dead"] > 0:
			return a.report(
				r.json,
				result,
				"Nothing is pending, but the far end has "+counted(
					result["remote_dead"],
					"dead letter",
				)+": see 'relay messages --state forwarded'.",
			)
		case s.Dead > 0:
			return a.report(
				r.json,
				result,
				"Nothing is pending. 'relay dead list' shows "+counted(s.Dead, "dead letter")+".",
			)
		}
		return a.report(r.json, result, "Nothing is pending.")
	})
}

// A goal says whether a drain waits for receipts too. A dead letter, here or at the far end, ends the wait.
type goal bool

func (delivered goal) leftAt(d api.Destination) uint64 {
	if delivered {
		return d.Pending + d.Forwarded - d.RemoteDead
	}
	return d.Pending
}

func (delivered goal) leftIn(s api.Status) (left uint64) {
	for _, d := range s.Destinations {
		left += delivered.leftAt(d)
	}
	return left
}

// drain polls from s on, through restarts of the daemon, and returns the last status that it had.
func (a *app) drain(ctx context.Context, r remote, s api.Status, delivered goal) (api.Status, error) {
	most := delivered.leftIn(s)
	bar := a.progressBar(int64(max(most, 1)), progressbar.OptionSetPredictTime(false))
	defer func() { _ = bar.Clear() }()
	var failure error
	for polls := 0; delivered.leftIn(s) > 0; polls++ {
		most = max(most, delivered.leftIn(s))
		bar.ChangeMax64(int64(most))
		bar.Describe(escape(drainLabel(s)))
		_ = bar.Set64(int64(most - delivered.leftIn(s)))
		if bool(delivered) && polls%askEveryPolls == 0 {
			_ = promptly(ctx, r.AskForReceipts) // a read-only token only waits longer
		}
		if !sleep(ctx, drainPoll) {
			return s, errors.Join(undrained(s, delivered), failure)
		}
		switch next, err := r.status(ctx); {
		case err == nil:
			s = next
			failure = nil
		case ctx.Err() == nil:
			failure = err
		}
	}
	return s, nil
}

func drainLabel(s api.Status) string {
	for _, d := range s.Destinations {
		if d.Pending > 0 && d.State != "ready" {
			return d.Name + ": " + d.State
		}
	}
	return "draining"
}

func undrained(s api.Status, delivered goal) error {
	text := "stopped waiting, with " + counted(
		delivered.leftIn(s),
		"message",
	) + map[goal]string{false: " pending", true: " undelivered"}[delivered]
	for _, d := range s.Destinations {
		if delivered.leftAt(d) == 0 {
			continue
		}
		text += fmt.Sprintf("\n%s has %s, and is %s", d.Name, number(delivered.leftAt(d)), d.State)
		if d.Cause != "" {
			text += "\n" + escape(d.Cause) + "\n" + escape(d.NextStep)
		}
	}
	return errors.New(text)
}
