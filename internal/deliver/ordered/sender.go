// Package ordered decides how a destination's batches are sent in order, exactly once: what to send,
// when to ask for the receiver's mark or its receipts, and when to skip, rewind, resend or take a new
// lane. It does no I/O and reads no clock.
//
// Invariants:
//   - The cursor passes a batch only on the receiver's word. A batch that is sent before the one before
//     it is answered names that one's mark, and a refusal voids all that follow.
//   - A receiver's mark is believed only if this journal gives the same hash at its position, and the
//     receiver has itself taken all from the cursor up to there.
//   - A record that the receiver may have is in doubt. It is parked only after a mark query, or else
//     as withdrawn, which leaves the hash as it was. No message follows a withdrawal before a query.
//   - A resend takes a new lane. After a receiver is replaced, it goes before any newer message.
package ordered

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/parked"
)

// Settings are what a sender needs to know of its destination.
type Settings struct {
	sink.Traits
	Timeout   time.Duration
	Bandwidth int // bytes a second; zero: no limit
}

// A Sender is the state of one destination's sending. It is for one goroutine.
type Sender struct {
	settings Settings
	lane     *Lane
	size     batchSize
	newSink  bool // the sink has answered, and is no copy of one that the lane knows

	doubt       uint64 // the receiver may have the records before it, without our knowing
	failedTo    uint64 // the end of the last batch that failed
	failedAlone int    // the size of that batch, if it was one message that a smaller one might have passed
	failure     error
	rejected    *rejection
	refusedTo   uint64 // the end of the last batch of one message that was refused for its size
	asksFirst   bool   // and no answer has come since
	missed      error  // of the last idle query, if nothing has passed since
	spokeAt     time.Time
}

// A rejection is a record that must become a dead letter.
type rejection struct {
	position uint64
	as       parked.Message
}

// New returns a sender on a lane, which it changes. An earlier sender may have sent anything before head.
func New(s Settings, lane *Lane, head uint64) *Sender {
	sender := &Sender{settings: s, lane: lane, size: newBatchSize(s)}
	if s.KeepsMark {
		sender.doubt = head
	}
	return sender
}

// A Situation is what the driver knows when it asks for the next step.
type Situation struct {
	Now       time.Time
	Batch     *queue.Batch  // at the cursor
	Failures  int           // in a row
	StopWhen  bool          // it holds
	Down      bool          // the receiver fails its check
	Withdrawn bool          // see queue.Queue.HasWithdrawn
	AskEvery  time.Duration // how often to ask for the mark while idle; zero: never
	Missing   bool          // see queue.Queue.Missing
	Suspects  bool          // see Receivers.Suspects
}

// A Step is what to do with the batch at the cursor.
type Step uint8

// The steps.
const (
	Wait    Step = iota // for new messages, or until the next idle query
	Pass                // move the cursor past it: it has nothing to send
	Park                // commit its Park
	Send                // send it
	Ask                 // ask for the receiver's mark first
	AskIdle             // ask for the mark, though nothing waits
	Resend              // take a new lane, and queue the missing records again
)

// Next returns the next step and, for Wait, its limit, of which zero is none.
func (s *Sender) Next(at Situation) (Step, time.Duration) {
	b := at.Batch
	first, parks := b.Park.First()
	switch {
	case at.Suspects:
		return Wait, 0
	case at.Missing && (s.doubt > b.From.Position || at.Withdrawn): // the new lane's mark would not tell
		return Ask, 0
	case at.Missing:
		return Resend, 0
	case parks && first < s.doubt && !s.Stopping(at, b.From.Position):
		return Ask, 0
	case parks:
		b.Park.InDoubt = first < s.doubt
		return Park, 0
	case b.Count > 0 && (at.Withdrawn || s.asksFirst):
		return Ask, 0
	case b.Count > 0:
		return Send, 0
	case b.End.Position > b.From.Position:
		return Pass, 0
	case at.Failures > 0: // only an answer ends the backoff
		return AskIdle, 0
	case at.AskEvery == 0:
		return Wait, 0
	}
	if silence := at.AskEvery - at.Now.Sub(s.spokeAt); silence > 0 {
		return Wait, silence
	}
	return AskIdle, 0
}

