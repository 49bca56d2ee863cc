package batch

import (
	"context"
	"math"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/loop"
)

// A Sink is the driver of a sink that takes batches, such as a file or a table. The internal destination for unrouted
// messages also uses this driver, but parks every message and so never sends.
type Sink struct {
	*Sender
	lane *ordered.Lane
}

// NewSink returns the driver of a sink.
func NewSink(dest *driver.Destination) *Sink {
	lane := ordered.LoadLane(dest.Node.Dir.Messages, dest.Name)
	receiver := &sinkReceiver{dest: dest, lane: lane}
	receiver.sender = NewSender(dest, receiver, Options{Lane: lane})
	return &Sink{Sender: receiver.sender, lane: lane}
}

// Note adds the sink's lane to notes, so that the lane is saved together with the queue's position. It implements
// driver.Noter.
func (s *Sink) Note(notes journal.Notes) { s.lane.Note(notes) }

// Hurry does nothing, because this driver has no retry timer of its own: the destination's backoff is the only one. It
// implements driver.Driver.
func (s *Sink) Hurry() {}

// A sinkReceiver is the Receiver for a sink. It sends one batch at a time. A batch counts as delivered as soon as the
// sink has taken it.
type sinkReceiver struct {
	dest   *driver.Destination
	sender *Sender
	lane   *ordered.Lane
}

func (r *sinkReceiver) Prepare(*loop.Task) error                     { return nil }
func (r *sinkReceiver) Readable() uint64                             { return r.dest.Readable() }
func (r *sinkReceiver) Streams() bool                                { return false }
func (r *sinkReceiver) MaxUnderWay() int                             { return math.MaxInt }
func (r *sinkReceiver) Chosen(ordered.Step, *queue.Batch)            {}
func (r *sinkReceiver) Admit(*loop.Task, *queue.Batch) (bool, error) { return true, nil }
func (r *sinkReceiver) Answered(*envelope.Ack)                       {}
func (r *sinkReceiver) Acknowledged(*queue.Batch)                    {}

func (r *sinkReceiver) Adjust(read *queue.Read) {
	read.Form = queue.Records
	read.Routed = r.dest.Spec.Replies.Topic != ""
	read.Homes = r.dest.Spec.Traits().KeepsHistory
}

// Inform makes the sender periodically ask an idle sink for its mark, to detect lost messages. It does so only if this
// kind of sink can lose messages, and the journal still has messages that could be sent again. After a failed query
// it goes on asking, because only an answer ends the status's warning.
func (r *sinkReceiver) Inform(at *ordered.Situation) {
	canResend := r.dest.Spec.Traits().MayLose && r.lane.Reaches(r.dest.Node.Dir.Messages.First())
	if canResend || r.sender.core.Trouble().Missed != nil {
		at.AskEvery = r.dest.Spec.Checks.Interval
	}
}

func (r *sinkReceiver) Send(
	ctx context.Context, b *queue.Batch, request *envelope.Batch, done func(envelope.Ack, error),
) {
	batcher := r.dest.Spec.Sink.(sink.Batcher)
	dir := r.dest.Node.Dir
	name := r.dest.Name
	driver.Submit(ctx, r.dest.Tasks, func(ctx context.Context) (envelope.Ack, error) {
		ack, err := batcher.Send(ctx, request)
		if historian, ok := batcher.(sink.Historian); ok && dir.Limits().History > 0 {
			writeHistory(dir, name, b, historian.Calls())
		}
		return ack, err
	}).Then(done)
}

// Recover moves the queue's position back to the sink's mark, so that the messages that the sink lost are sent again.
// If the journal no longer reaches back that far, sending restarts at its oldest record.
func (r *sinkReceiver) Recover(t *loop.Task, ack *envelope.Ack) error {
	dest := r.dest
	dir := dest.Node.Dir
	core := r.sender.core
	unpin, err := driver.Submit(dest.Tasks.Context(), dest.Tasks, func(context.Context) (func(), error) {
		return dir.Pin(), nil
	}).Await(t)
	if err != nil {
		return err
	}
	defer unpin()

	from := core.RewindTo(*ack)
	to := dest.Queue.Cursor().Position
	freed, err := driver.Submit(dest.Tasks.Context(), dest.Tasks, func(context.Context) (bool, error) {
		return dest.Queue.Routes().Freed(from, to)
	}).Await(t)
	if err != nil {
		return err
	}
	retained := journal.Place{Position: min(max(from, dir.Messages.First()), to)}
	gap, err := r.sender.measure(t, queue.Cursor{Place: retained}, to)
	if err != nil {
		return err
	}

	if freed {
		dest.State.Losses.NotRetained = time.Now()
		dest.Log.Error("the receiver lost messages that are no longer retained")
	}
	dest.Log.Warn("the receiver lost messages that it had acknowledged: sending them again", "messages", gap.Count)
	dest.Queue.Rewind(gap)
	core.Rewound(*ack)
	return r.sender.SyncLane(t)
}
