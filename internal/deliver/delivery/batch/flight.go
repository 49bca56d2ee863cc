package batch

import (
	"context"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/loop"
)

// A flight is the batches that are under way, in order. Only a stream has more than one.
type flight []*underWay

// underWay is one batch of a flight. If its exchange has no request, it had nothing to send.
type underWay struct {
	exchange  ordered.Exchange
	cancel    context.CancelFunc
	answered  bool
	cancelled bool
}

// answered reports whether the first batch has its answer.
func (f flight) answered() bool { return len(f) > 0 && f[0].answered }

func (f flight) cancel() {
	for _, w := range f {
		if w.cancel != nil {
			w.cancel()
		}
	}
}

// UnderWay reports whether any batch is under way.
func (s *Sender) UnderWay() bool { return len(s.flight) > 0 }

// BytesUnderWay returns the size of the batches that are under way.
func (s *Sender) BytesUnderWay() (n int) {
	for _, w := range s.flight {
		n += w.exchange.Batch.Size
	}
	return n
}

// MessagesUnderWay returns how many messages are under way.
func (s *Sender) MessagesUnderWay() (n int) {
	for _, w := range s.flight {
		n += w.exchange.Batch.Count
	}
	return n
}

// SentTo returns the position after the last batch that is under way, or zero if none is.
func (s *Sender) SentTo() uint64 {
	if len(s.flight) == 0 {
		return 0
	}
	return s.flight[len(s.flight)-1].exchange.Batch.End.Position
}

// launch starts a batch's request. Its answer wakes the task.
func (s *Sender) launch(b *queue.Batch, idle bool) {
	request := s.core.Request(b)
	for _, earlier := range s.flight {
		if earlier.exchange.Request != nil {
			request.After = earlier.exchange.Request.To
		}
	}
	ctx, cancel := context.WithCancel(s.dest.Tasks.Context())
	w := &underWay{
		exchange: ordered.Exchange{
			Batch:    b,
			Request:  request,
			Idle:     idle,
			Failures: s.dest.Gate.Failures(),
			Began:    time.Now(),
		},
		cancel: cancel,
	}
	s.receiver.Send(ctx, b, request, func(ack envelope.Ack, err error) {
		w.exchange.Ack = ack
		w.exchange.Err = err
		w.exchange.Ended = time.Now()
		w.answered = true
		w.cancelled = err != nil && ctx.Err() != nil
		cancel()
		s.dest.Tasks.Wake.Notify()
	})

	s.flight = append(s.flight, w)
	if s.next == b {
		s.next = nil
	}
	s.flightChanged()
}

func (s *Sender) flightChanged() {
	if len(s.flight) == 0 {
		s.dest.Unanswered = time.Time{}
	} else if s.dest.Unanswered.IsZero() {
		s.dest.Unanswered = time.Now()
	}
	s.dest.Gate.Sending(len(s.flight) > 0 && s.flight[0].exchange.Batch.Count > 0)
}

// takeAnswer takes the first batch off the flight, and does what its answer asks for. Unless that is an
// acknowledgement, the batches behind it are abandoned.
func (s *Sender) takeAnswer(t *loop.Task) error {
	w := s.flight[0]
	x := &w.exchange
	s.flight[0] = nil
	s.flight = s.flight[1:]
	s.dest.Unanswered = time.Time{}
	defer s.flightChanged()

	switch {
	case x.Request == nil:
		s.acknowledge(x.Batch, "")
		return nil
	case w.cancelled:
		s.core.Cancelled(x.Batch)
		s.next = x.Batch
		s.abandonFlight()
		return nil
	case x.Err == nil:
		s.receiver.Answered(&x.Ack)
	}
	result := s.core.Answered(x)
	err := s.conclude(t, x, result)
	if result.Outcome != ordered.Acknowledge && x.Batch.Count > 0 {
		s.next = x.Batch // Status shows its age until it has been read again.
		s.abandonFlight()
	}
	return err
}

// abandonFlight gives up on the batches under way, which the receiver may or may not take. Their answers are still
// read, so the stream goes on.
func (s *Sender) abandonFlight() {
	for _, w := range s.flight {
		s.core.Cancelled(w.exchange.Batch)
	}
	s.flight = nil
	s.flightChanged()
	s.Reread()
}

// conclude does what the core has made of an exchange.
func (s *Sender) conclude(t *loop.Task, x *ordered.Exchange, result ordered.Result) (err error) {
	dest := s.dest
	if result.Err == nil && (x.Batch.Count > 0 || x.Idle) {
		dest.Gate.Succeeded()
		if x.Failures > 0 && dest.Spec.Receive != nil {
			dest.Spec.Receive.Hurry() // The link works again, so a site's own streams may too.
		}
	} else if result.Err != nil && result.Outcome != ordered.Missed {
		dest.Node.Events.Failed(dest.Label)
		s.Reread()
	}

	switch result.Outcome {
	case ordered.Acknowledge:
		dest.Delivered(time.Since(x.Batch.Sent))
		s.acknowledged(x.Batch, &x.Ack)
		if !x.Request.InUse { // After a failure a batch is not freed at all, since a sink may still be reading it.
			x.Batch.Free()
		}
	case ordered.BackOff:
		dest.Gate.Failed(result.Err, result.RetryAfter)
	case ordered.Missed:
		if result.First {
			dest.Log.Warn("idle destination fails", "error", result.Err)
		}
	case ordered.Verify:
		err = s.verify(t, x)
	case ordered.Rewind:
		s.Reread()
		err = s.receiver.Recover(t, &x.Ack)
	case ordered.Reread:
		return nil
	}
	if err != nil || result.Err != nil || len(s.flight) > 0 || !dest.Queue.HasWithdrawn() {
		return err
	}

	// The cursor now stands at the receiver's mark, so no record is in doubt any more.
	s.Reread()
	dest.Save()
	return dest.Tasks.Do(t, dest.Queue.ResolveWithdrawn)
}

func (s *Sender) acknowledged(b *queue.Batch, ack *envelope.Ack) {
	s.acknowledge(b, ack.Receiver)
	s.receiver.Acknowledged(b)
}

// verify passes over what the receiver already has, if this journal gives the same hash at the receiver's mark.
func (s *Sender) verify(t *loop.Task, x *ordered.Exchange) (err error) {
	s.Reread()
	dest := s.dest
	var measured *queue.Batch
	if theirs := x.Ack.Previous.Position; theirs <= dest.Node.Dir.Messages.Head().Position {
		for dest.Readable() < theirs { // A power cut has undone verdicts, so dedupe must give them again.
			if err := dest.Tasks.Wait(t, 0); err != nil || dest.Tasks.Halting() {
				return err
			}
		}
		measured, err = s.measure(t, dest.Queue.Cursor(), theirs)
		if err != nil {
			return err
		}
	}
	if s.core.Verified(x, measured).Outcome == ordered.Acknowledge {
		s.acknowledged(measured, &x.Ack)
		return nil
	}
	dest.Log.Warn("the receiver's mark does not follow from this journal, as after a restore, a copy, " +
		"or a crash at a failover: sending the whole backlog on a new lane")
	return s.SyncLane(t)
}
