// Package sites is the head office's side of its sites: who they are, what each asks for, and their streams.
//
// A [Site] is a link with another source of records. Its queue reads two routes: the broadcasts of its
// destination, and the messages that are addressed to the site. A [Fleet] is the sites of one destination, and the
// [Roster] gives each invited name a place in the fleets that match it.
//
// Invariants:
//   - A site gets the broadcasts from its invite on, and none from before.
//   - A broadcast is settled once no site needs it. If no site has taken it, it becomes a dead letter.
//   - A message expires while its site is away, unless the dead letters of a broadcast would take too much room.
//   - Nothing of a forgotten site stays, in memory or in the notes.
//
// Everything but [Streams] is safe for concurrent use. One goroutine at a time moves a site's cursor.
package sites

import (
	"context"
	"slices"
	"sync"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/storage"
)

// A Site is one site's place in a fleet, and its backlog there.
type Site struct {
	name   string
	fleet  *Fleet
	dir    *storage.Dir
	ledger *forward.Ledger
	queue  *queue.Queue

	// mu is taken before the ledger's lock.
	mu      sync.Mutex
	asked   *request // nil until the site has spoken
	retired bool     // the site has left the fleet, so its note must not be written again

	filtered queue.Cursor // the site wants every queued record before this cursor
	resends  uint64       // the ledger's count when filtered was set; a resend makes filtered void

	swept    bool // FindExpired has looked at the site's whole queue since the site last spoke
	expiring bool // FindExpired has found messages that Expire has yet to take out

	first    queuedRecord // the first in the queue, as of the last Advance
	advanced awayState    // the queue as Advance last found it
}

// A request is the topics that a site asks for. It never changes.
type request struct {
	node   uint64 // names the data directory that asked
	topics []string
}

// wants reports whether the site takes a topic. Given a pattern, it reports whether the site takes all that matches.
func (r *request) wants(topic string) bool { return r == nil || envelope.MatchAny(r.topics, topic) }

// encodeMembership returns a site's note. It has the position from which records are the site's. Once the site has
// spoken, it also has the node that spoke and, to the end, the topics that it asks for.
func encodeMembership(since uint64, asked *request) []byte {
	b := wire.Uints(nil, since)
	if asked != nil {
		b = wire.Uints(b, asked.node)
		for _, pattern := range asked.topics {
			b = wire.Bytes(b, pattern)
		}
	}
	return b
}

func decodeMembership(note []byte) (since uint64, asked *request) {
	r := wire.Reader{Rest: note}
	since = r.Uint()
	if r.More() {
		asked = &request{node: r.Uint(), topics: []string{}}
	}
	for r.More() {
		asked.topics = append(asked.topics, r.Text())
	}
	return since, asked
}

// Name returns the site's name, which is that of its invite.
func (s *Site) Name() string { return s.name }

// Ledger returns the site's ledger.
func (s *Site) Ledger() *forward.Ledger { return s.ledger }

// Read returns the next batch. An edit of the destination's topics does not take back what a site has been given.
func (s *Site) Read(ctx context.Context, read queue.Read) (*queue.Batch, error) {
	read.AnyTopic = true
	return s.ledger.Read(ctx, read)
}

// Acknowledge moves the cursor past a batch that the site has taken.
func (s *Site) Acknowledge(b *queue.Batch, receiver string) { s.ledger.Acknowledge(b, receiver) }

// Commit stores a change to the site's queue.
func (s *Site) Commit(ctx context.Context, c *queue.Change) error { return s.ledger.Commit(ctx, c) }

// Save notes the site's progress, and the caller's notes.
func (s *Site) Save(notes journal.Notes) { s.ledger.Save(notes) }

// CatchUpTo moves the site's cursor, and its filter's, past the traffic of others up to a head. It reads nothing.
func (s *Site) CatchUpTo(head journal.Head) {
	s.queue.CatchUpTo(head)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.filtered = s.queue.Routes().Ahead(s.filtered, head)
}

// Asked returns the topics that the site asks for, or nil if it has not said.
func (s *Site) Asked() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asked == nil {
		return nil
	}
	return s.asked.topics
}

// Ask notes the topics for which a node has opened a stream under the site's name.
func (s *Site) Ask(node uint64, topics []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.swept = false // FindExpired leaves a site alone while it is connected.
	if old := s.asked; old == nil || old.node != node || !slices.Equal(old.topics, topics) {
		s.setAsked(&request{node, topics})
	}
}

// IsNews reports whether Heard would change anything.
func (s *Site) IsNews(node uint64, receives bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.isNews(node, receives)
}

// Heard takes in whether a node that sends under the site's name means to receive too.
func (s *Site) Heard(node uint64, receives bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.isNews(node, receives):
	case receives: // Everything is kept for the site until its stream says what it wants.
		s.setAsked(&request{node, []string{"*"}})
	default:
		s.setAsked(&request{node, []string{}})
	}
}

// Several nodes may send under one name. So a node that does not receive can take back only its own request.
func (s *Site) isNews(node uint64, receives bool) bool {
	switch r := s.asked; {
	case r == nil:
		return !receives
	case len(r.topics) == 0:
		return receives
	default:
		return !receives && r.node == node
	}
}

func (s *Site) setAsked(r *request) {
	if s.retired {
		return
	}
	s.asked = r
	s.swept = false
	s.filtered = queue.Cursor{}
	s.dir.Messages.SetNote(notekey.Site+s.queue.Name(), encodeMembership(s.queue.Routes().Since, r))
}
