package delivery

import (
	"context"
	"slices"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/parked"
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
