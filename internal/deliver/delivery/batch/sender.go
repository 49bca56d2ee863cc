// Package batch has the driver that sends a destination's messages in batches, in order. It does the I/O for an
// ordered.Sender, which decides.
//
// The driver sees its backlog through driver.Backlog, and its receiver through [Receiver]. This package has the
// receiver for sinks, and package link has the one for relays.
//
// All state here belongs to the loop.
package batch

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

// A Receiver is the part of sending that differs between a sink and a relay. The methods are in the order of a
// batch's way.
type Receiver interface {
	// Prepare does any work that must come before the next read.
	Prepare(*loop.Task) error
	// Readable returns the position up to which the sender may read.
	Readable() uint64
	// Streams reports whether several batches may be under way at once. If so, MaxUnderWay bounds their bytes.
	Streams() bool
	MaxUnderWay() int
	// Adjust completes the settings of a read.
	Adjust(*queue.Read)
	// Inform completes the situation in which the next step is chosen.
	Inform(*ordered.Situation)
	// Chosen says which step has been chosen for the batch at the cursor.
	Chosen(ordered.Step, *queue.Batch)
	// Admit reports whether a batch may go now. If not, Admit has waited, or has changed what comes next.
	Admit(*loop.Task, *queue.Batch) (bool, error)
	// Send starts the request for a batch. It calls done with the answer, on the loop.
	Send(ctx context.Context, b *queue.Batch, request *envelope.Batch, done func(envelope.Ack, error))
	// Answered sees each answer that is no error, before the sender acts on it.
	Answered(*envelope.Ack)
	// Acknowledged says that the cursor has passed a batch that the receiver took.
	Acknowledged(*queue.Batch)
	// Recover has records sent again that the receiver took and has lost. ack is the answer that showed the loss,
	// or nil if the situation said that records are missing.
	Recover(t *loop.Task, ack *envelope.Ack) error
}

// Options say how a sender works.
type Options struct {
	Lane *ordered.Lane
	// SendsExpired has expired messages sent if there is no room to park them. That is for a site: a broadcast that
	// one site parks frees nothing while another site is away, so waiting would make no room.
	SendsExpired bool
}

// A Sender reads batches, sends them, and moves the cursor.
type Sender struct {
	dest     *driver.Destination
	receiver Receiver
	options  Options
	core     *ordered.Sender

	laneSynced bool
	next       *queue.Batch // read, and not yet sent
	readAt     time.Time    // when next was read; zero if it must be read again
	flight     flight
	stepHead   uint64 // the journal's head when the present step began
	expiredTo  uint64 // the expired messages before this position are sent, since they could not be parked
	fewer      int    // if set, the most messages in the next batch
}

// NewSender returns the sender of a destination.
func NewSender(dest *driver.Destination, receiver Receiver, options Options) *Sender {
	spec := dest.Spec
	settings := ordered.Settings{Traits: spec.Traits(), Timeout: spec.Timeout, Bandwidth: spec.Bandwidth}
	return &Sender{
		dest:       dest,
		receiver:   receiver,
		options:    options,
		core:       ordered.New(settings, options.Lane, dest.Node.Dir.Messages.Head().Position),
		laneSynced: options.Lane.Stored(),
	}
}

// Core returns the state machine that the sender drives.
func (s *Sender) Core() *ordered.Sender { return s.core }

// Step implements driver.Driver.
func (s *Sender) Step(t *loop.Task) error {
	if s.flight.answered() {
		return s.takeAnswer(t)
	}
	s.stepHead = s.dest.Node.Head.Position
	if !s.laneSynced {
		_ = s.SyncLane(t) // Sending must go on with a full disk. If a crash then loses the lane, the worst is a repeat.
		s.laneSynced = true
	}
	if err := s.receiver.Prepare(t); err != nil {
		return err
	}
	if len(s.flight) > 0 {
		return s.sendBehind(t)
	}

	q := s.dest.Queue
	q.CatchUp()
	b, err := s.upcoming(t, q.Cursor())
	if err != nil {
		return err
	}
	at := s.situation(b)
	step, limit := s.core.Next(at)
	s.receiver.Chosen(step, b)
	switch step {
	case ordered.Resend:
		return s.receiver.Recover(t, nil)
	case ordered.Park:
		return s.park(t, at)
	case ordered.Send:
		return s.send(t, b, false)
	case ordered.Ask, ordered.AskIdle:
		return s.send(t, emptyAt(q.Cursor()), step == ordered.AskIdle)
	case ordered.Pass:
		s.acknowledge(b, "")
		return nil
	default:
		return s.Wait(t, limit)
	}
}

// Finish implements driver.Driver. It takes the answers that come within the halt's grace.
func (s *Sender) Finish(t *loop.Task) {
	for len(s.flight) > 0 && (s.flight.answered() || s.dest.Tasks.Wake.Wait(t, 0) == nil) {
		if s.flight.answered() {
			_ = s.takeAnswer(t) // At worst, the batch is in doubt.
		}
	}
	s.abandonFlight()
}

