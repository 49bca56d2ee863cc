package ordered_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink/relay"
	"github.com/relay/relay/internal/sink/table"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/testkit/scripttest"
	"github.com/relay/relay/transport"
)

var (
	steps = []string{
		ordered.Wait:    "wait",
		ordered.Pass:    "pass",
		ordered.Park:    "park",
		ordered.Send:    "send",
		ordered.Ask:     "ask",
		ordered.AskIdle: "ask, idle",
		ordered.Resend:  "resend",
	}
	outcomes = []string{
		ordered.InStep:      "in step",
		ordered.Acknowledge: "acknowledge",
		ordered.Verify:      "verify",
		ordered.Rewind:      "rewind",
		ordered.Reread:      "read again",
		ordered.BackOff:     "back off",
		ordered.Missed:      "missed",
	}
)

// A senderRig runs test scripts on one Sender, with a fake queue and fake receivers. The hash of each mark is the
// mark's position plus 100.
type senderRig struct {
	script *scripttest.Script
	lane   *ordered.Lane
	lanes  []uint64 // the ids of all the lanes that the sender has used
	sender *ordered.Sender
	flight []*ordered.Exchange
	last   *ordered.Exchange // the latest request that got an answer
}

func newSenderRig(s *scripttest.Script) *senderRig {
	return &senderRig{script: s, lane: ordered.DecodeLane("hq", nil)}
}

// start runs the script command "start [head=POSITION] [table]". It makes a new Sender from the stored lane, as a
// restart does. The receiver is a relay, or with "table" a Postgres table.
func (r *senderRig) start(l scripttest.Line) {
	r.lane = ordered.DecodeLane("hq", ordered.EncodeLane(r.lane.ID(), r.lane.Acked()))
	r.flight = nil
	settings := ordered.Settings{Traits: relay.Link{}.Traits(), Timeout: 10 * time.Second}
	if l.Has("table") {
		settings.Traits = new(table.Sink).Traits()
	}
	r.sender = ordered.New(settings, r.lane, uint64(l.Int("head")))
	r.lanes = slices.Compact(append(r.lanes, r.lane.ID()))
}

func (r *senderRig) mark(position uint64) envelope.Mark {
	return envelope.Mark{Lane: r.lane.ID(), Position: position, Hash: position + 100}
}

// batch builds a batch from a script line's arguments: "at=RUN [count=N] [size=SIZE] [full] [parks=POSITION]". Without
// count, the batch has one message for each position in RUN.
func (r *senderRig) batch(l scripttest.Line) *queue.Batch {
	at := l.Run("at")
	b := &queue.Batch{
		Count: int(at.Len()),
		Size:  l.Int("size"),
		Full:  l.Has("full"),
		First: at.First,
		Mark:  r.mark(at.End),
	}
	b.From.Position = at.First
	b.End.Position = at.End
	if l.Has("count") {
		b.Count = l.Int("count")
	}
	if l.Has("parks") {
		b.Park.Park(uint64(l.Int("parks")), &envelope.Envelope{}, routing.Lineage{}, queue.Expired())
	}
	return b
}

// next runs the script command "next BATCH [missing] [suspects] [withdrawn] [failures=N] [heartbeat=DURATION]". It
// prints the step that Sender.Next chooses for the batch.
func (r *senderRig) next(l scripttest.Line) {
	at := ordered.Situation{
		Now: time.Now(), Batch: r.batch(l), Failures: l.Int("failures"), AskEvery: l.Duration("heartbeat"),
		Missing: l.Has("missing"), Suspects: l.Has("suspects"), Withdrawn: l.Has("withdrawn"),
	}
	step, limit := r.sender.Next(at)
	text := steps[step]
	if limit > 0 {
		text += fmt.Sprint(" for ", limit)
	}
	if dead := r.sender.DeadLetter(at, at.Batch.First); dead != nil {
		if as, dies := dead(at.Batch.First); dies {
			text += "; the first becomes a dead letter: " + as.Reason
		}
	}
	r.script.Say("%s", text)
}

// send runs the script command "send BATCH [idle]". It adds the batch to the end of the unanswered requests.
func (r *senderRig) send(l scripttest.Line) {
	x := &ordered.Exchange{Batch: r.batch(l), Idle: l.Has("idle"), Began: time.Now()}
	x.Request = r.sender.Request(x.Batch)
	if len(r.flight) > 0 {
		x.Request.After = r.flight[len(r.flight)-1].Request.To
	}
	r.flight = append(r.flight, x)
}

// answer runs the script command "answer RECEIVER [mark=POSITION] [hash=N] [since=POSITION] [lies]". A receiver with
// that mark answers the oldest unanswered batch. With "lies", it is wrong about whether it took the batch.
func (r *senderRig) answer(l scripttest.Line) {
	x := r.flight[0]
	x.Ack = envelope.Ack{Receiver: l.Word(), Since: uint64(l.Int("since"))}
	if l.Has("mark") {
		x.Ack.Previous = r.mark(uint64(l.Int("mark")))
		x.Ack.Previous.Hash = cmp.Or(uint64(l.Int("hash")), x.Ack.Previous.Hash)
	}
	x.Ack.Taken = x.Request.Follows(l.Word(), x.Ack.Previous) != l.Has("lies")
	r.answered()
}

// fail runs the script command "fail [status=N] [timeout] [unsent]". The oldest unanswered batch ends in an error.
func (r *senderRig) fail(l scripttest.Line) {
	tooLarge := l.Int("status") == http.StatusRequestEntityTooLarge
	r.flight[0].Err = &transport.SendError{
		Err:      errors.New("it failed"),
		Status:   l.Int("status"),
		TooLarge: tooLarge,
		Shrink:   tooLarge || l.Has("timeout"),
		NotSent:  l.Has("unsent"),
	}
	r.answered()
}

func (r *senderRig) answered() {
	r.last = r.flight[0]
	r.flight = r.flight[1:]
	r.last.Ended = time.Now()
	result := r.sender.Answered(r.last)
	r.script.Say("%s", outcomes[result.Outcome])
	if result.Outcome == ordered.Rewind {
		r.script.Say("from %d", r.sender.RewindTo(r.last.Ack))
	}
}

// verify runs the script command "verify [unreached]". It prints what the sender decides about a mark that is ahead of
// its cursor. With "unreached", the sender's journal ends before that mark.
func (r *senderRig) verify(l scripttest.Line) {
	measured := &queue.Batch{Mark: r.mark(r.last.Ack.Previous.Position)}
	if l.Has("unreached") {
		measured = nil
	}
	r.script.Say("%s", outcomes[r.sender.Verified(r.last, measured).Outcome])
}

// rewound runs the script command "rewound". It tells the sender that the cursor has moved back to the records that the
// receiver has lost.
func (r *senderRig) rewound(scripttest.Line) { r.sender.Rewound(r.last.Ack) }

func (r *senderRig) limits(scripttest.Line) {
	bytes, _ := r.sender.Limits(false)
	r.script.Say("%d KiB", bytes>>10)
}

func (r *senderRig) showLane(scripttest.Line) {
	r.lanes = slices.Compact(append(r.lanes, r.lane.ID()))
	text := fmt.Sprint("lane ", len(r.lanes))
	acked := r.lane.Acked()
	for _, receiver := range slices.Sorted(maps.Keys(acked)) {
		text += fmt.Sprintf(", %s has %d..%d", receiver, acked[receiver].First, acked[receiver].Last)
	}
	r.script.Say("%s", text)
}
