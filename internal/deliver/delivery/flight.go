package delivery

import (
	"context"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/loop"
)

// A flight is the batches that are under way, in order. Only a stream has more than one.
type flight []*flying

// flying is one batch that is under way. One without a request had nothing to send.
type flying struct {
	ordered.Exchange
	cancel    context.CancelFunc
	done      bool
	cancelled bool
}

func (fl flight) bytes() (n int) {
	for _, f := range fl {
		n += f.Batch.Size
	}
	return n
}

func (fl flight) cancel() {
	for _, f := range fl {
		if f.cancel != nil {
			f.cancel()
		}
	}
}

// launch makes an exchange's request, and has the task woken by its answer.
func (s *sender) launch(f *flying) {
	ctx, cancel := context.WithCancel(s.Tasks.Context())
	answered := func(ack envelope.Ack, err error) {
		f.Ack = ack
		f.Ended = time.Now()
		f.done = true
		f.cancelled = err != nil && ctx.Err() != nil
		f.Err = err
		cancel()
		s.Tasks.Wake.Notify()
	}
	s.flight = append(s.flight, f)
	f.cancel = cancel
	if s.next == f.Batch {
		s.next = nil
	}
	if s.link != nil {
		s.link.to.Start(
			ctx,
			f.Request,
			func(ack envelope.Ack, err error) { s.Node.Loop.Post("answered", func() { answered(ack, err) }) },
		)
	} else {
		batcher := s.Spec.Sink.(sink.Batcher)
		request := f.Request
		driver.Submit(
			ctx,
			s.Tasks,
			func(ctx context.Context) (envelope.Ack, error) { return batcher.Send(ctx, request) },
		).Then(answered)
	}
	s.flightChanged(f.Began)
}

func (s *sender) flightChanged(now time.Time) {
	if len(s.flight) == 0 {
		s.Unanswered = time.Time{}
	} else if s.Unanswered.IsZero() {
		s.Unanswered = now
	}
	s.Gate.Sending(len(s.flight) > 0 && s.flight[0].Batch.Count > 0)
	if s.link != nil {
		s.link.underWay = len(s.flight) > 0
	}
}

// land takes the first batch off the flight, and does what its answer asks for. Unless that is an
// acknowledgement, the batches behind it are void.
func (s *sender) land(t *loop.Task) (err error) {
	f := s.flight[0]
	s.flight[0] = nil
	s.flight = s.flight[1:]
	s.Unanswered = time.Time{}
	defer func() { s.flightChanged(time.Now()) }()
	switch {
	case f.Request == nil:
		s.acknowledge(f.Batch)
		return nil
	case f.cancelled:
		s.core.Cancelled(f.Batch)
		s.next = f.Batch
		s.void()
		return nil
	}
	if f.Err == nil && s.link != nil {
		s.link.heard(&f.Ack, true)
	}
	r := s.core.Answered(&f.Exchange)
	err = s.conclude(t, &f.Exchange, r)
	if r.Outcome != ordered.Acknowledge && f.Batch.Count > 0 {
		s.next = f.Batch // for its age
		s.void()
	}
	return err
}

// void gives up on the batches under way, which the receiver may or may not take. Their answers
// are still read, so the stream goes on.
func (s *sender) void() {
	for _, f := range s.flight {
		s.core.Cancelled(f.Batch)
	}
	s.flight = nil
	s.flightChanged(time.Now())
	s.reread()
}

// conclude does what the core has made of an exchange.
func (s *sender) conclude(t *loop.Task, x *ordered.Exchange, r ordered.Result) (err error) {
	b := x.Batch
	if r.Err == nil && (b.Count > 0 || x.Idle) {
		s.Gate.Succeeded()
		if x.Failures > 0 {
			hurryStreams(s.Spec)
		}
	} else if r.Err != nil && r.Outcome != ordered.Missed {
		s.Node.Events.Failed(s.Label)
		s.reread()
	}
	switch r.Outcome {
	case ordered.Acknowledge:
		s.Delivered(time.Since(b.Sent))
		s.acknowledged(b, &x.Ack)
		if !x.Request.InUse { // nor after a failure, when a sink may still be reading it
			b.Release()
		}
	case ordered.BackOff:
		s.Gate.Failed(r.Err, r.RetryAfter)
	case ordered.Missed:
		if r.First {
			s.Log.Warn("idle destination fails", "error", r.Err)
		}
	case ordered.Verify:
		err = s.verify(t, x)
	case ordered.Rewind:
		err = s.rewind(t, x.Ack)
	case ordered.Reread:
		return nil
	}
	if err == nil && r.Err == nil && len(s.flight) == 0 && s.Queue.HasWithdrawn() {
		s.reread()
		s.saveNow()
		return s.Tasks.Do(t, s.Queue.ResolveWithdrawn)
	}
	return err
}

func (s *sender) acknowledged(b *queue.Batch, ack *envelope.Ack) {
	if s.link == nil {
		s.acknowledge(b)
		return
	}
	s.Queue.Forward(b, queue.Holding{Receiver: ack.Receiver, Lane: s.lane.ID()})
	s.link.forwarded(b)
	s.Node.Progressed.Notify()
}
