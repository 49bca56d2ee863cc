package intake

import (
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/state"
)

// A Batch gathers messages to store in one commit: either all are stored or none is. A batch that is never committed
// stores nothing.
type Batch struct {
	in      *Intake
	routes  *Routes
	entries []journal.Entry
	arena   envelope.Arena
	staged  []staged // how each element of entries was routed
	notes   journal.Notes
	arrival *envelope.Arrival // set if this node is a site, and its secondary has sent the messages down to it
	// relay is the relay that sent the messages over a link, or nil. Its Name is set only if that relay has an invite.
	relay *routing.Sender

	relayHop uint64 // identifies the relay that sent the messages over a link; see Intake.Hop
	permit   permit // of the invited sender whose message was checked last

	values   *state.Check    // set if the messages have come down from a destination with `keep: state`
	outdated routing.Sources // the values that are left out, because this site has newer ones
}

// staged holds the facts, other than the messages themselves, that decided a journal entry's destinations. They are
// kept in case the entry must be routed again before it is committed.
type staged struct {
	sender    routing.Sender
	returnsTo string // for exported dead letters that are sent back in: the destination at which they failed
}

// Begin starts an empty batch of messages, which a later call of Commit stores.
func (in *Intake) Begin() *Batch { return &Batch{in: in, routes: in.routes.Load()} }

// Add adds messages, which must be valid. It copies them, so the caller may reuse their memory. A message that its
// sender may not send becomes a dead letter.
func (b *Batch) Add(envelopes []envelope.Envelope) {
	start := 0
	for i := range envelopes {
		if cause := b.forbids(&envelopes[i]); cause != "" {
			b.addAllowed(envelopes[start:i])
			b.AddDead(envelopes[i], api.Forbidden, cause)
			start = i + 1
		}
	}
	b.addAllowed(envelopes[start:])
}

func (b *Batch) addAllowed(envelopes []envelope.Envelope) {
	for len(envelopes) > 0 {
		first := &envelopes[0]
		how := staged{sender: b.senderOf(first), returnsTo: b.returnsTo(first)}
		n := 1
		for n < len(envelopes) && b.returnsTo(&envelopes[n]) == how.returnsTo && b.sameKind(envelopes, n, how.sender) {
			n++
		}

		start := len(b.entries)
		b.entries = b.table(how).PackInto(&b.arena, b.entries, envelopes[:n])
		for i := start; i < len(b.entries); i++ {
			b.stage(i, how, first)
		}
		envelopes = envelopes[n:]
	}
}

// append adds a journal entry to the batch. The other arguments are the facts that decided the entry's destinations,
// and the entry's first message.
func (b *Batch) append(e journal.Entry, how staged, first *envelope.Envelope) {
	b.entries = append(b.entries, e)
	b.stage(len(b.entries)-1, how, first)
}

// stage records how the i'th entry was routed, and writes the sender into the entry's metadata.
func (b *Batch) stage(i int, how staged, first *envelope.Envelope) {
	b.staged = append(b.staged, how)
	own := b.relay == nil && how.sender.Kind == routing.Uninvited
	// A node with no sites does not store the sender of the messages from its own producers, because the messages'
	// origin already names the sender. That keeps a primary's journal entries small.
	if !own || b.routes.Table.HasSites() {
		routing.SetSender(&b.entries[i], how.sender, first)
	}
}

// senderOf returns the sender of one of the batch's messages.
func (b *Batch) senderOf(e *envelope.Envelope) routing.Sender {
	sender := routing.Sender{Kind: routing.Uninvited, Name: strings.Clone(routing.OriginName(e))}
	switch {
	case b.relay != nil && b.relay.Kind == routing.Invited:
		sender = *b.relay
	// A producer's message whose origin is not this node's name must have come with an invite.
	case b.relay == nil && e.Origin != b.in.self.Name:
		sender.Kind = routing.Invited
	}
	return b.routes.Table.Classify(sender)
}

// sameKind reports whether message i has the same kind of sender (see routing.SenderKind) as message i-1. The last
// argument is the sender of message i-1.
func (b *Batch) sameKind(envelopes []envelope.Envelope, i int, sender routing.Sender) bool {
	return envelopes[i].Origin == envelopes[i-1].Origin || b.senderOf(&envelopes[i]).Kind == sender.Kind
}

// returnsTo handles a dead letter that was exported and is now sent in again. It returns the destination at which the
// message became a dead letter, if that destination is on this node and still takes the message's topic. In every other
// case it returns "".
func (b *Batch) returnsTo(e *envelope.Envelope) string {
	if to := e.ReturnTo; to != nil && to.Node == b.in.node {
		if rule := b.routes.Table.Find(to.Destination); rule != nil && rule.Takes(e.Topic) {
			return rule.Destination
		}
	}
	return ""
}

// table returns the routing table for one journal entry. The table has the destinations that the entry may go to.
func (b *Batch) table(how staged) routing.Table {
	table := b.routes.Table.From(how.sender)
	if rule := table.Find(how.returnsTo); rule != nil {
		return routing.Table{*rule}
	}
	if b.arrival != nil {
		return table.Below(b.arrival.Destination)
	}
	return table
}

// Checkpoint stores value under key, in the same commit as the batch's messages. After a crash, a source reads the
// value with Intake.Checkpoint to learn which messages were stored.
func (b *Batch) Checkpoint(key string, value []byte) {
	if b.notes == nil {
		b.notes = journal.Notes{}
	}
	b.notes[key] = value
}
