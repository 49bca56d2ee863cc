package ordered

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/transport"
)

// An Exchange is one request to a receiver, and its result.
type Exchange struct {
	Batch        *queue.Batch
	Request      *envelope.Batch
	Idle         bool // set if the request only asked for the mark while there was nothing to send
	Failures     int  // how many requests in a row had failed before this one
	Began, Ended time.Time
	Ack          envelope.Ack
	Err          error
}

// An Outcome is what the Sender's caller must do after an Exchange (one request and its result).
type Outcome uint8

// These are the things that a Sender can tell its caller to do after a request has ended.
const (
	InStep      Outcome = iota // a query found the receiver's mark where the sender expects it
	Acknowledge                // move the cursor past the batch
	// Verify means that the receiver's mark is ahead of the cursor. The caller must read the queue up to that mark, so
	// that the sender can check whether the receiver really has those records.
	Verify
	// Rewind means that the receiver has lost messages that it acknowledged. Move the cursor back to the first lost
	// message. If the receiver is a relay, resend the messages instead.
	Rewind
	// Reread means that the receiver did not take the batch. Read a new batch at the cursor, and send it at once.
	Reread
	BackOff // the send failed: wait before the next send
	// Missed means that a query for the mark failed while there was nothing to send. This failure must not delay the
	// next message.
	Missed
)

// A Result says what a sender's caller must do after a request has ended, with the details.
type Result struct {
	Outcome    Outcome
	Err        error
	RetryAfter time.Duration
	First      bool // set if this is the first query for the mark that failed since the receiver last answered
}

// Answered records the result of one request to a receiver, and returns what the caller must do next.
func (s *Sender) Answered(x *Exchange) Result {
	took := x.Ended.Sub(x.Began)
	alone := min(took, x.Ended.Sub(s.spokeAt)) // the batch's own time, without its wait behind the previous batch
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
		return Result{Outcome: Reread} // this refusal does not show which messages the receiver has
	}

	s.sawMark = true
	s.doubt = 0
	s.missed = nil
	s.asksFirst = false
	switch {
	case !follows:
		s.doubt = x.Ack.Previous.Position
		// Do not turn the rejected record into a dead letter yet. The cursor must first move to match the receiver's
		// mark, and that step may fail.
		s.rejected = nil
		if x.Ack.Previous.Position > x.Request.From {
			return Result{Outcome: Verify}
		}
		return Result{Outcome: Rewind}
	case x.Batch.Count == 0:
		return Result{Outcome: InStep}
	}

	s.refusals = 0
	s.size.succeeded(x.Batch, alone, took, x.Ended)
	s.lane.acknowledged(x.Ack.Receiver, x.Request.From, x.Request.To.Position)
	return Result{Outcome: Acknowledge}
}

// meetSink handles the first answer from a sink (a Postgres table or a Redis stream) that the lane does not know, as
// after an edit of the sink's URL.
//
// A sink that has a mark of this lane is a copy of the previous sink, so it inherits the previous sink's
// acknowledgements. If the previous sink acknowledged up to position 30 and the mark is 20, then 20 to 30 is sent
// again. A sink with no mark is new, and starts at the cursor.
//
// There is one exception. The previous sink may have an id of the old kind, made from its address. Such an id does not
// show which sink it meant. Relay then treats the answering sink as a copy, because a repeat is better than a loss.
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

// Cancelled records that the send of a batch was abandoned, so the receiver may or may not have the batch.
func (s *Sender) Cancelled(b *queue.Batch) {
	if s.settings.KeepsMark {
		s.doubt = max(s.doubt, b.End.Position)
	}
}

// failed handles a request to the receiver that ended in an error.
func (s *Sender) failed(x *Exchange) Result {
	b := x.Batch
	if x.Idle && x.Failures == 0 { // a missed heartbeat must not delay the next message
		first := s.missed == nil
		s.missed = x.Err
		return Result{Outcome: Missed, Err: x.Err, First: first}
	}
	if r, ok := errors.AsType[*sink.Rejection](x.Err); ok && r.Index < len(b.Records) {
		letter := queue.DeadLetter(r.Reason, parked.WithReply(r.Error(), r.Reply))
		s.rejected = &rejection{b.Records[r.Index].Mark.Position - 1, letter}
		// Count a refusal only of the batch's first message. Otherwise the sink would take the earlier ones.
		if r.Index == 0 && r.Reason == api.Refused {
			s.refusals++
			s.refusal = r
		}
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
		// A network path may refuse everything for a moment. So a message counts as too large only after these steps:
		// it is refused, an empty batch passes, it is refused again, and another empty batch passes. The second empty
		// batch also fetches the receiver's mark, which shows whether the receiver has the message after all.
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

// Verified decides what a receiver's mark means when the mark is ahead of the cursor. measured describes the queue from
// the cursor up to that mark, or is nil if the journal does not reach the mark.
//
// If the outcome is Acknowledge, the receiver already has the measured records. Any other outcome has one of two
// causes. Either the sender's data directory was restored or copied, and never had the records of that mark. Or some of
// the records went to another receiver. In both cases the sender has taken a new lane, which must be synced to disk
// before it is used.
func (s *Sender) Verified(x *Exchange, measured *queue.Batch) Result {
	s.doubt = 0
	theirs := x.Ack.Previous
	if measured != nil && measured.Mark.Hash != 0 && x.Ack.Since <= x.Request.From {
		// A request may reach the receiver late, after this node has taken some of its records out of the queue. The
		// hash of a mark covers which records were taken out, but the late request's hash does not. So also accept the
		// hash that leaves them out.
		unskipped := measured.Mark.Hash - measured.End.SkipHash + measured.From.SkipHash
		if theirs.Hash == measured.Mark.Hash || theirs.Hash == unskipped {
			s.lane.acknowledged(x.Ack.Receiver, x.Request.From, theirs.Position)
			return Result{Outcome: Acknowledge}
		}
	}
	s.NewLane()
	return Result{Outcome: Reread}
}

// RewindTo returns the position of the first record that a receiver acknowledged and has lost.
func (s *Sender) RewindTo(ack envelope.Ack) uint64 {
	return cmp.Or(ack.Previous.Position, s.lane.Acked()[ack.Receiver].First)
}

// Rewound records that the cursor has moved back to the first record that the receiver has lost. This changes the lane,
// which must be synced to disk before it is used.
func (s *Sender) Rewound(ack envelope.Ack) {
	s.doubt = 0
	s.lane.rewind(ack.Receiver, ack.Previous.Position)
}
