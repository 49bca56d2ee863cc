package ordered

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// An Exchange is one request, and what came of it.
type Exchange struct {
	Batch        *queue.Batch
	Request      *envelope.Batch
	Idle         bool // it was an AskIdle
	Failures     int  // in a row, before it
	Began, Ended time.Time
	Ack          envelope.Ack
	Err          error
}

// An Outcome is what the driver must do after an exchange.
type Outcome uint8

// The outcomes.
const (
	InStep      Outcome = iota // a query found the receiver in step
	Acknowledge                // move the cursor past the batch
	Verify                     // the receiver is ahead: measure the queue up to its mark, and call Verified
	Rewind                     // it has lost what it acknowledged: go back to RewindTo, or resend to a relay
	Reread                     // it was not taken, and a batch that is read anew may go at once
	BackOff                    // it failed: see Result
	Missed                     // an idle query failed, which holds nothing back
)

// A Result is an outcome and its details.
type Result struct {
	Outcome    Outcome
	Err        error
	RetryAfter time.Duration
	First      bool // the idle query before this Missed one passed
}

// Answered takes in an exchange.
func (s *Sender) Answered(x *Exchange) Result {
	took := x.Ended.Sub(x.Began)
	alone := min(took, x.Ended.Sub(s.spokeAt)) // without the wait behind the batch before it
	s.spokeAt = x.Ended
	follows := x.Request.Follows(x.Ack.Receiver, x.Ack.Previous)
	if x.Err == nil && x.Batch.Count > 0 && x.Ack.Taken != follows {
		x.Err = errors.New("the receiver's answer contradicts its own mark")
	}
	if x.Err != nil {
		return s.failed(x)
	}
	admitted := x.Request.Admits(x.Ack.Receiver)
	if !admitted && s.settings.MayLose {
		return s.meetSink(x)
	}
	if !follows && (x.Request.After != envelope.Mark{} || !admitted) {
		return Result{Outcome: Reread} // which says nothing of what it has
	}
	s.doubt = 0
	s.missed = nil
	s.asksFirst = false
	switch {
	case !follows:
		s.doubt = x.Ack.Previous.Position
		s.rejected = nil // until the cursor has caught up, which may fail
		if x.Ack.Previous.Position > x.Request.From {
			return Result{Outcome: Verify}
		}
		return Result{Outcome: Rewind}
	case x.Batch.Count == 0:
		return Result{Outcome: InStep}
	}
	s.size.succeeded(x.Batch, alone, took, x.Ended)
	s.lane.acknowledged(x.Ack.Receiver, x.Request.From, x.Request.To.Position)
	return Result{Outcome: Acknowledge}
}

// meetSink takes in the first answer of a table or a stream that the lane does not know, as after an edit of its URL.
//
// A sink that has a mark of this lane is a copy of the last one, so it takes over what the last one acknowledged. If
// 30 was acknowledged and the mark is 20, then 20 to 30 is sent again. A sink with no mark is a new one, and starts at
// the cursor. But an id that was made from an address does not show which sink it meant, and in doubt relay repeats.
func (s *Sender) meetSink(x *Exchange) Result {
	mark := x.Ack.Previous.Position
	last, acked := s.lane.latest()
	copied := mark > 0 && mark <= acked.Last
	byAddress := s.settings.AddressPrefix != "" && strings.HasPrefix(last, s.settings.AddressPrefix)
	if !copied && !byAddress {
		s.newSink = true
		return Result{Outcome: Reread}
	}
	s.lane.rename(last, x.Ack.Receiver)
	if mark < min(acked.Last, x.Request.From) {
		s.rejected = nil
		return Result{Outcome: Rewind}
	}
	return Result{Outcome: Reread}
}

// Cancelled says that a batch's send was given up, so that the receiver may or may not have it.
func (s *Sender) Cancelled(b *queue.Batch) {
	if s.settings.KeepsMark {
		s.doubt = max(s.doubt, b.End.Position)
	}
}

func (s *Sender) failed(x *Exchange) Result {
	b := x.Batch
	if x.Idle && x.Failures == 0 { // a missed heartbeat must not hold back the next message
		first := s.missed == nil
		s.missed = x.Err
		return Result{Outcome: Missed, Err: x.Err, First: first}
	}
	if r, ok := errors.AsType[*sink.Rejection](x.Err); ok && r.Index < len(b.Records) {
		s.rejected = &rejection{b.Records[r.Index].Mark.Position - 1, queue.DeadLetter(r.Reason, r.Error())}
		return Result{Outcome: Reread, Err: x.Err}
	}
	how, ok := errors.AsType[*transport.SendError](x.Err)
	if !ok {
		how = &transport.SendError{}
	}
	s.rejected = nil
	s.failure = x.Err
	if !how.NotSent {
		s.Cancelled(b)
	}
	s.size.failed(b, how, x.Ended)
	if how.TooLarge && b.Count > 0 {
		// A path may refuse everything for a moment. So a message is blamed only if it is refused twice,
		// and an empty batch passes after each time. It is in doubt, which brings on the second.
		if b.Count == 1 && s.refusedTo == b.First+1 {
			s.Reject(b, x.Err.Error())
		} else if b.Count == 1 {
			s.refusedTo = b.First + 1
			s.asksFirst = true
		}
		return Result{Outcome: Reread, Err: x.Err}
	}
	s.failedTo = max(s.failedTo, b.End.Position)
	s.failedAlone = 0
	if b.Count == 1 && how.Shrink {
		s.failedAlone = b.Size
	}
	return Result{Outcome: BackOff, Err: x.Err, RetryAfter: how.RetryAfter}
}

// Verified takes the measure of the queue from the cursor up to the receiver's mark, or nil if the
// journal does not reach it. If the outcome is Acknowledge, the receiver has that batch. Otherwise
// this directory is a restored or cloned one, and the mark is of records that it never had, or some of
// them went to another receiver. The sender has then taken a new lane, which must be synced before it is used.
func (s *Sender) Verified(x *Exchange, measured *queue.Batch) Result {
	s.doubt = 0
	theirs := x.Ack.Previous
	if measured != nil && measured.Mark.Hash != 0 && x.Ack.Since <= x.Request.From {
		// A request that came late may have been sent before any of these records was skipped.
		unskipped := measured.Mark.Hash - measured.End.SkipHash + measured.From.SkipHash
		if theirs.Hash == measured.Mark.Hash || theirs.Hash == unskipped {
			s.lane.acknowledged(x.Ack.Receiver, x.Request.From, theirs.Position)
			return Result{Outcome: Acknowledge}
		}
	}
	s.NewLane()
	return Result{Outcome: Reread}
}

// RewindTo returns the position from which a receiver has lost what it acknowledged.
func (s *Sender) RewindTo(ack envelope.Ack) uint64 {
	return cmp.Or(ack.Previous.Position, s.lane.Acked()[ack.Receiver].First)
}

// Rewound says that the cursor has gone back. The lane must be synced before it is used.
func (s *Sender) Rewound(ack envelope.Ack) {
	s.doubt = 0
	s.lane.rewind(ack.Receiver, ack.Previous.Position)
}
