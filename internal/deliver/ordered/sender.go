// Package ordered decides how a destination's batches are sent in order, exactly once: what to send,
// when to ask for the receiver's mark or its receipts, and when to skip, rewind, resend or take a new
// lane. It does no I/O and reads no clock.
//
// Invariants:
//   - The cursor passes a batch only when the receiver has acknowledged it. A batch may be sent before the previous
//     batch is answered. It then names the previous batch's mark, so that one refusal makes the receiver refuse all the
//     later batches.
//   - A receiver's mark is believed only if this journal has the same hash at the mark's position, and that receiver
//     has itself taken every record from the cursor up to the mark.
//   - A record is "in doubt" if the receiver may have it without the sender knowing. Such a record is parked only after
//     a query for the mark, or else in a way that leaves the hash unchanged. After the second way, no message is
//     sent before a query for the mark.
//   - A resend takes a new lane. After a receiver is replaced, the resend goes before any newer message.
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
	Bandwidth int // in bytes a second; zero means no limit
	// AsksAtStart makes a new sender ask for the mark even with nothing to send, so that a receiver that has lost
	// data is found at once.
	AsksAtStart bool
}

// A Sender is the state of one destination's sending. Only one goroutine may use it.
type Sender struct {
	settings Settings
	lane     *Lane
	size     batchSize
	// newSink is set if the sink has answered and has turned out to be new: it is not a copy of a sink that the lane
	// knows.
	newSink bool

	doubt   uint64    // records before this position may have reached the receiver, with no answer yet
	spokeAt time.Time // when the last request to the receiver ended
	sawMark bool      // set once an answer has shown the receiver's mark
	// missed is the error of the last query for the mark that was made with nothing to send. It is cleared when the
	// receiver answers.
	missed error

	failure  error  // the error of the last batch that failed
	failedTo uint64 // the end position of the last batch that failed
	// failedAlone is the size in bytes of the last batch that failed, if that batch was a single message and its size
	// may be the cause. Otherwise it is zero.
	failedAlone int

	rejected  *rejection // the record that must become a dead letter next, or nil
	refusedTo uint64     // the position after the last single message that was refused as too large
	// asksFirst is set from the refusal of a single message as too large until the receiver's next answer. While it is
	// set, the sender asks for the mark before it sends.
	asksFirst bool

	refusals int   // how many messages in a row the sink has refused
	refusal  error // the sink's error for the last of those messages
}

// A rejection is a record that must become a dead letter.
type rejection struct {
	position uint64
	as       parked.Message // the dead letter's reason and details
}

// New returns a sender that uses and changes a lane. head is the end of the journal: an earlier sender may have sent
// any record before it.
func New(s Settings, lane *Lane, head uint64) *Sender {
	sender := &Sender{settings: s, lane: lane, size: newBatchSize(s)}
	if s.KeepsMark {
		sender.doubt = head
	}
	return sender
}

// SetBandwidth changes Settings.Bandwidth, as when a link moves to an unmetered address. After a change, batches start
// small again.
func (s *Sender) SetBandwidth(bytesPerSecond int) {
	if s.settings.Bandwidth != bytesPerSecond {
		s.settings.Bandwidth = bytesPerSecond
		s.size = newBatchSize(s.settings)
	}
}

// A Situation is the facts that the caller passes to Sender.Next, which chooses the next step from them.
type Situation struct {
	Now      time.Time
	Batch    *queue.Batch // the batch at the cursor
	Failures int          // how many requests in a row have failed
	StopWhen bool         // set if the destination's stop_when condition is true
	Down     bool         // set if the receiver fails its health check
	// Withdrawn is set if a record was parked although the receiver may already have it.
	Withdrawn bool
	AskEvery  time.Duration // how often to ask for the mark while idle; zero means never
	Missing   bool          // set if a receiver has lost records, which must be sent again
	Suspects  bool          // set if a receiver may have been replaced by a new data directory
}

// A Step is what to do with the batch at the cursor.
type Step uint8

// These are the things that a Sender can tell its caller to do with the next batch.
const (
	Wait    Step = iota // wait for new messages, or until it is time to ask for the receiver's mark again
	Pass                // move the cursor past the batch, which has nothing to send
	Park                // park those of the batch's records that must not be sent now
	Send                // send the batch
	Ask                 // ask for the receiver's mark before doing anything with the batch
	AskIdle             // ask for the receiver's mark, although there is nothing to send
	Resend              // take a new lane, and queue again the records that a receiver has lost
)

