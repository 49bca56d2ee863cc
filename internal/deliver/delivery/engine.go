// Package delivery runs a node's destinations on the event loop. It configures, starts and stops the destinations, and
// runs an operator's commands. It also runs the background tasks that save progress, free disk space, look for missing
// receipts, and pass new records to dedupe.
//
// Each kind of destination has a driver in a package beneath this one: batch, link, lease and fleet.
//
// Invariants:
//   - Only the event loop uses the state here. Workers read, write and send, using values that the loop gives them.
//   - A destination's backlog is changed by its own tasks or, while those are halted, by one command.
//   - A sink reads a record only after dedupe has checked it.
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
	"github.com/relay/relay/internal/deliver/await"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/deliver/reconcile"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

const (
	// Traffic counts as heavy if at least busyCount records have arrived since the engine last checked the journal. The
	// next check is then delayed by gatherFor, so that batches are larger.
	busyCount = 8
	gatherFor = 20 * time.Millisecond

	// storeGrace is how long Engine.Stop waits for the results of webhook calls to be stored, after it has cancelled
	// the calls that were still running.
	storeGrace = 250 * time.Millisecond
)

// Options are the parts that an engine works with.
type Options struct {
	Name    string // the node's name
	Loop    *loop.Loop
	Dir     *storage.Dir
	Intake  *intake.Intake
	Dedupe  dedupe.Store
	Deduper *deduper.Deduper // decides which messages are duplicates, using the claims in Dedupe
	Invites sites.Invites    // needed only if a destination has sites
	Events  driver.Events
	Logger  *slog.Logger

	TidyEvery time.Duration // how often unused disk space is freed; zero means every second
}

// An Engine delivers one node's messages for as long as its event loop runs.
type Engine struct {
	node       *driver.Node
	operator   *operate.Operator
	reconciler *reconcile.Reconciler
	invites    sites.Invites
	receipts   *await.Desk

	operating *semaphore.Weighted // lets only one config reload or operator's command run at a time
	announced atomic.Bool         // set if a check of the journal for new records is already scheduled

	// Only code on the event loop may use the fields below.
	destinations destinations
	dedupe       dedupeDriver
	retryDefault bool     // whether the config has retry on
	retrySwitch  *bool    // an operator's override of retryDefault; nil if there is none; a config reload clears it
	heldLanes    []uint64 // the sources' lanes whose messages must not be sent for now; one entry for each request
	stopped      bool
}

// New returns an engine with no destinations. Call Configure once the event loop, opts.Loop, is running.
func New(opts Options) (*Engine, error) {
	s := &driver.Node{
		Name:      opts.Name,
		Loop:      opts.Loop,
		Dir:       opts.Dir,
		Intake:    opts.Intake,
		Dedupe:    opts.Dedupe,
		Deduper:   opts.Deduper,
		Events:    opts.Events,
		Logger:    opts.Logger,
		TidyEvery: cmp.Or(opts.TidyEvery, time.Second),
		Chores:    opts.Loop.NewPool("chores", 8),
		Head:      opts.Dir.Messages.Head(),
	}
	s.Deduped = s.Deduper.Cursor()
	s.Queues = queue.NewSet(opts.Dir, s.Deduper, opts.Intake, opts.Events)
	s.Ledgers = forward.NewSet(opts.Dir, s.Queues)
	s.Roster = sites.Open(opts.Dir, s.Queues, s.Ledgers, opts.Invites)
	s.Streams = sites.NewStreams()

	e := &Engine{
		node:       s,
		operator:   operate.New(opts.Dir, s.Queues, s.Ledgers, s.Deduper, opts.Intake),
		reconciler: reconcile.New(opts.Dir, s.Ledgers, s.Deduper, opts.Logger),
		invites:    opts.Invites,
		operating:  semaphore.NewWeighted(1),
	}
	e.receipts = await.NewDesk(tracer{e})
	e.dedupe = dedupeDriver{node: s, destinations: &e.destinations}

	doubted, err := s.Ledgers.Recover(context.Background())
	if doubted > 0 {
		opts.Logger.Warn("after damage, some forwarded messages are in doubt: sending them again", "messages", doubted)
	}
	return e, err
}

// Name returns the node's name.
func (e *Engine) Name() string { return e.node.Name }

func (e *Engine) start() {
	e.node.Loop.Go("save", e.save)
	e.node.Loop.Go("tidy", e.tidy)
	e.node.Loop.Go("compact", e.compact)
	e.node.Loop.Go("reconcile", e.reconcile)
	e.node.Loop.Go("invites", e.watchInvites)
	e.node.Loop.Go("dedupe", e.dedupe.run)
	if e.node.Dedupe.Traits().Shared {
		e.node.Loop.Go("publish", e.dedupe.publish)
		e.node.Loop.Go("reclaim", e.reclaim)
	}
}

// Committed tells the engine that the journal has grown. It never blocks.
func (e *Engine) Committed() {
	if !e.announced.Swap(true) {
		e.node.Loop.Post("committed", e.look)
	}
}

// look checks the journal for new records, and wakes dedupe and the destinations to handle them.
//
// Sending a batch costs several fsyncs, whatever its size. So under heavy traffic the next check is delayed, to let
// more records gather. Under light traffic there is no delay.
func (e *Engine) look() {
	if e.node.Dir.Messages.Head().Position >= e.node.Head.Position+busyCount {
		e.node.Loop.After(gatherFor, "committed", e.look)
	} else {
		e.announced.Store(false)
	}
	before := e.node.Head
	e.node.Head = e.node.Dir.Messages.Head()
	// A message of a lane that must not be sent for now may have moved to another destination.
	if len(e.heldLanes) > 0 {
		e.holdBack()
	}
	e.dedupe.wake.Notify()
	e.destinations.wake()
	for f := range e.destinations.fleets {
		f.Committed(before)
	}
}

// Stop stops all destinations, and saves the progress of each. Running webhook calls may finish until ctx ends, and are
// then cancelled.
func (e *Engine) Stop(ctx context.Context) error {
	e.receipts.Close()
	var all destinations
	err := e.node.On(ctx, "stop", func() {
		all = e.destinations
		e.stopped = true
	})
	if err != nil {
		return err
	}

	lasting := context.WithoutCancel(ctx)
	limit, giveUp := context.WithCancel(lasting)
	defer giveUp()
	stopWatching := context.AfterFunc(ctx, func() {
		e.node.Loop.Post("stop", all.cancelCalls)
		time.AfterFunc(storeGrace, giveUp)
	})
	defer stopWatching()

	err = e.halt(limit, all, func(*destination) bool { return true })
	_ = e.node.On(lasting, "stop", func() { e.destinations.save() })
	return err
}
