// Package delivery runs a node's destinations on the event loop. It holds their lifecycle, and thin
// drivers that do the I/O for the packages that decide: ordered, dispatch and deduper.
//
// Invariants:
//   - All state here belongs to the loop. Workers read, write and send, on values that it hands them.
//   - A destination's queue is changed by its own tasks or, while those are halted, by one command.
//   - A sink reads no record that has no verdict yet.
//
// Exported methods are for other goroutines, and may block.
package delivery

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/deliver/audit"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

const (
	busyCount = 8 // records since the last look, from which traffic is heavy
	gatherFor = 20 * time.Millisecond
)

// Options are the parts that an engine works with.
type Options struct {
	Name    string // the node's
	Loop    *loop.Loop
	Dir     *storage.Dir
	Intake  *intake.Intake
	Dedupe  dedupe.Store
	Group   string        // dedupe's
	Invites sites.Invites // needed only if a destination has sites
	Events  driver.Events
	Logger  *slog.Logger

	TidyEvery time.Duration // how often space is given back; zero: every second
}

// An Engine delivers one node's messages for as long as its loop runs.
type Engine struct {
	*driver.Node
	operator *operate.Operator
	auditor  *audit.Auditor
	invites  sites.Invites

	operating *semaphore.Weighted // one reload, replay or discard at a time
	announced atomic.Bool

	// Owned by the loop.
	destinations destinations
	dedupe       dedupeDriver
	retryDefault bool
	retrySwitch  *bool // the operator's, until the next reload
	stopped      bool
}

// New returns an engine with no destinations. Call Configure once its loop runs.
func New(opts Options) (*Engine, error) {
	s := &driver.Node{
		Name:      opts.Name,
		Loop:      opts.Loop,
		Dir:       opts.Dir,
		Intake:    opts.Intake,
		Dedupe:    opts.Dedupe,
		Group:     opts.Group,
		Events:    opts.Events,
		Logger:    opts.Logger,
		TidyEvery: cmp.Or(opts.TidyEvery, time.Second),
		Chores:    opts.Loop.NewPool("chores", 8),
		Head:      opts.Dir.Messages.Head(),
	}
	s.Deduper = deduper.New(opts.Dedupe, opts.Group, opts.Dir.Messages, opts.Dir.Receipts)
	s.Deduped = s.Deduper.Cursor()
	opts.Intake.Preview = s.Deduper.Preview
	s.Queues = queue.NewSet(opts.Dir, s.Deduper, opts.Intake, opts.Events)
	s.Ledgers = forward.NewSet(opts.Dir, s.Queues)
	s.Roster = sites.Open(opts.Dir, s.Queues, s.Ledgers, opts.Invites)
	s.Streams = sites.NewStreams()

	e := &Engine{
		Node:      s,
		operator:  operate.New(opts.Dir, s.Queues, s.Ledgers, s.Deduper, opts.Intake),
		auditor:   audit.New(opts.Dir, s.Deduper, opts.Logger),
		invites:   opts.Invites,
		operating: semaphore.NewWeighted(1),
	}
	e.dedupe = dedupeDriver{Node: s, destinations: &e.destinations}

	doubted, err := s.Ledgers.Recover(context.Background())
	if doubted > 0 {
		opts.Logger.Warn("damage has taken the word of some forwarded messages, so they are sent again", "messages", doubted)
	}
	return e, err
}

func (e *Engine) start() {
	e.Loop.Go("save", e.save)
	e.Loop.Go("tidy", e.tidy)
	e.Loop.Go("compact", e.compact)
	e.Loop.Go("audit", e.audit)
	e.Loop.Go("invites", e.watchInvites)
	e.Loop.Go("dedupe", e.dedupe.run)
	if e.Dedupe.Traits().Shared {
		e.Loop.Go("publish", e.dedupe.publish)
		e.Loop.Go("reclaim", e.reclaim)
	}
}

// Committed tells the engine that the journal has grown. It never blocks.
func (e *Engine) Committed() {
	if !e.announced.Swap(true) {
		e.Loop.Post("committed", e.look)
	}
}

// look shows the destinations what has been committed. A batch costs several fsyncs whatever its
// size, so under heavy traffic the next look waits for more to gather. Light traffic never waits.
func (e *Engine) look() {
	if e.Dir.Messages.Head().Position >= e.Head.Position+busyCount {
		e.Loop.After(gatherFor, "committed", e.look)
	} else {
		e.announced.Store(false)
	}
	before := e.Head
	e.Head = e.Dir.Messages.Head()
	e.dedupe.wake.Notify()
	e.destinations.wake()
	for f := range e.destinations.fleets {
		f.Committed(before)
	}
}

// Stop lets calls that are under way finish until ctx ends, and notes where each destination stands.
func (e *Engine) Stop(ctx context.Context) error {
	var all destinations
	if err := e.On(ctx, "stop", func() {
		all = e.destinations
		e.stopped = true
	}); err != nil {
		return err
	}
	lasting := context.WithoutCancel(ctx)
	defer context.AfterFunc(ctx, func() {
		e.Loop.Post("stop", func() {
			for _, d := range all {
				d.cancelCalls()
			}
		})
	})()
	// What the cancelled calls leave behind takes a moment to store.
	limit, cancel := context.WithCancel(lasting)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(storeGrace, cancel) })()
	err := e.halt(limit, all, func(*destination) bool { return true })
	_ = e.On(lasting, "stop", func() { e.destinations.save() })
	return err
}

const storeGrace = 250 * time.Millisecond
