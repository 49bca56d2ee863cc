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
	e.operating.Lock()
	defer e.operating.Unlock()
	var waiting []*destination
	var names []string
	err := e.on(ctx, "retry now", func() {
		for _, d := range e.destinations {
			if d.parked().Count[parked.Retrying] > 0 {
				waiting, names = append(waiting, d), append(names, d.name)
			}
		}
	})
	if err == nil && waiting != nil {
		err = e.halted(ctx, waiting, func() error {
			_, err := e.revise(ctx, only(parked.Retrying, names...), func(m *parked.Message, r *revision) bool {
				m.Wait = 0
				r.Update = append(r.Update, *m)
				return true
			})
			return err
		})
	}
	return errors.Join(err, e.on(ctx, "retry now", func() {
		for _, d := range e.destinations {
			d.forced = d.parked().Count[parked.Retrying] > 0
			d.gate.RetryNow()
		}
	}))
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
