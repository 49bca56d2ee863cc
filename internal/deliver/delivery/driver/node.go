// Package driver has what the drivers of all destinations share: the parts of the node, a destination's
// own state, its tasks, and the interface by which the engine runs a driver.
//
// Only code on the event loop may use the state in this package. Workers get copies of what they need.
package driver

import (
	"context"
	"log/slog"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

// Events receives the delivery events that the metrics count.
type Events interface {
	queue.Events
	Failed(destination string)
	RetryDelay(destination string, d time.Duration)
	Deliveries(destination string) func(latency time.Duration)
}

// A Node holds the parts of the node that all drivers share, such as its storage and its event loop.
type Node struct {
	Name      string
	Loop      *loop.Loop
	Chores    *loop.Pool // the workers for jobs that belong to no single destination
	Events    Events
	Logger    *slog.Logger
	TidyEvery time.Duration // how often background tasks, such as freeing disk space, run

	Dir     *storage.Dir
	Intake  *intake.Intake
	Dedupe  dedupe.Store
	Deduper *deduper.Deduper
	Queues  *queue.Set
	Ledgers *forward.Set
	Roster  *sites.Roster
	Streams *sites.Streams

	Head       journal.Head   // the end of the journal, as last announced to the drivers
	Deduped    deduper.Cursor // how far dedupe has checked the journal; sinks do not read past this
	Progressed loop.Signal    // fires when a destination has something to save
}

// Chore runs fn on a shared worker, outside the event loop. The task t waits until fn returns.
func (n *Node) Chore(t *loop.Task, fn func(context.Context) error) error {
	job := func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) }
	_, err := loop.Submit(t.Context(), n.Chores, job).Await(t)
	return err
}

// On runs fn on the event loop, and waits until fn returns. Once fn is scheduled, On keeps waiting even if ctx ends. So
// fn may safely write to the caller's variables.
func (n *Node) On(ctx context.Context, name string, fn func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := loop.Call(context.WithoutCancel(ctx), n.Loop, name, func() struct{} { fn(); return struct{}{} })
	return err
}