// Asks implements driver.Driver.
func (s *Sender) Asks() bool {
	var at ordered.Situation
	s.receiver.Inform(&at)
	return at.AskEvery > 0 || at.Missing || s.dest.Gate.Failures() > 0
}

// GateChanged implements driver.Driver.
func (s *Sender) GateChanged() {
	if s.dest.Spec.Traits().Remote && s.dest.Gate.Forbids() {
		s.flight.cancel()
	}
}

// Describe implements driver.Driver.
func (s *Sender) Describe(d *operate.Destination) {
	d.Sender = s.core.Trouble()
	if len(s.flight) > 0 {
		d.Oldest = s.flight[0].exchange.Batch.Oldest
	} else if s.next != nil {
		d.Oldest = s.next.Oldest
	}
}

// Wait waits to be woken, or for a limit unless that is zero. It returns at once if an answer or a commit has come
// during the present step.
func (s *Sender) Wait(t *loop.Task, limit time.Duration) error {
	if s.flight.answered() || s.stepHead != s.dest.Node.Head.Position {
		return nil
	}
	return s.dest.Tasks.Wait(t, limit)
}

// SyncLane saves the cursor with the lane, and syncs both.
func (s *Sender) SyncLane(t *loop.Task) error {
	s.dest.Save()
	return s.dest.Tasks.Do(t, func(context.Context) error { return s.dest.Node.Dir.Messages.Sync() })
}

func (s *Sender) situation(b *queue.Batch) ordered.Situation {
	gate := s.dest.Gate
	at := ordered.Situation{
		Now:       time.Now(),
		Batch:     b,
		Failures:  gate.Failures(),
		StopWhen:  gate.Stopping(),
		Down:      gate.Down(),
		Withdrawn: s.dest.Queue.HasWithdrawn(),
	}
	s.receiver.Inform(&at)
	return at
}

// sendBehind reads the batch after those under way, and sends it too if the window has room.
func (s *Sender) sendBehind(t *loop.Task) error {
	last := s.flight[len(s.flight)-1].exchange.Batch
	bytes := s.BytesUnderWay()
	hasRoom := s.receiver.Streams() && s.core.HasRoom(len(s.flight), bytes) && bytes < s.receiver.MaxUnderWay()
	readsAhead := last.Full && s.next == nil
	if s.dest.Gate.Failures() > 0 || s.flight[0].exchange.Batch.Count == 0 || (!hasRoom && !readsAhead) {
		return s.Wait(t, 0)
	}

	b, err := s.upcoming(t, last.End)
	switch {
	case err != nil || s.flight.answered():
		return err
	case !hasRoom:
	case s.core.Follows(s.situation(b)):
		return s.send(t, b, false)
	case b.Count == 0 && b.Park.Empty() && b.End.Position > b.From.Position:
		// The batch has nothing to send. The cursor passes it once the batches before it are answered.
		s.flight = append(s.flight, &underWay{exchange: ordered.Exchange{Batch: b}, answered: true})
		s.next = nil
		return nil
	}
	return s.Wait(t, 0)
}

// park commits the Park of the batch at the cursor.
func (s *Sender) park(t *loop.Task, at ordered.Situation) error {
	b := at.Batch
	err := s.dest.Commit(t, &b.Park)
	if err != nil || b.Park.InDoubt { // A record that is parked while in doubt changes the batch's skip hash.
		s.Reread()
	}
	if s.options.SendsExpired && errors.Is(err, storage.ErrFull) && b.From.Position >= s.expiredTo {
		s.expiredTo = b.End.Position
		return nil
	}
	if err != nil {
		return err
	}
	b.Park = queue.Change{}
	if s.core.Parked(at) {
		s.dest.Gate.RetryNow()
	}
	return nil
}

// acknowledge moves the cursor past a batch that a receiver has taken, or that had nothing to send.
func (s *Sender) acknowledge(b *queue.Batch, receiver string) {
	s.dest.Backlog.Acknowledge(b, receiver)
	if s.next == b {
		s.next = nil
	}
	s.dest.Node.Progressed.Notify()
}

// send sends a batch if the gate, the receiver and the rate allow it. Otherwise it waits for a change.
func (s *Sender) send(t *loop.Task, b *queue.Batch, idle bool) error {
	if open, _ := s.dest.Gate.Open(); !open || s.dest.Tasks.Halting() {
		if s.next != nil && (s.outgrown(s.next) || !s.next.Expires.IsZero()) {
			return s.Wait(t, driver.RereadEvery)
		}
		return s.Wait(t, 0)
	}
	if admitted, err := s.receiver.Admit(t, b); !admitted {
		return err
	}
	if wait := s.dest.Throttle(b.Count); wait > 0 {
		return s.Wait(t, wait)
	}
	s.launch(b, idle)
	return nil
}
