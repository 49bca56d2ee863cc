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
	drainPoll = 100 * time.Millisecond // the time between two requests for the daemon's status
	// askEveryPolls is the number of status requests that "relay drain --delivered" makes between two requests for
	// receipts. A request for receipts tells the daemon to ask the relays that it sends to.
	askEveryPolls = 20
)

func (a *app) drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Wait until nothing is pending",
		Long: `Wait until every message is delivered, forwarded to another relay, or a dead
letter. Delayed messages count as pending. The daemon goes on accepting, so stop
its producers first, or give --stop-accepting.`,
		Example: "  relay drain --timeout 10m && systemctl stop relay-primary\n  relay drain --delivered",
		Args:    takes(0, 0),
	}
	var timeout time.Duration
	cmd.Flags().Var((*duration)(&timeout), "timeout", "fail after this `DURATION` (default: wait for ever)")
	delivered := cmd.Flags().Bool("delivered", false, "wait for the receipts of forwarded messages too")
	stopAccepting := cmd.Flags().Bool("stop-accepting", false, "refuse new messages, until a reload or a restart")
	return a.asRemote(cmd, func(ctx context.Context, r remote, _ []string) error {
		if *stopAccepting {
			if err := promptly(ctx, r.StopAccepting); err != nil {
				return err
			}
		}
		s, err := r.status(ctx)
		if err != nil {
			return err
		}
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		until := drainGoal{receipts: *delivered}
		s, err = a.drain(ctx, r, s, until)
		return a.reportDrain(r.json, s, until, err)
	})
}

// reportDrain prints the result of "relay drain", as JSON if asJSON is set. s is the daemon's last status. failure is
// nil if the wait ended because the goal was reached.
func (a *app) reportDrain(asJSON bool, s api.Status, goal drainGoal, failure error) error {
	result := map[string]uint64{"pending": drainGoal{}.leftIn(s), "dead": s.Dead}
	if goal.receipts {
		for _, d := range s.Destinations {
			result["forwarded"] += d.Forwarded
			result["remote_dead"] += d.RemoteDead
		}
	}

	line := "Nothing is pending."
	switch {
	case failure != nil && asJSON:
		return errors.Join(failure, a.printJSON(result))
	case failure != nil:
		return failure
	case result["remote_dead"] > 0:
		dead := counted(result["remote_dead"], "dead letter")
		line = "Nothing is pending, but the far end has " + dead + ": see 'relay messages --state forwarded'."
	case s.Dead > 0:
		line = "Nothing is pending. 'relay dead list' shows " + counted(s.Dead, "dead letter") + "."
	}
	return a.report(asJSON, result, line)
}

// A drainGoal says which messages "relay drain" waits for. The command always waits for pending messages. It never
// waits for a dead letter, whether on this node or on the receiving node.
type drainGoal struct {
	receipts bool // if set, also wait until forwarded messages have their receipts
}

// leftAt returns how many messages of destination d "relay drain" must still wait for.
func (goal drainGoal) leftAt(d api.Destination) uint64 {
	if goal.receipts {
		return d.Pending + d.Forwarded - d.RemoteDead
	}
	return d.Pending
}

func (goal drainGoal) leftIn(s api.Status) (left uint64) {
	for _, d := range s.Destinations {
		left += goal.leftAt(d)
	}
	return left
}

// drain reads the daemon's status until the goal is reached or ctx ends, and returns the last status that it read. s is
// the first status. The wait goes on while the daemon restarts.
func (a *app) drain(ctx context.Context, r remote, s api.Status, goal drainGoal) (api.Status, error) {
	most := goal.leftIn(s)
	bar := a.progressBar(int64(max(most, 1)), progressbar.OptionSetPredictTime(false))
	defer func() { _ = bar.Clear() }()

	var failure error
	for polls := 0; goal.leftIn(s) > 0; polls++ {
		most = max(most, goal.leftIn(s))
		bar.ChangeMax64(int64(most))
		bar.Describe(escape(drainLabel(s)))
		_ = bar.Set64(int64(most - goal.leftIn(s)))

		if goal.receipts && polls%askEveryPolls == 0 {
			// The error is ignored. The request fails if the user's token is read-only, but the receipts then still
			// arrive, only later.
			_ = promptly(ctx, r.AskForReceipts)
		}
		if !sleep(ctx, drainPoll) {
			return s, errors.Join(undrained(s, goal), failure)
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

func undrained(s api.Status, goal drainGoal) error {
	state := "pending"
	if goal.receipts {
		state = "undelivered"
	}
	text := "stopped waiting, with " + counted(goal.leftIn(s), "message") + " " + state
	for _, d := range s.Destinations {
		if goal.leftAt(d) == 0 {
			continue
		}
		text += fmt.Sprintf("\n%s has %s, and is %s", d.Name, number(goal.leftAt(d)), d.State)
		if d.Cause != "" {
			text += "\n" + escape(d.Cause) + "\n" + escape(d.NextStep)
		}
	}
	return errors.New(text)
}
