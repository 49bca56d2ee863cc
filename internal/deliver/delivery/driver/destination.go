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
	// Step does one unit of work. If there is no work, it waits for work. It is called repeatedly.
	Step(*loop.Task) error
	// Finish is called once when the destination is being stopped, after the driver's last step of work.
	Finish(*loop.Task)
	// Asks reports whether the driver needs to contact the receiver even with no message to send, as for a heartbeat.
	Asks() bool
	// GateChanged is called when the destination's gate.Gate, which decides whether sending is allowed, may have
	// changed its decision.
	GateChanged()
	// Hurry ends the driver's retry timers, so that it retries at once. It is called when an operator asks for that.
	Hurry()
	// Describe adds the driver's part to a destination's status.
	Describe(*operate.Destination)
}

// A Forwarder is the driver of a link, or of a destination with sites.
type Forwarder interface {
	Driver
	// Start starts the tasks that the driver needs in addition to Step. It is called each time the destination starts.
	Start()
	// AskNow makes the driver ask its receivers for receipts at once.
	AskNow()
	// Resend makes the driver send its unsettled messages again, and returns how many there are.
	Resend() uint64
}

// A Noter is a driver that has state of its own to save. The state is stored as journal notes (small key-value pairs),
// together with the destination's position in the journal.
type Noter interface {
	// Note adds the driver's changed state to the given key-value pairs, which the caller saves in the journal.
	Note(journal.Notes)
}

// A Backlog is the messages that a destination has yet to send. It is a *queue.Queue for a sink, a *forward.Ledger
// for a link, and a *sites.Site for a site.
type Backlog interface {
	// Read returns the next batch.
	Read(context.Context, queue.Read) (*queue.Batch, error)
	// Acknowledge records that the receiver has taken a batch. It moves the cursor, the backlog's position in the
	// journal, past the batch.
	Acknowledge(b *queue.Batch, receiver string)
	// Commit parks or discards messages.
	Commit(context.Context, *queue.Change) error
	// Save stores the backlog's position in the journal, together with the given key-value pairs.
	Save(journal.Notes)
}

// A Destination holds the queue, the settings and the state that a Driver uses. When the settings (Spec) change, the
// Destination stays, and its Driver may be replaced.
type Destination struct {
	Node  *Node
	Owner *Destination // for a site, the configured destination that it belongs to; otherwise this Destination
	Tasks *Tasks
	Gate  *gate.Gate
	Log   *slog.Logger
	Name  string // the name of the destination's queue
	Label string // the destination's name in metrics; a site uses the name of its Owner

	Spec      *Spec
	Heartbeat time.Duration // how often an idle link sends a heartbeat; zero means never
	Driver    Driver        // sends the messages; nil after Spec has changed, until the next call to Start

	Backlog Backlog
	Queue   *queue.Queue    // the queue from which Backlog reads
	Ledger  *forward.Ledger // tracks the records of Queue that are forwarded but not yet settled

	State   State
	saved   State // the destination's state, such as its pause, when it was last saved
	unsaved bool  // if set, the next save writes even if the destination has made no progress

	Delivered  func(latency time.Duration) // counts a delivery in the metrics
	Pace       *rate.Limiter               // limits sending to Spec.Rate; nil if there is no rate limit
	Throttled  time.Time                   // when the latest wait for the rate limit ends
	Unanswered time.Time                   // when the current wait for an answer began; zero if no send is running
	// RecheckErr is the error from the latest attempt to ask dedupe again about parked messages whose claims another
	// node holds. It is nil if that attempt worked.
	RecheckErr error

	still    stillness        // for a site, the stillness of its Owner is used
	underWay operate.UnderWay // what the driver's Yield returned, for as long as the driver waits
}

// Readable returns the journal position up to which the destination may read. A sink may read only the records that
// dedupe has checked.
func (d *Destination) Readable() uint64 {
	if d.Spec.Traits().Forwards {
		return d.Node.Head.Position
	}
	return min(d.Node.Deduped.Place.Position, d.Node.Head.Position)
}

// NewRead returns a request to read the queue, starting at from. The caller must still set the request's size limits
// and the form in which the messages are returned.
func (d *Destination) NewRead(from queue.Cursor) queue.Read {
	return queue.Read{From: from, To: d.Readable(), Table: d.Node.Intake.Table(), Verdicts: d.Verdicts()}
}

// Verdicts returns dedupe's decisions on which of the destination's records are duplicates. It returns nil if the
// destination is not a sink.
func (d *Destination) Verdicts() *deduper.Verdicts {
	if d.Spec.Traits().Forwards {
		return nil
	}
	return d.Node.Deduper.Verdicts(d.Name)
}

// Commit stores a change to the backlog, such as parking some messages. Stopping the destination waits for the commit,
// and does not cancel it.
func (d *Destination) Commit(t *loop.Task, c *queue.Change) error {
	if c.Empty() {
		return nil
	}
	hadDead := d.Queue.Parked().Count[parked.Dead] > 0
	err := d.Tasks.Complete(t, func(ctx context.Context) error { return d.Backlog.Commit(ctx, c) })
	if errors.Is(err, storage.ErrFull) {
		// There is no room to park. Some messages may have needed parking only because another node held their claims.
		// Ask dedupe again: if it can decide now, those messages need no parking.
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
