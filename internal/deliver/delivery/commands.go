package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/store/routing"
)

// ReplayDead sends dead letters again.
func (e *Engine) ReplayDead(ctx context.Context, s api.Selection) (api.Result, error) {
	return e.operate(ctx, "replayed dead letters", s, false, e.operator.ReplayDead)
}

// DiscardDead drops dead letters.
func (e *Engine) DiscardDead(ctx context.Context, s api.Selection) (api.Result, error) {
	return e.operate(ctx, "discarded dead letters", s, false, e.operator.DiscardDead)
}

// Discard drops undelivered messages.
func (e *Engine) Discard(ctx context.Context, s api.Selection) (api.Result, error) {
	return e.operate(ctx, "discarded messages", s, true, e.operator.Discard)
}

// AddDead turns the selected undelivered messages into dead letters.
func (e *Engine) AddDead(ctx context.Context, s api.Selection) (api.Result, error) {
	return e.operate(ctx, "made dead letters", s, true, e.operator.AddDead)
}

// Replay sends delivered messages again. It also clears the status warning that a receiver has lost messages, because a
// replay is how an operator repairs that loss. A dry run, or a replay of a single message, leaves the warning.
func (e *Engine) Replay(ctx context.Context, s api.Selection) (api.Result, error) {
	result, err := e.operate(ctx, "replayed messages", s, false, e.operator.Replay)
	if err == nil && !s.DryRun && s.ID == "" && s.Ref == "" {
		err = e.steer(ctx, s.Destination, func(d *destination) { d.State.Losses = operate.Losses{} })
	}
	return result, err
}

// A command is an operator's action, such as replay or discard, on the messages that the operator has selected.
type command func(context.Context, *operate.Snapshot, api.Selection) (api.Result, error)

// operate runs an operator's command, and logs what it did. Set withdraws if the command takes undelivered messages out
// of their queues. The affected destinations are then stopped while the command runs.
func (e *Engine) operate(
	ctx context.Context, what string, s api.Selection, withdraws bool, run command,
) (result api.Result, err error) {
	selected := func(d *destination) bool {
		named := s.Destination == "" || s.Destination == d.Name
		return named && d.Name != routing.Unrouted && (s.Site == "" || d.Spec.Sites != nil)
	}
	err = e.exclusively(ctx, what, func() error {
		if withdraws && !s.DryRun {
			if err := e.haltPicked(ctx, selected); err != nil {
				return err
			}
		}
		snapshot, err := e.snapshot(ctx)
		if err != nil {
			return err
		}
		result, err = run(ctx, snapshot, s)
		return err
	})
	if !s.DryRun && result.Count > 0 {
		e.node.Logger.Info(what, "messages", result.Count)
	}
	return result, err
}

// exclusively calls the given function while no config reload or other command runs. It then restarts the destinations
// that the function has stopped.
func (e *Engine) exclusively(ctx context.Context, what string, do func() error) error {
	if err := e.operating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.operating.Release(1)
	defer e.receipts.Progressed()
	err := do()
	return errors.Join(err, e.node.On(context.WithoutCancel(ctx), what, e.resume))
}

// haltPicked stops the tasks of each destination for which pick returns true. It does not cancel or wait for a
// webhook's running HTTP calls.
func (e *Engine) haltPicked(ctx context.Context, pick func(*destination) bool) error {
	var picked destinations
	err := e.node.On(ctx, "select", func() {
		picked = slices.DeleteFunc(slices.Clone(e.destinations), func(d *destination) bool { return !pick(d) })
	})
	if err != nil {
		return err
	}
	return e.halt(context.WithoutCancel(ctx), picked, func(*destination) bool { return false })
}

// SetRetry switches retry on or off for every destination, until the next Configure.
func (e *Engine) SetRetry(ctx context.Context, enabled bool) error {
	return e.node.On(ctx, "retry switch", func() {
		e.retrySwitch = &enabled
		e.node.Logger.Info("retry switched", "enabled", enabled)
		for _, d := range e.destinations {
			d.setRetry(enabled)
		}
	})
}

// RetryNow retries at once everything that is waiting after a failure. It ends the backoff of each destination, and the
// retry timer of each parked message.
func (e *Engine) RetryNow(ctx context.Context) error {
	return e.node.On(ctx, "retry now", func() {
		for _, d := range e.destinations {
			d.retryNow()
		}
	})
}

// SetRetryAt switches retry on or off for one destination, until the next config reload.
func (e *Engine) SetRetryAt(ctx context.Context, name string, enabled bool) error {
	return e.steer(ctx, name, func(d *destination) {
		d.Log.Info("retry switched", "enabled", enabled)
		d.setRetry(enabled)
	})
}

// RetryNowAt retries at once everything that is waiting after a failure at one destination.
func (e *Engine) RetryNowAt(ctx context.Context, name string) error {
	return e.steer(ctx, name, (*destination).retryNow)
}

// AskForReceipts makes every link that has unsettled messages ask its receivers for the receipts now.
func (e *Engine) AskForReceipts(ctx context.Context) error {
	return e.node.On(ctx, "ask", func() {
		for _, d := range e.destinations {
			if f, ok := d.Driver.(driver.Forwarder); ok {
				f.AskNow()
			}
		}
	})
}

// Resend makes the named destination send its unsettled messages again. An empty name means every destination.
func (e *Engine) Resend(ctx context.Context, name string) (result api.Result, err error) {
	links := 0
	err = e.steer(ctx, name, func(d *destination) {
		if f, ok := d.Driver.(driver.Forwarder); ok {
			links++
			result.Count += int(f.Resend())
		}
	})
	if err == nil && links == 0 {
		err = fmt.Errorf("%w: only a destination with `to` or `sites` forwards messages; a sink has `relay replay`",
			api.ErrInvalid)
	}
	return result, err
}

// SetPaused pauses or resumes the named destination. An empty name means every destination. A pause survives a restart.
func (e *Engine) SetPaused(ctx context.Context, name string, paused bool) error {
	return e.steer(ctx, name, func(d *destination) {
		d.State.Paused = paused
		d.Gate.SetPaused(paused)
	})
}

// steer calls change on the named destination, and then syncs the destination's state to disk. An empty name means
// every destination.
func (e *Engine) steer(ctx context.Context, name string, change func(*destination)) error {
	var found destinations
	err := e.node.On(ctx, "steer", func() {
		found = e.destinations.configured(name)
		for _, d := range found {
			change(d)
			d.Save()
		}
	})
	if err == nil && found == nil {
		return operate.NoSuchDestination(name)
	}
	return errors.Join(err, e.node.Dir.Messages.Sync())
}
