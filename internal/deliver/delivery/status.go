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
			Deduped:      e.Deduped.Place.Position,
			Dedupe:       e.dedupe.describe(),
		}
		if e.retrySwitch != nil {
			s.RetryEnabled = *e.retrySwitch
		}
		for _, d := range e.destinations.configured("") {
			s.Destinations = append(s.Destinations, d.snapshot())
		}
		s.Streams = make(map[string]operate.Stream, len(e.Streams))
		for name, stream := range e.Streams {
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
		Name:         d.Name,
		Traits:       d.Spec.Traits(),
		Address:      d.Spec.Address(),
		WireBytes:    d.Spec.WireBytes(),
		Timeout:      d.Spec.Timeout,
		Rate:         d.Spec.Rate,
		Bandwidth:    d.Spec.Bandwidth,
		RetryEnabled: d.Gate.Policy().Enabled,
		Counts:       d.Queue.Counts(),
		Unanswered:   d.Unanswered,
		Throttled:    d.Throttled,
		Trouble:      d.Tasks.Trouble,
		RecheckErr:   d.RecheckErr,
		Losses:       d.State.Losses,
	}
	s.MaxPendingBytes = d.Spec.MaxPendingBytes
	if d.Spec.Sites != nil {
		s.Fleet = &operate.Fleet{Queues: d.Node.Queues.Fleet(d.Name), Connected: map[string]*operate.Destination{}}
	}
	d.Gate.Explain(&s.Gate)
	if d.driver != nil {
		d.driver.Describe(&s)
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
