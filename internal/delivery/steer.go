package delivery

import (
	"context"
	"errors"

	"github.com/relay/relay/internal/parked"
)

// SetRetry switches retry on or off for every destination, until the next Configure.
func (e *Engine) SetRetry(ctx context.Context, enabled bool) error {
	return e.on(ctx, "retry switch", func() {
		e.retrySwitch = &enabled
		e.Logger.Info("retry switched", "enabled", enabled)
		for _, d := range e.destinations {
			d.applyRetry()
		}
	})
}

// RetryNow ends every wait that follows a failure: the destinations', and each parked message's.
func (e *Engine) RetryNow(ctx context.Context) error {
	return e.on(ctx, "retry now", func() {
		for _, d := range e.destinations {
			d.hurried = d.parked().Count[parked.Retrying] > 0
			d.gate.RetryNow()
		}
	})
}

// SetPaused pauses or resumes a destination, or all if the name is empty. A pause survives a restart.
func (e *Engine) SetPaused(ctx context.Context, name string, paused bool) error {
	found := false
	err := e.on(ctx, "pause", func() {
		for _, d := range e.configured() {
			if name == "" || d.name == name {
				found, d.paused = true, paused
				d.gate.SetPaused(paused)
				d.changed()
				d.noteProgress()
			}
		}
	})
	if err == nil && !found {
		return noSuchDestination(name)
	}
	return errors.Join(err, e.journal.Sync())
}
