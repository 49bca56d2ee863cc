package delivery

import (
	"context"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/loop"
)

func (e *Engine) snapshot(ctx context.Context) (*operate.Snapshot, error) {
	return e.snapshotOf(ctx, func() destinations { return e.destinations.configured("") })
}

// snapshotOf returns the current state of some destinations, for status and for commands. The function list picks the
// destinations, and runs on the event loop.
func (e *Engine) snapshotOf(ctx context.Context, list func() destinations) (*operate.Snapshot, error) {
	return loop.Call(ctx, e.node.Loop, "snapshot", func() *operate.Snapshot {
		s := &operate.Snapshot{
			Now:          time.Now(),
			RetryEnabled: e.retryDefault,
			Deduped:      e.node.Deduped.Place.Position,
			Dedupe:       e.dedupe.describe(),
		}
		if e.retrySwitch != nil {
			s.RetryEnabled = *e.retrySwitch
		}
		for _, d := range list() {
			s.Destinations = append(s.Destinations, d.Snapshot())
		}
		s.Streams = map[string]operate.Stream{}
		for name, stream := range e.node.Streams.All {
			s.Streams[name] = operate.Stream{Heard: stream.Heard()}
		}
		s.NoUpgrade = e.node.Streams.NoUpgrade()
		s.Rivals = e.node.Streams.Rivals()
		return s
	})
}

// Status describes the engine and its storage.
func (e *Engine) Status(ctx context.Context) (api.Status, error) {
	s, err := e.snapshot(ctx)
	if err != nil {
		return api.Status{}, err
	}
	status := e.operator.Status(s)
	status.Name = e.node.Name
	return status, nil
}

// Search returns one page of the messages that match the query.
func (e *Engine) Search(ctx context.Context, q api.Query) (api.Page, error) {
	s, err := e.snapshot(ctx)
	if err != nil {
		return api.Page{}, err
	}
	return e.operator.Search(ctx, s, q)
}

// OnlyCopies counts the undelivered messages that no other relay or source has.
func (e *Engine) OnlyCopies(ctx context.Context) (uint64, error) {
	s, err := e.snapshot(ctx)
	if err != nil {
		return 0, err
	}
	return e.operator.OnlyCopies(ctx, s)
}
