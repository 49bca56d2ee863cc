package delivery

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/loop"
)

// sweep makes dead letters of waiting messages that have expired, or that stop_when applies to.
func (h *hook) sweep() {
	now, stopping := time.Now(), h.gate.Stopping()
	if open, _ := h.gate.Open(); !stopping && (open || now.Sub(h.clerk.sweptAt) < rereadEvery) {
		return
	}
	h.clerk.sweptAt = now
	var doomed []*call
	for s := range h.runnable {
		h.runnable[s] = slices.DeleteFunc(h.runnable[s], func(c *call) bool {
			if c.Expired(now) || (stopping && c.attempts > 0) {
				doomed = append(doomed, c)
				return true
			}
			return false
		})
	}
	for _, c := range doomed {
		if c.Expired(now) {
			h.parkCall(c, expired(h.name))
		} else {
			h.bury(c, stopped(h.name, c.failure))
			h.gate.RetryNow() // nothing is left to back off for, and later messages get their one send
		}
	}
}

// stopParked applies stop_when to the messages that wait on their own timers.
func (h *hook) stopParked(t *loop.Task) error {
	if !h.gate.Stopping() || h.parked().Count[parked.Retrying] == 0 {
		return nil
	}
	e, name, hold, held := h.engine, h.name, h.spec.HoldKey, maps.Clone(h.held)
	return h.do(t, func(ctx context.Context) error {
		_, err := e.revise(ctx, only(parked.Retrying, name), func(m *parked.Message, x *revision) bool {
			if held[m.Ref] || m.Attempts == 0 {
				return false
			}
			fate := becomes(m, stopped(name, nil))
			fate.Keyed, fate.Error = m.Keyed && hold, fate.Error+", and the send failed: "+m.Error
			x.Update = append(x.Update, fate)
			return true
		})
		return err
	})
}

// hurry ends the timers of parked messages, if an operator has asked for that. Held ones are due.
func (d *destination) hurry(t *loop.Task, held map[uint64]bool) error {
	if !d.hurried {
		return nil
	}
	d.hurried, held = false, maps.Clone(held)
	err := d.do(t, func(ctx context.Context) error {
		_, err := d.engine.revise(ctx, only(parked.Retrying, d.name), func(m *parked.Message, x *revision) bool {
			if !held[m.Ref] {
				m.Wait = 0
				x.Update = append(x.Update, *m)
			}
			return !held[m.Ref]
		})
		return err
	})
	d.forced, d.hurried = true, d.hurried || err != nil
	return err
}

// freeKeys has dead letters let go of their keys, once, if the destination no longer holds keys.
func (d *destination) freeKeys(t *loop.Task) error {
	s, e := d.parked(), d.engine
	if d.spec.HoldKey || d.run.freed || s.Count[parked.Dead] == 0 || s.Count[parked.Behind] == 0 {
		return nil
	}
	err := d.do(t, func(ctx context.Context) error {
		for !e.operating.TryLock() { // whoever has it may be halting this job
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(readyEvery):
			}
		}
		defer e.operating.Unlock()
		_, err := e.revise(ctx, only(parked.Dead, d.name), func(m *parked.Message, x *revision) bool {
			keyed := m.Keyed
			if m.Keyed = false; keyed {
				x.Update = append(x.Update, *m)
			}
			return keyed
		})
		return err
	})
	d.run.freed = err == nil
	d.wake.Notify()
	return err
}
