// Package reply turns the answer that ends a webhook's message into a new message.
//
// Invariants:
//   - Room for the reply is reserved before the call. With none, no call is made.
//   - The commit that stores a reply has a note of its call's outcome. After a crash, that outcome
//     stands in for a second call, so a message that ends once has one reply.
//   - A note is deleted only with, or after, the queue's own record of the outcome.
package reply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// ErrNoRoom is the error for a call that was not made, because its reply could not be stored.
var ErrNoRoom = errors.New("there is no room for replies")

// commitRetry is the wait after a failed write. The reply is kept in memory meanwhile.
const commitRetry = time.Second

// Settings say what becomes of a webhook's answers.
type Settings struct {
	Topic string // empty: they are not kept
	Bytes int    // the most of a body that the webhook reads
}

// A Place is where a message waits.
type Place struct {
	Home     routing.Location // as in routing.Lineage
	Ref      uint64           // in the parked store; zero if it is in the queue
	Position uint64           // in the queue
}

// A Call is one attempt at a message.
type Call struct {
	Message *envelope.Envelope
	Lineage routing.Lineage
	Place
	Attempt int
	Last    func() bool // its failure makes a dead letter; asked once, when it has failed
	Slots   int         // how many calls may be under way
}

// An outcome is a call that ended its message. Its note has:
//
//	home, ref, position, status, delivered (0 or 1)   uvarints
//	error                                             its length and text
type outcome struct {
	Place
	key   string
	reply sink.Reply
}

// A Recorder makes one destination's calls and stores their replies. It is safe for concurrent use.
type Recorder struct {
	dir                 *storage.Dir
	intake              *intake.Intake
	queue               *queue.Queue
	origin, destination string

	mu        sync.Mutex
	noted     map[string]Place             // by the note's key
	recovered map[routing.Location]outcome // by home: those that the queue lost in a crash
}

// NewRecorder returns a destination's recorder. Call Recover before anything else.
func NewRecorder(dir *storage.Dir, in *intake.Intake, q *queue.Queue, origin, destination string) *Recorder {
	return &Recorder{
		dir:         dir,
		intake:      in,
		queue:       q,
		origin:      origin,
		destination: destination,
		noted:       map[string]Place{},
		recovered:   map[routing.Location]outcome{},
	}
}

func (r *Recorder) prefix() string { return notekey.Reply + r.destination + "/" }

// Recover reads the notes that an earlier run left.
func (r *Recorder) Recover(ctx context.Context) error {
	var found []outcome
	r.mu.Lock()
	for id, note := range r.dir.Messages.Notes(r.prefix()) {
		o := decodeOutcome(r.prefix()+id, note)
		found = append(found, o)
		r.noted[o.key] = o.Place
	}
	r.mu.Unlock()
	if err := r.Forget(ctx); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, o := range found {
		if _, pending := r.noted[o.key]; pending && o.Home != routing.Nowhere {
			r.recovered[o.Home] = o
		}
	}
	return nil
}

// Noted reports whether there is anything for Forget to look at.
func (r *Recorder) Noted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.noted) > 0
}

// Forget deletes the notes of the messages that no longer wait where they did.
func (r *Recorder) Forget(ctx context.Context) error {
	r.mu.Lock()
	noted := maps.Clone(r.noted)
	r.mu.Unlock()

	deleted := journal.Notes{}
	skipped := r.queue.Skipped().Reader()
	var keys []string
	var refs []uint64
	for key, at := range noted {
		if at.Ref != 0 {
			keys = append(keys, key)
			refs = append(refs, at.Ref)
		} else if r.queue.Finished(at.Position) || skipped.Has(at.Position) {
			deleted[key] = nil
		}
	}
	pending, err := r.dir.Parked.Pending(ctx, refs)
	if err != nil {
		return err
	}
	for i, key := range keys {
		if !pending[i] {
			deleted[key] = nil
		}
	}
	if len(deleted) == 0 {
		return nil
	}
	r.mu.Lock()
	for key := range deleted {
		delete(r.noted, key)
	}
	r.mu.Unlock()
	r.queue.Save(deleted)
	_ = r.dir.Messages.Append(journal.Commit{Lazy: true}) // or else the next commit takes them
	return nil
}

// Call makes a call and, if that ends the message, returns once its reply is synced. After an error,
// which is ErrNoRoom or the context's, the attempt does not count.
func (r *Recorder) Call(ctx context.Context, s Settings, caller sink.Caller, c Call) (sink.Reply, error) {
	if answer, ok := r.takeRecovered(c.Place); ok {
		return answer, nil
	}
	room, err := r.intake.Reserve(s.Topic, r.destination, s.Bytes, c.Slots)
	if err != nil {
		return sink.Reply{}, fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	defer room.Free()

	answer := caller.Call(ctx, c.Message, c.Attempt)
	content := cmp.Or(answer.Content, &sink.Content{})
	answer.Content = nil
	switch { // the dispatcher may keep an answer for long
	case answer.Outcome != sink.Delivered && ctx.Err() != nil:
		return answer, ctx.Err()
	case answer.Outcome == sink.Refused && answer.Status == 0: // no call was made
		return answer, nil
	case answer.Outcome != sink.Delivered && answer.Outcome != sink.Refused && !c.Last():
		return answer, nil
	}
	e := message(c.Message, &answer, content, room.Fit(len(content.Data)))
	e.Topic = s.Topic
	e.Origin = r.origin
	o := outcome{c.Place, r.prefix() + e.ID, answer}
	request := routing.Request{Message: c.Message, Lineage: c.Lineage}
	for room.Commit(e, request, o.key, o.encode()) != nil { // storage reports it
		select {
		case <-time.After(commitRetry):
		case <-ctx.Done():
			return answer, ctx.Err()
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.noted[o.key] = c.Place
	return answer, nil
}

func (r *Recorder) takeRecovered(at Place) (sink.Reply, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	o, ok := r.recovered[at.Home]
	delete(r.recovered, at.Home)
	return o.reply, ok
}

func (o *outcome) encode() []byte {
	b := wire.Uints(nil, uint64(o.Home), o.Ref, o.Position, uint64(o.reply.Status))
	if o.reply.Outcome == sink.Delivered {
		return wire.Uints(b, 1)
	}
	return wire.Bytes(wire.Uints(b, 0), o.reply.Err.Error())
}

func decodeOutcome(key string, note []byte) outcome {
	r := wire.Reader{Rest: note}
	at := Place{routing.Location(r.Uint()), r.Uint(), r.Uint()}
	o := outcome{at, key, sink.Reply{Outcome: sink.Delivered, Status: int(r.Uint())}}
	if r.Uint() == 0 {
		o.reply.Outcome = sink.Refused
		o.reply.Err = errors.New(r.Text())
	}
	return o
}
