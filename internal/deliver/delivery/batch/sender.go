// Package batch has the driver that sends a destination's messages in batches, in order. An ordered.Sender decides what
// to do next, and this driver does the I/O.
//
// The driver uses its backlog through driver.Backlog, and its receiver through [Receiver]. This package has the
// Receiver for sinks, and package link has the Receiver for relays.
//
// Only code on the event loop may use the state in this package.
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

// A Receiver is the part of sending that differs between a sink and a relay. Its methods are listed in the order in
// which a Sender calls them for one batch.
type Receiver interface {
	// Prepare does any work that must come before the next read.
	Prepare(*loop.Task) error
	// Readable returns the position up to which the sender may read.
	Readable() uint64
	// Streams reports whether several batches may be sent without waiting for answers. If so, MaxUnderWay returns the
	// limit on the total bytes of the unanswered batches.
	Streams() bool
	MaxUnderWay() int
	// Adjust lets the receiver change a read request, such as its size limit, before the queue is read.
	Adjust(*queue.Read)
	// Inform adds what is known about the receiver to the facts from which the sender's next action is chosen.
	Inform(*ordered.Situation)
	// Chosen tells the receiver which action, such as send or park, has been chosen for the next batch.
	Chosen(ordered.Step, *queue.Batch)
	// Admit reports whether a batch may be sent now. Before it returns false, Admit must wait or change the sender's
	// next action, because the sender tries again at once.
	Admit(*loop.Task, *queue.Batch) (bool, error)
	// Send starts the request for a batch. It later calls done with the answer, on the event loop.
	Send(ctx context.Context, b *queue.Batch, request *envelope.Batch, done func(envelope.Ack, error))
	// Answered is called with each answer that is not an error, before the sender acts on the answer.
	Answered(*envelope.Ack)
	// Acknowledged is called after the receiver has taken a batch, and the queue has moved past that batch.
	Acknowledged(*queue.Batch)
	// Recover arranges to send again the records that the receiver acknowledged and then lost. ack is the answer that
	// showed the loss. It is nil if the loss was found in another way, such as a receipt.
	Recover(t *loop.Task, ack *envelope.Ack) error
}

// Options say how a sender works.
type Options struct {
	Lane *ordered.Lane
	// SendsExpired, if set, sends expired messages when there is no room to park them. It is set for sites, where
	// waiting would make no room: a message to all sites stays on disk while any disconnected site needs it, even if
	// this site parks it.
	SendsExpired bool
}

// A Sender reads batches from a destination's queue, sends them, and moves the cursor (the queue's position in the
// journal) past each acknowledged batch.
type Sender struct {
	dest     *driver.Destination
	receiver Receiver
	options  Options
	core     *ordered.Sender

	laneSynced bool
	next       *queue.Batch // the batch that has been read but not yet sent, or nil
	readAt     time.Time    // when the batch in s.next was read; zero if that batch must be read again
	flight     flight
	wireBefore uint64 // the destination's wire bytes when the present wait for an answer began
	stepHead   uint64 // the position of the journal's end when the sender's current step began
	expiredTo  uint64 // expired messages before this position are sent anyway, as there was no room to park them
	fewer      int    // if not zero, the maximum number of messages in the next batch
	yielded    bool   // set from Yield until the cursor has passed the records that were dropped meanwhile
}

// NewSender returns the sender of a destination.
func NewSender(dest *driver.Destination, receiver Receiver, options Options) *Sender {
	spec := dest.Spec
	settings := ordered.Settings{Traits: spec.Traits(), Timeout: spec.Timeout, Bandwidth: spec.Bandwidth}
	settings.AsksAtStart = spec.KeepState
	return &Sender{
		dest:       dest,
		receiver:   receiver,
		options:    options,
		core:       ordered.New(settings, options.Lane, dest.Node.Dir.Messages.Head().Position),
		laneSynced: options.Lane.Stored(),
	}
}

// Core returns the state machine that decides what the sender does next.
func (s *Sender) Core() *ordered.Sender { return s.core }

