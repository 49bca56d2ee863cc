// Package delivery moves messages from the journal to a node's destinations.
//
// Each destination has a cursor. Every record before it has been delivered, was a duplicate, or
// has left the line: it is in the parked store, or an operator discarded it. A record leaves the
// line in the same commit that parks it, and comes back as a new record.
//
// A line (line.go) sends ordered batches to a relay, a file or a stream. A hook (hook.go) calls a
// webhook once for each message. Both read through a reader, and send when their gate is open. On
// a node with a sink, the judge runs ahead of them with dedupe's verdicts.
//
// All state belongs to the event loop. Workers read, write and send, on values that the loop hands
// them. Exported methods are for other goroutines, and may block.
package delivery

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/intake"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/internal/storage"
	"github.com/relay/relay/loop"
)

const (
	saveEvery    = 20 * time.Millisecond // a crash forgets this much progress, at the cost of repeats
	tidyEvery    = time.Second
	troubleRetry = time.Second // after a disk error

	busyCount = 8 // records since the last look, from which traffic is heavy
	gatherFor = 20 * time.Millisecond
)

// Events receives what metrics count.
type Events interface {
	Attempt(destination, outcome string)
	RetryDelay(destination string, d time.Duration)
	Delivered(destination string, latency time.Duration)
	DeadLetter(destination, reason string, n int)
}

// Options are the parts that an engine works with.
type Options struct {
	Name   string // the node's
	Loop   *loop.Loop
	Dir    *storage.Dir
	Parked *parked.Store
	Intake *intake.Intake
	Dedupe dedupe.Store
	Group  string // dedupe's
	Events Events
	Logger *slog.Logger

	TidyEvery time.Duration // how often space is given back; zero: every second
}

// An Engine delivers one node's messages for as long as its loop runs.
type Engine struct {
	Options
	journal *journal.Journal // Dir.Messages
	chores  *loop.Pool
	returns *returns

	operating sync.Mutex // one reload, replay or discard at a time
	announced atomic.Bool

	// Owned by the loop.
	head         journal.Head
	looked       uint64         // the head at the last look
	destinations []*destination // in the config's order, then the one for unrouted messages
	judge        *judge
	heartbeat    time.Duration
	retryDefault bool
	retrySwitch  *bool // the operator's, until the next reload
	progressed   loop.Signal
	unsaved      bool
	stopped      bool
	warning      string
}

// New returns an engine with no destinations. Call Configure once its loop runs.
func New(opts Options) (*Engine, error) {
	opts.TidyEvery = cmp.Or(opts.TidyEvery, tidyEvery)
	e := &Engine{Options: opts, journal: opts.Dir.Messages, chores: opts.Loop.NewPool("chores", 7)}
	e.head = e.journal.Head()
	e.looked = e.head.Position
	e.returns = newReturns(e.journal, opts.Parked)
	e.judge = newJudge(e)
	// If damage took the journal's end, new records will have positions that old ones had.
	return e, e.trimLeft(0, e.head.Position)
}

func (e *Engine) start() {
	e.Loop.Go("save", e.save)
	e.Loop.Go("tidy", e.tidy)
	e.Loop.Go("compact", e.compact)
	e.Loop.Go("judge", e.judge.run)
	if _, alone := e.Dedupe.(*dedupe.Embedded); !alone {
		e.Loop.Go("publish", e.judge.publish)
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
	if position := e.journal.Head().Position; position >= e.looked+busyCount {
		e.Loop.After(gatherFor, "committed", e.look)
	} else {
		e.announced.Store(false)
	}
	e.head = e.journal.Head()
	e.looked = e.head.Position
	e.judge.wake.Notify()
	e.wakeAll()
}

func (e *Engine) wakeAll() {
	for _, d := range e.destinations {
		d.wake.Notify()
	}
}

func (e *Engine) find(name string) *destination {
	for _, d := range e.destinations {
		if d.name == name {
			return d
		}
	}
	return nil
}

// chore runs fn off the loop, and awaits it.
func (e *Engine) chore(t *loop.Task, fn func(context.Context) error) error {
	_, err := loop.Submit(t.Context(), e.chores, func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) }).Await(t)
	return err
}

// save writes cursors soon after they move. They need no fsync of their own: an old cursor only
// makes a destination send something again.
func (e *Engine) save(t *loop.Task) {
	for e.unsaved || e.progressed.Wait(t, 0) == nil {
		e.noteProgress()
		pause := saveEvery
		if e.chore(t, func(context.Context) error { return e.journal.Append(journal.Commit{Lazy: true}) }) != nil {
			e.unsaved, pause = true, troubleRetry
		}
		if t.Sleep(pause) != nil {
			return
		}
	}
}

func (e *Engine) noteProgress() {
	e.unsaved = false
	for _, d := range e.destinations {
		d.noteProgress()
	}
	e.Dir.SetPassed(e.passed())
}

// passed returns the position before which no destination needs the journal.
func (e *Engine) passed() uint64 {
	passed := e.head.Position
	for _, d := range e.destinations {
		passed = min(passed, d.cursor.place.Position)
	}
	return passed
}

// tidy gives back space, and forgets what was noted about records that are gone.
func (e *Engine) tidy(t *loop.Task) {
	var trimmed uint64
	for {
		e.noteProgress()
		_ = e.chore(t, func(context.Context) error {
			if embedded, ok := e.Dedupe.(*dedupe.Embedded); ok {
				embedded.Expire()
			}
			e.Dir.Tidy()
			_ = e.returns.finish() // or a crash leaves a replayed message among the dead letters
			if first := e.journal.First(); first != trimmed && e.judge.trim(first) == nil && e.trimLeft(first, math.MaxUint64) == nil {
				trimmed = first
			}
			return nil
		})
		if t.Sleep(e.TidyEvery) != nil {
			return
		}
	}
}

func (e *Engine) compact(t *loop.Task) {
	for t.Sleep(e.TidyEvery) == nil {
		_ = e.chore(t, e.Parked.Compact) // storage reports a failed write, and this runs again
	}
}

// Stop lets sends that are under way finish, briefly, and notes where each destination stands.
func (e *Engine) Stop(ctx context.Context) error {
	var all []*destination
	if err := e.on(ctx, "stop", func() { all, e.stopped = e.destinations, true }); err != nil {
		return err
	}
	err := e.halt(ctx, all...)
	_ = e.on(context.WithoutCancel(ctx), "stop", e.noteProgress)
	return err
}

// on runs fn on the loop, and waits for it. Once begun it is not given up, so fn may write to the
// caller's variables.
func (e *Engine) on(ctx context.Context, name string, fn func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := loop.Call(context.WithoutCancel(ctx), e.Loop, name, func() struct{} { fn(); return struct{}{} })
	return err
}

func (e *Engine) table() routing.Table { return e.Intake.Table() }
