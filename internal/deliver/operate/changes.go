package operate

import (
	"context"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/internal/store/history"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// maxChanges is the most messages in whose history one command is recorded. Without a limit, the discard of a large
// backlog of small messages would write about as many bytes as it frees.
const maxChanges = 100_000

// A recorder writes one command, and who gave it, to the history of each message that the command changes. A nil
// recorder records nothing.
type recorder struct {
	dir    *storage.Dir
	change api.Change
	count  int
}

// recorder returns the recorder for a command, whose caller is in ctx. It returns nil if the node keeps no history.
func (o *Operator) recorder(ctx context.Context, action string) *recorder {
	if o.dir.Limits().History == 0 {
		return nil
	}
	return &recorder{dir: o.dir, change: api.Change{Time: time.Now(), By: secure.Caller(ctx), Action: action}}
}

// add adds one message to a batch, and returns about how many bytes of memory that takes.
func (r *recorder) add(b *history.Batch, at ref, m *envelope.Envelope) int {
	if r == nil || r.count == maxChanges {
		return 0
	}
	r.count++
	b.AddChange(&history.Change{Change: r.change, Message: m, Queue: at.destination, Home: at.home, Bytes: len(m.Data)})
	return 64 + len(m.ID) + len(m.Key) + len(m.Topic) + len(m.Origin) + len(at.destination) + len(r.change.By)
}

// addAt adds a parked message to a batch, once for each of the queues to which it goes.
func (r *recorder) addAt(b *history.Batch, m *parked.Message, queues []string) {
	for _, name := range queues {
		r.add(b, ref{home: m.Home, destination: name}, &m.Envelope)
	}
}

// write writes a batch to the history, if there is room. Call it once the changes in the batch are committed.
func (r *recorder) write(b *history.Batch) {
	if !b.Empty() {
		r.dir.AppendSpare(r.dir.History, b.Commit())
	}
}

// sync makes the written batches survive a power cut.
func (r *recorder) sync() {
	if r != nil && r.count > 0 {
		_ = r.dir.History.Sync() // The command has done its work, and the journal reports its own errors.
	}
}

// eachChange calls visit for the stored changes to records that could be on the page p, oldest first. If id is not
// empty, it skips most changes to messages with another id.
func (o *Operator) eachChange(ctx context.Context, p *page, id string, visit func(*history.Change)) error {
	var unpacker envelope.Unpacker
	homes := func(e *journal.Entry) (routing.Location, routing.Location) {
		if !history.HasChanges(e) {
			return routing.MaxLocation, routing.Nowhere
		}
		lowest, highest := history.Homes(e)
		return routing.LocationOf(lowest), routing.LocationOf(highest)
	}
	everySegment := func(journal.Segment) bool { return true }
	return o.changes.visit(ctx, o.dir.History, id, everySegment, homes, p, func(e *journal.Entry) error {
		changes, err := history.Changes(e, &unpacker)
		for c := range changes {
			visit(c)
		}
		return err
	})
}

// searchDiscarded finds the messages that an operator has discarded, and of which only the history is left. It finds
// them only for a search by id, key, ref or state. Other lists stay free of them, since a discard is how an operator
// clears a list.
func (o *Operator) searchDiscarded(ctx context.Context, sel *selector, p *page) error {
	asked := sel.ID != "" || sel.Key != "" || sel.ref != nil || sel.State != ""
	if !asked || sel.onlyParked() || !sel.picksState(api.Discarded) {
		return nil
	}
	age := o.dir.Limits().History
	return o.eachChange(ctx, p, sel.ID, func(c *history.Change) {
		r := ref{home: c.Home, destination: c.Queue}
		discarded := c.Action == api.ActionDiscard || c.Action == api.ActionDeadDiscard
		if discarded && time.Since(c.Time) < age && sel.picksMessage(c.Message) && sel.picksRef(r) {
			m := api.Message{State: api.Discarded, Bytes: c.Bytes, PayloadDropped: true}
			m.Changes = []api.Change{c.Change}
			p.add(r, c.Message, m, false)
		}
	})
}

// addChanges lists what operators have done to each of the messages, which must all have the same id.
func (o *Operator) addChanges(ctx context.Context, messages []found) error {
	if len(messages) == 0 {
		return nil
	}
	byQueue := map[string][]*found{}
	for i := range messages {
		m := &messages[i]
		m.Changes = nil
		byQueue[m.ref.destination] = append(byQueue[m.ref.destination], m)
		// A replay of a broadcast's own dead letter is stored once, for the destination, and applies to each site.
		if m.Site != "" {
			byQueue[m.Destination] = append(byQueue[m.Destination], m)
		}
	}

	age := o.dir.Limits().History
	return o.eachChange(ctx, newPage(ref{}, 0, false), messages[0].ID, func(c *history.Change) {
		for _, m := range byQueue[c.Queue] {
			if m.underwent(c) && time.Since(c.Time) < age {
				m.Changes = append(m.Changes[max(0, len(m.Changes)+1-shownAttempts):], c.Change)
			}
		}
	})
}

// underwent reports whether a change at f's destination belongs to f's record.
func (f *found) underwent(c *history.Change) bool {
	if f.ID != c.Message.ID || f.Topic != c.Message.Topic || f.Origin != c.Message.Origin {
		return false
	}
	// A replay of a delivered message stores a copy, which is a later record with the same time of acceptance.
	isCopy := c.Action == api.ActionReplay && f.ref.home > c.Home && f.Time.Equal(c.Message.Time)
	return f.ref.home == c.Home || isCopy
}
