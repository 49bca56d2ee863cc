package batch

import (
	"context"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/loop"
)

// A flight lists the batches that have been sent and whose answers have not been handled yet, oldest first. It has more
// than one batch only if the link uses a stream.
type flight []*underWay

// underWay is one batch that has been sent, and whose answer has not been handled yet. If exchange.Request is nil, the
// batch had no messages and no request was made.
type underWay struct {
	exchange  ordered.Exchange
	cancel    context.CancelFunc
	answered  bool
	cancelled bool
}

// answered reports whether the answer to the oldest batch in the list has arrived.
func (f flight) answered() bool { return len(f) > 0 && f[0].answered }

func (f flight) cancel() {
	for _, w := range f {
		if w.cancel != nil {
			w.cancel()
		}
	}
}

// UnderWay reports whether any batch has been sent whose answer has not been handled yet.
func (s *Sender) UnderWay() bool { return len(s.flight) > 0 }

// BytesUnderWay returns the total size of the batches that have been sent and are not yet acknowledged.
func (s *Sender) BytesUnderWay() (n int) {
	for _, w := range s.flight {
		n += w.exchange.Batch.Size
	}
	return n
}

// MessagesUnderWay returns how many messages have been sent and are not yet acknowledged.
func (s *Sender) MessagesUnderWay() (n int) {
	for _, w := range s.flight {
		n += w.exchange.Batch.Count
	}
	return n
}

// SentTo returns the journal position at the end of the last batch that is sent but not yet acknowledged. It returns
// zero if there is no such batch.
func (s *Sender) SentTo() uint64 {
	if len(s.flight) == 0 {
		return 0
	}
	return s.flight[len(s.flight)-1].exchange.Batch.End.Position
}

// launch starts the request for a batch, and does not wait. When the answer arrives, the sending task is woken. Set
// idle if the request is only the periodic query of an idle destination.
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
		s.wireBefore = s.dest.Spec.WireBytes()
	}
	s.dest.Gate.Sending(len(s.flight) > 0 && s.flight[0].exchange.Batch.Count > 0)
}

// takeAnswer handles the answer to the oldest sent batch, and removes that batch from s.flight. If the answer is not an
// acknowledgement, the batches that were sent after it are abandoned.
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
		// Keep the unacknowledged batch until it is read again, so that the status can show the age of its oldest
		// message.
		s.next = x.Batch
		s.abandonFlight()
	}
	return err
}

// abandonFlight stops waiting for the answers to all sent batches. The receiver may or may not take those batches.
// Their answers are still read and then ignored, so the stream stays usable.
func (s *Sender) abandonFlight() {
	for _, w := range s.flight {
		s.core.Cancelled(w.exchange.Batch)
	}
	s.flight = nil
	s.flightChanged()
	s.Reread()
}

// conclude carries out what was decided about one sent batch and its answer. For example, it acknowledges the batch or
// starts a backoff.
func (s *Sender) conclude(t *loop.Task, x *ordered.Exchange, result ordered.Result) (err error) {
	dest := s.dest
	if result.Err == nil && (x.Batch.Count > 0 || x.Idle) {
		dest.Gate.Succeeded()
		if x.Failures > 0 && dest.Spec.Receive != nil {
			// The link works again, so also retry the streams on which this node receives as a site.
			dest.Spec.Receive.Hurry()
		}
	} else if result.Err != nil && result.Outcome != ordered.Missed {
		dest.Node.Events.Failed(dest.Label)
		s.Reread()
	}

	switch result.Outcome {
	case ordered.Acknowledge:
		dest.Delivered(time.Since(x.Batch.Sent))
		s.acknowledged(x.Batch, &x.Ack)
		// Free the batch's memory only if the request no longer uses it. A failed batch is never freed explicitly,
		// because a sink may still be reading it.
		if !x.Request.InUse {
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

	// The cursor now equals the receiver's mark, so the sender knows which records the receiver has. Read the next
	// batch again, and save the cursor.
	s.Reread()
	dest.Save()
	return dest.Tasks.Do(t, dest.Queue.ResolveWithdrawn)
}

func (s *Sender) acknowledged(b *queue.Batch, ack *envelope.Ack) {
	s.acknowledge(b, ack.Receiver)
	s.receiver.Acknowledged(b)
}

// verify handles a receiver whose mark says that it already has some of the queued records. If this journal gives the
// same hash at that mark, verify skips those records. Otherwise the whole backlog is sent on a new lane.
func (s *Sender) verify(t *loop.Task, x *ordered.Exchange) (err error) {
	s.Reread()
	dest := s.dest
	var measured *queue.Batch
	if theirs := x.Ack.Previous.Position; theirs <= dest.Node.Dir.Messages.Head().Position {
		// A power cut has lost dedupe's decisions on these records. Wait until dedupe has checked them again.
		for dest.Readable() < theirs {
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