// Next returns what to do with the batch at the cursor. If that is to wait, it also returns the longest time to wait,
// where zero means no limit.
func (s *Sender) Next(at Situation) (Step, time.Duration) {
	b := at.Batch
	first, parks := b.Park.First()
	switch {
	case at.Suspects:
		return Wait, 0
	case at.Missing && (s.doubt > b.From.Position || at.Withdrawn):
		// First ask for the mark, to learn which records the receiver has. The resend takes a new lane, and the new
		// lane's mark cannot show what the old lane delivered.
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
	case at.Failures > 0: // ask even with nothing to send, because only an answer from the receiver ends the backoff
		return AskIdle, 0
	case s.settings.AsksAtStart && s.spokeAt.IsZero():
		return AskIdle, 0
	case at.AskEvery == 0:
		return Wait, 0
	}
	if silence := at.AskEvery - at.Now.Sub(s.spokeAt); silence > 0 {
		return Wait, silence
	}
	return AskIdle, 0
}

// Follows reports whether a batch may be sent now, while earlier batches still wait for their answers.
func (s *Sender) Follows(at Situation) bool {
	return at.Batch.Count > 0 && at.Batch.Park.Empty() && !at.Withdrawn && !at.Missing && !at.Suspects
}

// HasRoom reports whether another batch may be sent on a stream, given the number and the bytes of the unanswered
// batches. The limit on those bytes is called the window. There is room if half of an average batch still fits: with 4
// batches and 800 KiB unanswered, the window must be over 900 KiB.
func (s *Sender) HasRoom(batches, bytes int) bool {
	return batches < maxUnderWay && bytes+bytes/max(2*batches, 1) < s.size.window
}

// Limits returns the most bytes and messages for the next batch. streams says whether a stream carries the batch.
func (s *Sender) Limits(streams bool) (bytes, count int) {
	if streams {
		return s.size.onStream(), s.size.count
	}
	return s.size.bytes, s.size.count
}

// Reject records that a batch's first message is too large, and must become a dead letter.
func (s *Sender) Reject(b *queue.Batch, cause string) {
	s.rejected = &rejection{b.First, queue.DeadLetter(api.TooLarge, cause)}
}

// SawMark reports whether the receiver has shown its mark since the sender was made. Only then is it known whether the
// receiver has lost records of the current lane.
func (s *Sender) SawMark() bool { return s.sawMark }

// NewLane starts a new lane, whose id no receiver knows. The lane must be synced to disk before it is used.
func (s *Sender) NewLane() {
	s.lane.renew()
	s.doubt = 0
	s.failedTo = 0
}

// Stopping reports whether the stop_when condition makes the record at a position a dead letter. That happens if the
// condition is true, and either the record's send has failed or the receiver is down.
func (s *Sender) Stopping(at Situation, position uint64) bool {
	return at.StopWhen && (position < s.failedTo || at.Down)
}

// DeadLetter returns a function that says which records must become dead letters, for a read of the queue that starts
// at from. It returns nil if none must.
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

// Parked records that the batch's records which needed parking are now parked. It reports whether the backoff should
// end. The backoff ends if the stop_when condition made the failed messages dead letters and the receiver is not down,
// because each later message must still get one attempt.
func (s *Sender) Parked(at Situation) (retry bool) {
	b := at.Batch
	stopping := s.Stopping(at, b.From.Position)
	s.rejected = nil
	if stopping && b.Count > 0 {
		s.failedTo = min(s.failedTo, b.From.Position)
	}
	return stopping && !at.Down
}

// Request returns the request to send for a batch. A batch with no messages gives a query for the receiver's mark.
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
	// Make an unknown sink (a Postgres table or a Redis stream) refuse the batch. The sender can then first decide
	// whether that sink is a copy of the previous sink.
	r.Known = s.settings.MayLose && len(acked) > 0 && !s.newSink
	return r
}

// Trouble describes a sender's recent failures, for the status output and for operators' commands.
type Trouble struct {
	Doubt    uint64 // the receiver may have the records before this position without the sender knowing
	FailedTo uint64 // the records before this position were in a batch that failed
	TooLarge int    // the size of a single message that keeps failing, perhaps because of its size
	// Missed is the error of the last query for the mark that was made with nothing to send. It is nil if the receiver
	// has answered since.
	Missed error
	// Refusals is how many messages in a row the sink has refused, or zero if they are too few to report. Refusal is
	// the sink's error for the last of them.
	Refusals int
	Refusal  error
}

// Trouble returns what has gone wrong lately.
func (s *Sender) Trouble() Trouble {
	t := Trouble{Doubt: s.doubt, FailedTo: s.failedTo, Missed: s.missed}
	if s.failedAlone > firstBatchBytes {
		t.TooLarge = s.failedAlone
	}
	if s.refusals >= sink.RefusalsToReport {
		t.Refusals = s.refusals
		t.Refusal = s.refusal
	}
	return t
}
