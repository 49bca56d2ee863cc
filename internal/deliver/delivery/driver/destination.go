package driver

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

// A Driver sends a destination's messages: in batches, or in single calls.
type Driver interface {
	// Step does some work or waits for some.
	Step(*loop.Task) error
	// Finish runs after the last step before a halt.
	Finish(*loop.Task)
	// Asks reports whether the driver wants to speak to the receiver even with nothing to send.
	Asks() bool
	// GateChanged is called when the gate may have a new answer.
	GateChanged()
	// Hurry ends the driver's own waits after a failure, at an operator's request.
	Hurry()
	// Describe adds the driver's part to a destination's status.
	Describe(*operate.Destination)
}

// A Forwarder is the driver of a link, or of a destination with sites.
type Forwarder interface {
	Driver
	// Start starts the driver's other tasks, at the start of each run.
	Start()
	// AskNow has the driver ask for receipts at once.
	AskNow()
	// Resend has the unsettled messages sent again, and returns their number.
	Resend() uint64
}

// A Noter is a driver with notes of its own, which are saved with the cursor.
type Noter interface {
	// Note adds the notes that have changed.
	Note(journal.Notes)
}

// A Backlog is the messages that a destination has yet to send. It is a *queue.Queue for a sink, a *forward.Ledger
// for a link, and a *sites.Site for a site.
type Backlog interface {
	// Read returns the next batch.
	Read(context.Context, queue.Read) (*queue.Batch, error)
	// Acknowledge moves the cursor past a batch that a receiver has taken.
	Acknowledge(b *queue.Batch, receiver string)
	// Commit parks or discards messages.
	Commit(context.Context, *queue.Change) error
	// Save notes the cursor, together with some other notes.
	Save(journal.Notes)
}

// A Destination is what a driver works on. It outlives changes of its spec, and so may outlive the driver.
type Destination struct {
	Node  *Node
	Owner *Destination // the configured destination: this one itself, unless this one is a site
	Tasks *Tasks
	Gate  *gate.Gate
	Log   *slog.Logger
	Name  string // the name of its queue
	Label string // its name in metrics, which is that of its Owner

	Spec      *Spec
	Heartbeat time.Duration // how often an idle link speaks; zero: never
	Driver    Driver        // nil from a change of the spec until the next Start

	Backlog Backlog
	Queue   *queue.Queue    // the queue beneath Backlog
	Ledger  *forward.Ledger // the ledger of that queue

	State   State
	saved   State // the state as of the last Save
	unsaved bool  // see SaveSoon

	Delivered  func(latency time.Duration) // counts a delivery in the metrics
	Pace       *rate.Limiter               // keeps to the spec's rate; nil if that has no limit
	Throttled  time.Time                   // until when the rate last held a send back
	Unanswered time.Time                   // since when sends have been under way with no answer; zero if none is
	RecheckErr error                       // why dedupe gave no verdict on the copies that wait on a claim
}

// Readable returns the position up to which the destination may read.
func (d *Destination) Readable() uint64 {
	if d.Spec.Traits().Forwards {
		return d.Node.Head.Position
	}
	return min(d.Node.Deduped.Place.Position, d.Node.Head.Position)
}

// NewRead returns a read of the queue from a cursor. The caller sets its limits and its form.
func (d *Destination) NewRead(from queue.Cursor) queue.Read {
	return queue.Read{From: from, To: d.Readable(), Table: d.Node.Intake.Table(), Verdicts: d.Verdicts()}
}

// Verdicts returns what dedupe has decided for the destination, or nil if it is not a sink.
func (d *Destination) Verdicts() *deduper.Verdicts {
	if d.Spec.Traits().Forwards {
		return nil
	}
	return d.Node.Deduper.Verdicts(d.Name)
}

// Commit stores a change to the backlog. A halt waits for the commit, and does not cancel it.
func (d *Destination) Commit(t *loop.Task, c *queue.Change) error {
	if c.Empty() {
		return nil
	}
	hadDead := d.Queue.Parked().Count[parked.Dead] > 0
	err := d.Tasks.Complete(t, func(ctx context.Context) error { return d.Backlog.Commit(ctx, c) })
	if errors.Is(err, storage.ErrFull) {
		// The messages that wait on a claim may have their verdicts by now, and so need no parking.
		redecide := func(ctx context.Context) error { return d.Node.Queues.Redecide(ctx, d.Queue, c) }
		err = errors.Join(err, d.Tasks.Do(t, redecide))
	}
	if err != nil {
		return err
	}
	if !hadDead && d.Queue.Parked().Count[parked.Dead] > 0 {
		d.Log.Warn("destination has dead letters", "see", "relay dead list")
	}
	d.Gate.Poll()
	d.Tasks.Wake.Notify()
	d.Node.Progressed.Notify()
	return nil
}

// Throttle counts n messages against the rate limit. If the limit does not allow them yet, it counts nothing, and
// returns how long to wait.
func (d *Destination) Throttle(n int) time.Duration {
	if d.Pace == nil || d.Pace.AllowN(time.Now(), n) {
		return 0
	}
	wait := max(time.Duration((float64(n)-d.Pace.Tokens())/d.Spec.Rate*float64(time.Second)), time.Millisecond)
	d.Throttled = time.Now().Add(wait)
	return wait
}
