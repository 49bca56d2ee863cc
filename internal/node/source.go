package node

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/relay/relay/internal/accept/source/outbox"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/postgres"
)

// sources are the node's running outboxes, which are the Postgres tables that it takes messages from.
type sources struct {
	mu      sync.Mutex
	running []*source
	stopped bool
}

// A source is one Postgres table that the node takes messages from. It has the table's settings and, once it is
// started, the table's reader.
type source struct {
	config  config.Outbox
	options outbox.Options

	reader *outbox.Outbox
	stop   func() // stops the reader, and waits until it has ended
}

// planSources builds a source for each Postgres table that cfg lists under "sources". It does not start the sources.
func (n *Node) planSources(cfg *config.Config) (planned []*source, err error) {
	for _, c := range cfg.Sources {
		target, err := postgres.Parse(c.Postgres)
		if err != nil {
			return nil, fmt.Errorf("%w: source %q: %w", ErrConfig, c.Name, err)
		}
		options := outbox.Options{
			Name:         c.Name,
			Target:       target,
			Dial:         n.env.Dial,
			Timeout:      c.Timeout,
			RetryEvery:   cfg.Health.Interval,
			Intake:       n.intake,
			Origin:       n.Name(),
			MessageBytes: int(cfg.Limits.MessageBytes),
			Logger:       n.log,
		}
		planned = append(planned, &source{config: c, options: options})
	}
	return planned, nil
}

// set makes planned the list of running sources. It starts the new sources, and stops the running sources that are not
// in planned. A source whose settings have not changed keeps running, with its connection.
func (s *sources) set(planned []*source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return
	}

	for _, old := range s.running {
		same := func(o *source) bool { return o.config == old.config && o.options.RetryEvery == old.options.RetryEvery }
		if i := slices.IndexFunc(planned, same); i >= 0 {
			planned[i] = old
		} else {
			// Stop the old reader first. A new reader of the same table starts from the saved progress (the
			// checkpoint), so the old reader must no longer be changing it.
			old.stop()
		}
	}
	for _, o := range planned {
		if o.reader == nil {
			o.start()
		}
	}
	s.running = planned
}

func (o *source) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	o.reader = outbox.New(o.options)
	running.Go(func() { o.reader.Run(ctx) })
	o.stop = func() {
		cancel()
		running.Wait()
	}
}

func (s *sources) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	for _, o := range s.running {
		o.stop()
	}
}

func (s *sources) status() []api.Source {
	s.mu.Lock()
	defer s.mu.Unlock()
	statuses := make([]api.Source, len(s.running))
	for i, o := range s.running {
		statuses[i] = o.reader.Status()
	}
	return statuses
}
