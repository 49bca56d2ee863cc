// Package sites is what a secondary knows about its sites: who they are, which topics each asks for, and their streams.
//
// A [Site] works like a link, but its queue reads two kinds of record: the broadcasts of its destination (messages for
// all sites), and the messages that are addressed to this site. A [Fleet] is the sites of one destination. The [Roster]
// adds each invited name to the fleets whose patterns match the name.
//
// Invariants:
//   - A site gets the broadcasts that are stored after its invite, and no earlier ones, except for current values.
//   - A broadcast is settled once no site needs it. If no site has taken it, it becomes a dead letter. A
//     value of `keep: state` waits for a site instead.
//   - A message expires even while its site is disconnected. But an expired broadcast stays queued if its dead letters,
//     one for each site, would take too much room.
//   - After a site is removed, nothing about it stays in memory or in the journal's notes.
//
// Everything except [Streams] is safe for concurrent use. Only one goroutine at a time may move a site's cursor.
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

// A Site is one site's membership of one Fleet, with the site's backlog for that fleet's destination.
type Site struct {
	name   string
	fleet  *Fleet
	dir    *storage.Dir
	ledger *forward.Ledger
	queue  *queue.Queue

	// mu guards the fields below. Lock it before the ledger's lock.
	mu      sync.Mutex
	asked   *request // the topics that the site asks for; nil until the site has said which
	retired bool     // set once the site has left the fleet; its membership must not be saved again

	filtered queue.Cursor // the site wants all the queued records before this cursor
	resends  uint64       // the ledger's count of resends; when it changes, the topics are checked again

	swept    bool // set if the whole queue was searched for expiries since the site last asked for topics
	expiring bool // set if expired messages have been found, and are not yet dead letters

	// Under `keep: state`, every current value that filled asks for is queued for the site, or was sent to the node in
	// filled. It is nil until the first call to Fill.
	filled *request
	pruned *pruning // nil until the first call to Prune

	first    queuedRecord // the first record in the queue, as of the queue's last maintenance
	advanced awayState    // the queue's state when it was last maintained
}

// A request is the topics that a site asks for. A request is never modified, only replaced.
type request struct {
	node   uint64 // the id of the data directory of the node that asked
	topics []string
}

// wants reports whether the site asks for a topic. If topic is a pattern, it reports whether the site asks for every
// topic that matches the pattern. A nil request wants all topics.
func (r *request) wants(topic string) bool { return r == nil || envelope.MatchAny(r.topics, topic) }

// encodeMembership returns the journal note that saves a site's membership of a fleet. The note starts with since, the
// position from which the site gets records. If asked is not nil, the id of the node that asked follows, and then the
// topics that it asks for, up to the note's end.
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

// Name returns the site's name, which is the name in its invite.
func (s *Site) Name() string { return s.name }

// Ledger returns the site's ledger, which tracks the site's queued and forwarded records.
func (s *Site) Ledger() *forward.Ledger { return s.ledger }

// Read returns the next batch for the site. A record that is already queued for the site is sent even if the
// destination's topics were edited since, and no longer include the record's topic.
func (s *Site) Read(ctx context.Context, read queue.Read) (*queue.Batch, error) {
	read.AnyTopic = true
	return s.ledger.Read(ctx, read)
}

// Acknowledge moves the cursor past a batch that the site has taken.
func (s *Site) Acknowledge(b *queue.Batch, receiver string) { s.ledger.Acknowledge(b, receiver) }

// Commit stores a change to the site's queue.
func (s *Site) Commit(ctx context.Context, c *queue.Change) error { return s.ledger.Commit(ctx, c) }

// Save stores the site's progress together with the caller's notes.
func (s *Site) Save(notes journal.Notes) { s.ledger.Save(notes) }

// CatchUpTo moves the site's cursor to a journal head, if the site has no record in between. It does the same for the
// place up to which unwanted topics have been removed. It reads no records.
func (s *Site) CatchUpTo(head journal.Head) {
	s.queue.CatchUpTo(head)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.filtered = s.queue.Routes().Ahead(s.filtered, head)
}

// Asked returns the topics that the site asks for, or nil if the site has not yet said which topics it wants.
func (s *Site) Asked() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asked == nil {
		return nil
	}
	return s.asked.topics
}

// Wants reports whether the site asks for a topic, or has not yet said which topics it wants.
func (s *Site) Wants(topic string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.asked.wants(topic)
}

// Ask records the topics that the site asks for. Call it when a node opens a stream to receive under the site's name.
// node is the id of that node's data directory.
func (s *Site) Ask(node uint64, topics []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A connected site is not searched for expired messages, so its whole queue must be searched later.
	s.swept = false
	if old := s.asked; old == nil || old.node != node || !slices.Equal(old.topics, topics) {
		s.setAsked(&request{node, topics})
	}
}

// IsNews reports whether a batch from a node under the site's name would change the topics that the site asks for.
// receives is true if that node says that it also wants to receive messages.
func (s *Site) IsNews(node uint64, receives bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.isNews(node, receives)
}

// Heard updates the topics that the site asks for, when a node sends messages under the site's name. receives is true
// if that node says that it also wants to receive messages. If it is false, the site may stop getting any topic.
func (s *Site) Heard(node uint64, receives bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.isNews(node, receives):
	case receives: // Keep all topics for the site, until it opens a stream and says which topics it wants.
		s.setAsked(&request{node, []string{"*"}})
	default:
		s.setAsked(&request{node, []string{}})
	}
}

// isNews reports whether a batch from a node would change the topics that the site asks for. The caller holds s.mu.
// Several nodes may send under one site's name. So a node that does not receive can cancel only a request that it made
// itself, and not the request of another node.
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
	s.narrowFilled()
}
