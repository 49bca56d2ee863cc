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

const drainPoll = 100 * time.Millisecond

func (a *app) drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Wait until nothing is pending",
		Long: `Wait until every message is delivered or a dead letter. Delayed messages count
as pending. The daemon goes on accepting, so stop its producers first.`,
		Example: "  relay drain --timeout 10m && systemctl stop relay-primary",
		Args:    takes(0, 0),
	}
	var timeout time.Duration
	cmd.Flags().Var((*duration)(&timeout), "timeout", "fail after this `DURATION` (default: wait for ever)")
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
		s, err = a.drain(ctx, r, s)
		result := map[string]uint64{"pending": pendingIn(s), "dead": s.Dead}
		switch {
		case err != nil && r.json:
			return errors.Join(err, a.printJSON(result))
		case err != nil:
			return err
		case s.Dead > 0:
			return a.report(r.json, result, "Nothing is pending. 'relay dead list' shows "+counted(s.Dead, "dead letter")+".")
		}
		return a.report(r.json, result, "Nothing is pending.")
	})
}

// drain polls from s on, through restarts of the daemon, and returns the last status that it had.
func (a *app) drain(ctx context.Context, r remote, s api.Status) (api.Status, error) {
	most := pendingIn(s)
	bar := a.progressBar(int64(max(most, 1)), progressbar.OptionSetPredictTime(false))
	defer func() { _ = bar.Clear() }()
	var failure error
	for pendingIn(s) > 0 {
		most = max(most, pendingIn(s))
		bar.ChangeMax64(int64(most))
		bar.Describe(escape(drainLabel(s)))
		_ = bar.Set64(int64(most - pendingIn(s)))
		if !sleep(ctx, drainPoll) {
			return s, errors.Join(undrained(s), failure)
		}
		switch next, err := r.status(ctx); {
		case err == nil:
			s, failure = next, nil
		case ctx.Err() == nil:
			failure = err
		}
	}
	return s, nil
}

func pendingIn(s api.Status) (pending uint64) {
	for _, d := range s.Destinations {
		pending += d.Pending
	}
	return pending
}

func drainLabel(s api.Status) string {
	for _, d := range s.Destinations {
		if d.Pending > 0 && d.State != "ready" {
			return d.Name + ": " + d.State
		}
	}
	return "draining"
}

func undrained(s api.Status) error {
	text := "stopped waiting, with " + counted(pendingIn(s), "message") + " pending"
	for _, d := range s.Destinations {
		if d.Pending == 0 {
			continue
		}
		text += fmt.Sprintf("\n%s has %s, and is %s", d.Name, number(d.Pending), d.State)
		if d.Cause != "" {
			text += "\n" + escape(d.Cause) + "\n" + escape(d.NextStep)
		}
	}
	return errors.New(text)
}
