package delivery

import (
	"context"
	"errors"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/parked"
)

// DiscardDead drops dead letters for good.
func (e *Engine) DiscardDead(ctx context.Context, s api.Selection) (api.Result, error) {
	return e.operate(ctx, "discarded dead letters", s, func(*ledger) (int, error) { return e.reviseSelected(ctx, s, true, remove) })
}

func remove(m *parked.Message, r *revision) { r.Remove = append(r.Remove, m.Ref) }

// Discard drops undelivered messages for good.
func (e *Engine) Discard(ctx context.Context, s api.Selection) (api.Result, error) {
	return e.withdraw(ctx, "discarded messages", s, remove, func(string) []parked.Message { return nil })
}

// AddDead makes dead letters of undelivered messages. They do not hold back their keys.
func (e *Engine) AddDead(ctx context.Context, s api.Selection) (api.Result, error) {
	fate := func(destination string) parked.Message {
		return deadLetter(destination, api.Stopped, "an operator made it a dead letter")
	}
	return e.withdraw(ctx, "made dead letters", s,
		func(m *parked.Message, r *revision) { r.Update = append(r.Update, becomes(m, fate(m.Destination))) },
		func(destination string) []parked.Message { return []parked.Message{fate(destination)} })
}

// withdraw takes undelivered messages out of delivery: parked ones through change, and those in
// the line by parking them as their fates, if any.
func (e *Engine) withdraw(ctx context.Context, what string, s api.Selection, change func(*parked.Message, *revision), fates func(string) []parked.Message) (api.Result, error) {
	return e.operate(ctx, what, s, func(*ledger) (count int, err error) {
		var affected []*destination
		if err := e.on(ctx, what, func() {
			for _, d := range e.configured() {
				if !s.DryRun && (s.Destination == "" || s.Destination == d.name) {
					affected = append(affected, d)
				}
			}
		}); err != nil {
			return 0, err
		}
		err = e.halted(ctx, affected, func() error {
			if count, err = e.reviseSelected(ctx, s, false, change); err != nil || (s.State != "" && s.State != api.Pending) {
				return err
			}
			inLine, err := e.withdrawFromLine(ctx, s, fates)
			count += inLine
			return err
		})
		return count, err
	})
}

func (e *Engine) withdrawFromLine(ctx context.Context, s api.Selection, fates func(string) []parked.Message) (count int, err error) {
	l, err := e.ledger(ctx, "") // now that the cursors stand still
	if err != nil {
		return 0, err
	}
	exits := map[string]*exit{}
	commit := func() (err error) {
		for destination, x := range exits {
			err = errors.Join(err, e.store(destination, x))
		}
		clear(exits)
		return err
	}
	var batch batcher
	s.State = api.Pending
	for r, err := range l.rows(ctx, s.Filter, 0) {
		if err != nil {
			return count, err
		}
		if count++; s.DryRun {
			continue
		}
		name := r.account.spec.Name
		if exits[name] == nil {
			exits[name] = &exit{}
		}
		if exits[name].leave(r.position, r.Envelope, fates(name)...); batch.full(r.Data) {
			if err := commit(); err != nil {
				return count, err
			}
		}
	}
	return count, commit()
}
