package delivery

import (
	"context"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/loop"
)

func (e *Engine) snapshot(ctx context.Context) (*operate.Snapshot, error) {
	return loop.Call(ctx, e.Loop, "snapshot", func() *operate.Snapshot {
		s := &operate.Snapshot{
			Now:          time.Now(),
			RetryEnabled: e.retryDefault,
			Deduped:      e.deduped.Place.Position,
			Dedupe:       e.dedupe.describe(),
		}
		if e.retrySwitch != nil {
			s.RetryEnabled = *e.retrySwitch
		}
		for _, d := range e.destinations.configured("") {
			s.Destinations = append(s.Destinations, d.snapshot())
		}
		s.Streams = make(map[string]operate.Stream, len(e.streams))
		for name, stream := range e.streams {
			s.Streams[name] = operate.Stream{Heard: stream.Heard()}
		}
		for name, last := range e.takeovers {
			if time.Since(last.at) >= rivalStands {
				delete(e.takeovers, name)
			} else if last.rival {
				s.Rivals = append(s.Rivals, name)
			}
		}
		return s
	})
}

func (d *destination) snapshot() operate.Destination {
	s := operate.Destination{
		Name:         d.name,
		Traits:       d.spec.traits(),
		Address:      d.spec.Address(),
		WireBytes:    d.spec.WireBytes(),
		Timeout:      d.spec.Timeout,
		Rate:         d.spec.Rate,
		Bandwidth:    d.spec.Bandwidth,
		RetryEnabled: d.gate.Policy().Enabled,
		Counts:       d.queue.Counts(),
		Unanswered:   d.unanswered,
		Throttled:    d.throttled,
		Trouble:      d.trouble,
		RecheckErr:   d.recheckErr,
		Losses:       d.state.Losses,
	}
	s.MaxPendingBytes = d.spec.MaxPendingBytes
	if d.spec.Sites != nil {
		s.Fleet = &operate.Fleet{Queues: d.queues.Fleet(d.name), Connected: map[string]*operate.Destination{}}
	}
	d.gate.Explain(&s.Gate)
	if d.driver != nil {
		d.driver.describe(&s)
	}
	return s
}

// Status describes the engine and its storage.
func (e *Engine) Status(ctx context.Context) (api.Status, error) {
	s, err := e.snapshot(ctx)
	if err != nil {
		return api.Status{}, err
	}
	status := e.operator.Status(s)
	status.Name = e.Name
	return status, nil
}

// Search returns a page of the messages that a query picks.
func (e *Engine) Search(ctx context.Context, q api.Query) (api.Page, error) {
	s, err := e.snapshot(ctx)
	if err != nil {
		return api.Page{}, err
	}
	return e.operator.Search(ctx, s, q)
}
