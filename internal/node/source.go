package node

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/store/journal"
)

// sourceKinds maps each kind of source to the function that builds its runner. The function must start nothing, because
// a runner that is planned may never run.
var sourceKinds = map[config.SourceKind]func(*Node, config.SourceEntry, *config.Config) (sourceRunner, error){
	config.SourcePostgres: (*Node).planOutbox,
	config.SourceDir:      (*Node).planFolder,
	config.SourceMQTT:     (*Node).planBroker,
}

// A sourceRunner takes the messages of one source into the node.
type sourceRunner interface {
	// HoldBack is called before Run, when the node starts. It may keep the node from sending the messages that it took
	// from the source before the start.
	HoldBack()
	// Run takes messages until ctx ends. It is called once.
	Run(ctx context.Context)
	// Status is safe for concurrent use.
	Status() api.Source
}

// sources are the node's running sources.
type sources struct {
	mu      sync.Mutex
	running []*runningSource
	started bool // set once the node's first config has been applied
	stopped bool
}

// A runningSource is one source, with the settings that it was built from.
type runningSource struct {
	config     config.SourceEntry
	retryEvery time.Duration
	runner     sourceRunner
	stop       func() // stops the runner, and waits until it has ended; nil until the runner is started
}

// planSources builds a runner for each source in cfg. It does not start the runners.
func (n *Node) planSources(cfg *config.Config) (planned []*runningSource, err error) {
	for _, c := range cfg.Sources {
		runner, err := sourceKinds[c.Kind](n, c, cfg)
		if err != nil {
			return nil, fmt.Errorf("%w: source %q: %w", ErrConfig, c.Name, err)
		}
		planned = append(planned, &runningSource{config: c, retryEvery: cfg.Health.Interval, runner: runner})
	}
	return planned, nil
}

func (n *Node) storer(c config.SourceEntry) source.Storer {
	return source.Storer{Name: c.Name, Origin: n.Name(), Intake: n.intake}
}

// A sourceNote lets a source load and save its own state. The state is stored as a note in the journal of messages.
type sourceNote struct {
	journal *journal.Journal
	key     string
}

func (n sourceNote) Load() []byte { return n.journal.Note(n.key) }

func (n sourceNote) Save(value []byte) error {
	return n.journal.Append(journal.Commit{Notes: journal.Notes{n.key: value}})
}

// holdBackAtStart stops a starting node from sending the messages that it took from the planned sources before the
// start. Another relay may have sent the same rows while this node was down. At a reload, holdBackAtStart does nothing.
func (s *sources) holdBackAtStart(planned []*runningSource) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.started {
		return
	}
	for _, o := range planned {
		o.runner.HoldBack()
	}
}

// set replaces the running sources with the given list. It starts the new sources, and stops each running source that
// is not in the list. A source whose settings have not changed keeps running, with its connection.
func (s *sources) set(planned []*runningSource) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return
	}

	var replaced []*runningSource
	for _, old := range s.running {
		same := func(o *runningSource) bool {
			return reflect.DeepEqual(o.config, old.config) && o.retryEvery == old.retryEvery
		}
		if i := slices.IndexFunc(planned, same); i >= 0 {
			planned[i] = old
		} else {
			replaced = append(replaced, old)
		}
	}
	// Stop the old sources before starting the new sources, because two runners with the same name must never run at
	// the same time.
	stopAll(replaced)
	for _, o := range planned {
		if o.stop == nil {
			o.start()
		}
	}
	s.running = planned
	s.started = true
}

func (o *runningSource) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { o.runner.Run(ctx) })
	o.stop = func() {
		cancel()
		running.Wait()
	}
}

// stopAll stops the given sources in parallel, because each source may take a moment to delete its last settled rows.
func stopAll(running []*runningSource) {
	var stopping sync.WaitGroup
	for _, o := range running {
		stopping.Go(o.stop)
	}
	stopping.Wait()
}

func (s *sources) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	stopAll(s.running)
}

func (s *sources) transfers() (all []api.Transfer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.running {
		if folder, ok := o.runner.(transferrer); ok {
			all = append(all, folder.Transfers()...)
		}
	}
	return all
}

func (s *sources) status() []api.Source {
	s.mu.Lock()
	defer s.mu.Unlock()
	statuses := make([]api.Source, len(s.running))
	for i, o := range s.running {
		statuses[i] = o.runner.Status()
	}
	return statuses
}