// Step does the next piece of work: it handles an answer, or reads a batch and then sends, parks or skips it. If there
// is no work, it waits. It implements driver.Driver.
func (s *Sender) Step(t *loop.Task) error {
	if s.flight.answered() {
		return s.takeAnswer(t)
	}
	s.stepHead = s.dest.Node.Head.Position
	if !s.laneSynced {
		// Ignore an error from saving the lane, because sending must continue when the disk is full. If a crash then
		// loses the lane, at worst some messages are sent twice.
		_ = s.SyncLane(t)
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
	if s.yielded {
		s.yielded = false
		return s.passDropped(t, b)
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

// Finish is called when the destination stops. It handles the answers to batches already sent, until the short grace
// period for stopping ends. It implements driver.Driver.
func (s *Sender) Finish(t *loop.Task) {
	for len(s.flight) > 0 && (s.flight.answered() || s.dest.Tasks.Wake.Wait(t, 0) == nil) {
		if s.flight.answered() {
			// Ignore an error. At worst, the sender does not learn whether the receiver has the batch.
			_ = s.takeAnswer(t)
		}
	}
	s.abandonFlight()
}

// Asks reports whether the sender needs to contact the receiver even with no message to send: for a periodic query, for
// a resend, or after a failure. It implements driver.Driver.
func (s *Sender) Asks() bool {
	var at ordered.Situation
	s.receiver.Inform(&at)
	return at.AskEvery > 0 || at.Missing || s.dest.Gate.Failures() > 0
}

// GateChanged cancels the running requests to a remote receiver if sending is now forbidden. It implements
// driver.Driver.
func (s *Sender) GateChanged() {
	if s.dest.Spec.Traits().Remote && s.dest.Gate.Forbids() {
		s.flight.cancel()
	}
}

// Describe adds the sender's problems, and the time of its oldest message, to a destination's status. It implements
// driver.Driver.
func (s *Sender) Describe(d *operate.Destination) {
	d.Sender = s.core.Trouble()
	if len(s.flight) > 0 {
		d.Oldest = s.flight[0].exchange.Batch.Oldest
		d.Carried = d.WireBytes - s.wireBefore
	} else if s.next != nil {
		d.Oldest = s.next.Oldest
	}
}

// Wait blocks until the task is woken, or until limit has passed. A zero limit means no timeout. Wait returns at once
// if an answer or a new journal record has arrived during the current call to Step.
func (s *Sender) Wait(t *loop.Task, limit time.Duration) error {
	if s.flight.answered() || s.stepHead != s.dest.Node.Head.Position {
		return nil
	}
	return s.dest.Tasks.Wait(t, limit)
}

// SyncLane saves the destination's lane and its position in the queue, and syncs both to disk.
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

// sendBehind is called while earlier batches still wait for their answers. It reads the next batch, and sends it too if
// the limits on unanswered batches allow that.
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
		// The batch has no message to send. Add it as already answered, so that the queue moves past it once the
		// earlier batches are answered.
		s.flight = append(s.flight, &underWay{exchange: ordered.Exchange{Batch: b}, answered: true})
		s.next = nil
		return nil
	}
	return s.Wait(t, 0)
}

// park moves to the parked store those messages of the next batch that must not be sent now, such as delayed or expired
// ones.
func (s *Sender) park(t *loop.Task, at ordered.Situation) error {
	b := at.Batch
	err := s.dest.Commit(t, &b.Park)
	// Read the batch again after an error, or after parking a record that the receiver may already have. Parking such a
	// record changes the hash in the batch's mark.
	if err != nil || b.Park.InDoubt {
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

// acknowledge moves the queue's position past a batch. Either the named receiver has taken the batch, or the batch had
// nothing to send.
func (s *Sender) acknowledge(b *queue.Batch, receiver string) {
	s.dest.Backlog.Acknowledge(b, receiver)
	if s.next == b {
		s.next = nil
	}
	s.dest.Node.Progressed.Notify()
}

// send sends a batch if the destination's state, the receiver's own limits and the rate limit all allow it. Otherwise
// it waits for a change. Set idle if the request is only the periodic query of an idle destination.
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
