// Package reply turns a webhook's final answer to a message into a new message, the reply.
//
// Invariants:
//   - Room for the reply is reserved before the call. If there is no room, no call is made.
//   - The commit that stores a reply also stores a note of the call's outcome. After a crash, the noted outcome is
//     used instead of a second call. So a message that ends once has one reply.
//   - The note is never deleted before the queue has saved the outcome too.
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
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// ErrNoRoom is the error for a webhook call that was not made, because there was no room to store the webhook's reply.
var ErrNoRoom = errors.New("there is no room for replies")

// commitRetry is the wait before a failed write of a reply is tried again. The reply stays in memory meanwhile.
const commitRetry = time.Second

// Settings say what becomes of a webhook's answers.
type Settings struct {
	Topic string // the topic of the replies; empty means that answers are not kept
	Bytes int    // the most bytes of an answer's body that are read
}

// A Place says where a message waits for delivery: in the queue, or in the store of parked messages.
type Place struct {
	Home     routing.Location // the position at which the message was first stored
	Ref      uint64           // the message's id in the store of parked messages; zero if it is in the queue
	Position uint64           // the message's position, if the message is in the queue
}

// A Call is one attempt to deliver a message to a webhook.
type Call struct {
	Message *envelope.Envelope
	Lineage routing.Lineage
	Place
	Attempt int
	// Last reports whether a failure of this attempt makes the message a dead letter. It is called once, after a failed
	// call.
	Last  func() bool
	Slots int // how many calls the destination may have under way at once
}

// A Recorder makes one destination's webhook calls, and stores the webhook's answers as new messages, the replies. It
// is safe for concurrent use.
type Recorder struct {
	dir                 *storage.Dir
	intake              *intake.Intake
	queue               *queue.Queue
	origin, destination string

	mu sync.Mutex
	// noted has an entry for each call outcome that is saved in the journal. It maps the outcome's key in the journal's
	// notes to the place where the call's message waited.
	noted map[string]Place
	// recovered holds the call outcomes that were saved in the journal before a crash, but that the queue had not yet
	// recorded. The map's key is the position at which the message was first stored.
	recovered map[routing.Location]outcome
}

// NewRecorder returns a destination's recorder. Call Recover before any other method.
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

// Recover loads the outcomes of webhook calls that were saved before the last restart, so that those calls are not made
// again.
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

// Noted reports whether the journal holds the saved outcome of any webhook call. If not, Forget has nothing to delete.
func (r *Recorder) Noted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.noted) > 0
}

// Forget deletes the saved call outcomes that are no longer needed. An outcome is needed only while its message still
// waits in the same place, in the queue or in the parked store.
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
	// If this write fails, the journal's next commit stores the deletion of the notes.
	_ = r.dir.Messages.Append(journal.Commit{Lazy: true})
	return nil
}

// Call calls the webhook. If the answer is final (the message is delivered or becomes a dead letter), Call stores the
// answer as a reply message, and returns only once the reply is synced to disk. The error is ErrNoRoom or the context's
// error. After an error, the attempt does not count.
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
	answer.Content = nil // The dispatcher may keep the answer for a long time, so drop its body.
	switch {
	case answer.Outcome != sink.Delivered && ctx.Err() != nil:
		return answer, ctx.Err()
	case answer.Outcome == sink.Refused && answer.Status == 0: // No request was sent.
		return answer, nil
	case answer.Outcome != sink.Delivered && answer.Outcome != sink.Refused && !c.Last():
		return answer, nil
	}

	e := message(c.Message, &answer, content, room.Fit(len(content.Data)))
	e.Topic = s.Topic
	e.Origin = r.origin
	o := outcome{c.Place, r.prefix() + e.ID, answer}
	request := routing.Request{Message: c.Message, Lineage: c.Lineage}
	// Retry until the reply is stored. Package storage logs each error.
	for room.Commit(e, request, journal.Notes{o.key: o.encode()}) != nil {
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
