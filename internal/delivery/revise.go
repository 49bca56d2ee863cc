package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/routing"
)

// A revision is a batch of changes to parked messages.
type revision struct {
	exit
	home homecoming
}

// A batcher says when enough messages have been gathered for one commit.
type batcher struct{ count, bytes int }

func (b *batcher) full(data []byte) bool {
	b.count, b.bytes = b.count+1, b.bytes+len(data)
	if limit := parkedBatch(); b.count < limit.Count && b.bytes < limit.Bytes {
		return false
	}
	*b = batcher{}
	return true
}

// only returns the scope of some destinations' parked messages in one state.
func only(state parked.State, destinations ...string) func(string, parked.State) bool {
	return func(d string, s parked.State) bool { return s == state && slices.Contains(destinations, d) }
}

// revise shows each parked message in scope to change, and commits what that does, in batches. It
// returns the number for which change reported true.
func (e *Engine) revise(ctx context.Context, scope func(string, parked.State) bool, change func(*parked.Message, *revision) bool) (count int, err error) {
	var r revision
	var batch batcher
	commit := func() error {
		err := e.returns.move(r.home.entries(), r.home.refs)
		if err == nil && !r.empty() {
			err = e.store("", &r.exit)
		}
		r = revision{}
		return err
	}
	if err := e.returns.finish(); err != nil {
		return 0, err
	}
	for m, err := range e.Parked.Scan(ctx, 0, scope) {
		if err == nil && change(&m, &r) {
			if count++; batch.full(m.Data) {
				err = commit()
			}
		}
		if err != nil {
			return count, err
		}
	}
	return count, commit()
}

// selected returns the scope of an operator's selection, among the dead letters or among the rest.
func selected(s api.Selection, dead bool) func(string, parked.State) bool {
	scope := scopeOf(&s.Filter)
	return func(d string, state parked.State) bool { return (state == parked.Dead) == dead && scope(d, state) }
}

// reviseSelected is revise for an operator's selection.
func (e *Engine) reviseSelected(ctx context.Context, s api.Selection, dead bool, change func(*parked.Message, *revision)) (int, error) {
	return e.revise(ctx, selected(s, dead), func(m *parked.Message, r *revision) bool {
		picked := matchesParked(&s.Filter, m)
		if picked && !s.DryRun {
			change(m, r)
		}
		return picked
	})
}

// operate runs an operator's command on the backlog, and logs what it did.
func (e *Engine) operate(ctx context.Context, what string, s api.Selection, command func(*ledger) (int, error)) (api.Result, error) {
	e.operating.Lock()
	defer e.operating.Unlock()
	result := api.Result{DryRun: s.DryRun}
	l, err := e.ledger(ctx, s.Destination)
	if err == nil {
		result.Count, err = command(l)
	}
	if !s.DryRun && result.Count > 0 {
		e.Logger.Info(what, "messages", result.Count)
	}
	e.Loop.Post(what, e.wakeAll)
	return result, err
}

// ReplayDead sends dead letters again, flagged so that no dedupe drops them, and without their
// expiry. One whose destination no longer takes it goes to those that do, or stays if there are none.
func (e *Engine) ReplayDead(ctx context.Context, s api.Selection) (api.Result, error) {
	return e.operate(ctx, "replayed dead letters", s, func(l *ledger) (int, error) {
		table, stranded := e.table(), false
		count, err := e.revise(ctx, selected(s, true), func(m *parked.Message, r *revision) bool {
			if !matchesParked(&s.Filter, m) {
				return false
			}
			destinations := takers(table, m)
			if len(destinations) == 0 {
				stranded = true
			} else if !s.DryRun {
				r.replay(m, destinations, l)
			}
			return len(destinations) > 0
		})
		if err == nil && stranded && count == 0 {
			err = fmt.Errorf("%w: no destination takes the topics of these dead letters; add one and reload", api.ErrConflict)
		}
		return count, err
	})
}

// takers returns a dead letter's own destination if that takes its topic, and else all that do.
func takers(table routing.Table, m *parked.Message) (destinations []string) {
	for _, rule := range table {
		if rule.Takes(m.Topic) {
			destinations = append(destinations, rule.Destination)
		}
	}
	if slices.Contains(destinations, m.Destination) {
		return []string{m.Destination}
	}
	return destinations
}

func (r *revision) replay(m *parked.Message, destinations []string, l *ledger) {
	m.Replay, m.ExpiresIn = true, 0
	if m.Keyed && destinations[0] == m.Destination && l.accounts[m.Destination].spec.Kind == Webhook { // it keeps its place ahead of its key
		r.Update = append(r.Update, parked.Message{Ref: m.Ref, Envelope: m.Envelope, Destination: m.Destination, State: parked.Behind, Keyed: true})
		return
	}
	for _, destination := range destinations {
		r.home.add(destination, routing.Meta{}, &m.Envelope)
	}
	r.home.refs = append(r.home.refs, m.Ref)
}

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

// Replay sends delivered messages that are still retained again, flagged so that no dedupe drops
// them. Since picks those that arrived here after it too, whenever their origin accepted them.
func (e *Engine) Replay(ctx context.Context, s api.Selection) (api.Result, error) {
	return e.operate(ctx, "replayed messages", s, func(l *ledger) (count int, err error) {
		if s.State != "" && s.State != api.Delivered {
			return 0, fmt.Errorf("%w: only delivered messages can be replayed this way; dead letters have `relay dead replay`", api.ErrInvalid)
		}
		var home homecoming
		var batch batcher
		commit := func() error {
			entries := home.entries()
			if home = (homecoming{}); entries == nil {
				return nil
			}
			if err := e.Dir.Admit(journal.Commit{Entries: entries}); err != nil {
				return fmt.Errorf("%w: stopped after about %s: %w", api.ErrConflict, messages(uint64(count)), err)
			}
			return nil
		}
		since, filter := api.Filter{Since: s.Since}, s.Filter
		filter.Since, filter.State = time.Time{}, api.Delivered
		defer e.Dir.Pin()()
		for r, err := range l.rows(ctx, filter, 0) {
			if err != nil {
				return count, err
			}
			if routing.MetaOf(r.entry).Has(routing.Copied) || (!matches(&since, r.Envelope) && r.entry.Time.Before(s.Since)) {
				continue
			}
			if count++; s.DryRun {
				continue
			}
			r.Replay, r.ExpiresIn = true, 0
			if home.add(r.account.spec.Name, routing.Meta{Flags: routing.Copied | routing.Served}, r.Envelope); batch.full(r.Data) {
				if err := commit(); err != nil {
					return count, err
				}
			}
		}
		return count, commit()
	})
}
