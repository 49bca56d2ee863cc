// Package driver has what the drivers of all destinations share: the parts of the node, a destination's
// own state, its tasks, and the interface by which the engine runs a driver.
//
// All state here belongs to the loop. Workers get copies of what they need.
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

// Events receives what metrics count.
type Events interface {
	queue.Events
	Failed(destination string)
	RetryDelay(destination string, d time.Duration)
	Deliveries(destination string) func(latency time.Duration)
}

// A Node is what all of a node's drivers work with.
type Node struct {
	Name      string
	Loop      *loop.Loop
	Chores    *loop.Pool // the workers for jobs that are no destination's own
	Events    Events
	Logger    *slog.Logger
	TidyEvery time.Duration // how often the upkeep runs

	Dir     *storage.Dir
	Intake  *intake.Intake
	Dedupe  dedupe.Store
	Deduper *deduper.Deduper
	Queues  *queue.Set
	Ledgers *forward.Set
	Roster  *sites.Roster
	Streams *sites.Streams

	Head       journal.Head   // the journal's head, as far as the drivers have been shown it
	Deduped    deduper.Cursor // dedupe's cursor; sinks read only up to it
	Progressed loop.Signal    // fires when a destination has something to save
}

// Chore runs fn off the loop, and awaits it.
func (n *Node) Chore(t *loop.Task, fn func(context.Context) error) error {
	job := func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) }
	_, err := loop.Submit(t.Context(), n.Chores, job).Await(t)
	return err
}

// On runs fn on the loop, and waits for it. Once fn is posted, On waits even if ctx ends. So fn may write
// to the caller's variables.
func (n *Node) On(ctx context.Context, name string, fn func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := loop.Call(context.WithoutCancel(ctx), n.Loop, name, func() struct{} { fn(); return struct{}{} })
	return err
}