// Follows reports whether a batch may be sent behind those that are under way.
func (s *Sender) Follows(at Situation) bool {
	return at.Batch.Count > 0 && at.Batch.Park.Empty() && !at.Withdrawn && !at.Missing && !at.Suspects
}

// HasRoom reports whether a stream's window takes another batch, given those that are under way.
// At least half of a batch like those must fit.
func (s *Sender) HasRoom(batches, bytes int) bool {
	return batches < maxUnderWay && bytes+bytes/max(2*batches, 1) < s.size.window
}

// Limits returns the bounds on the next batch, given whether a stream carries it.
func (s *Sender) Limits(streams bool) (bytes, count int) {
	if streams {
		return min(s.size.bytes, streamBatchBytes, s.size.widest()/2), s.size.count
	}
	return s.size.bytes, s.size.count
}

// Reject has a batch's first message become a dead letter for its size.
func (s *Sender) Reject(b *queue.Batch, cause string) {
	s.rejected = &rejection{b.First, queue.DeadLetter(api.TooLarge, cause)}
}

// NewLane takes a lane that no receiver has heard of. It must be synced before it is used.
func (s *Sender) NewLane() {
	s.lane.renew()
	s.doubt = 0
	s.failedTo = 0
}

// Stopping reports whether stop_when applies to the record at a position: its send has failed, or
// would, since the receiver is down.
func (s *Sender) Stopping(at Situation, position uint64) bool {
	return at.StopWhen && (position < s.failedTo || at.Down)
}

// DeadLetter returns a queue.Read's DeadLetter for a read from a position.
func (s *Sender) DeadLetter(at Situation, from uint64) func(uint64) (parked.Message, bool) {
	switch r := s.rejected; {
	case s.Stopping(at, from):
		as := queue.Stopped("")
		failedTo := s.failedTo
		if s.failure != nil {
			as = queue.Stopped(s.failure.Error())
		}
		return func(position uint64) (parked.Message, bool) { return as, at.Down || position < failedTo }
	case r != nil:
		return func(position uint64) (parked.Message, bool) { return r.as, position == r.position }
	}
	return nil
}

// Parked says that a batch's Park is committed. It reports whether the backoff should end, since
// stop_when has taken all that failed and later messages get their one send.
func (s *Sender) Parked(at Situation) (retry bool) {
	b := at.Batch
	stopping := s.Stopping(at, b.From.Position)
	s.rejected = nil
	if stopping && b.Count > 0 {
		s.failedTo = min(s.failedTo, b.From.Position)
	}
	return stopping && !at.Down
}

// Request returns what to send for a batch. One with no message asks for the receiver's mark.
func (s *Sender) Request(b *queue.Batch) *envelope.Batch {
	acked := s.lane.Acked()
	r := &envelope.Batch{
		From:      b.From.Position,
		To:        b.Mark,
		Acked:     make(map[string]uint64, len(acked)),
		Blocks:    b.Blocks,
		Records:   b.Records,
		Positions: b.Positions,
	}
	if b.Count == 0 {
		r.To = envelope.Mark{Lane: s.lane.ID(), Position: b.From.Position}
	}
	for receiver, span := range acked {
		r.Acked[receiver] = span.Last
	}
	r.Known = s.settings.MayLose && len(acked) > 0 && !s.newSink // see meetSink
	return r
}

// Trouble is what status and commands need to know of a sender.
type Trouble struct {
	Doubt    uint64 // the receiver may have the records before it
	FailedTo uint64 // the records before it were in a batch that failed
	TooLarge int    // the size of a message that keeps failing alone, and may be more than the path carries
	Missed   error  // of the last idle query
}

// Trouble returns what has gone wrong lately.
func (s *Sender) Trouble() Trouble {
	t := Trouble{Doubt: s.doubt, FailedTo: s.failedTo, Missed: s.missed}
	if s.failedAlone > firstBatchBytes {
		t.TooLarge = s.failedAlone
	}
	return t
}
