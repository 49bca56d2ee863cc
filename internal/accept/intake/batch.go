package intake

import (
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// A Batch gathers messages, of which nothing is stored unless all is. One that is dropped stores nothing.
type Batch struct {
	in      *Intake
	routes  *Routes
	entries []journal.Entry
	arena   envelope.Arena
	staged  []staged // for each entry
	notes   journal.Notes
	arrival *envelope.Arrival // if they have come down to this site
	relay   *routing.Sender   // if they have come on the link; it has a name only if it holds an invite
}

// staged is what an entry was routed by, beside its messages.
type staged struct {
	sender    routing.Sender
	returnsTo string // the destination, if the entry holds exported dead letters of this node
}

// Begin starts a batch.
func (in *Intake) Begin() *Batch { return &Batch{in: in, routes: in.routes.Load()} }

// Add adds valid messages, and keeps no reference to any.
func (b *Batch) Add(envelopes []envelope.Envelope) {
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

// append adds an entry. first is its first message.
func (b *Batch) append(e journal.Entry, how staged, first *envelope.Envelope) {
	b.entries = append(b.entries, e)
	b.stage(len(b.entries)-1, how, first)
}

// stage records how the i'th entry was routed, and stores its sender on it.
func (b *Batch) stage(i int, how staged, first *envelope.Envelope) {
	b.staged = append(b.staged, how)
	own := b.relay == nil && how.sender.Kind == routing.Uninvited
	if !own || b.routes.Table.HasSites() { // the origin says as much, and a primary's entries stay small
		routing.SetSender(&b.entries[i], how.sender, first)
	}
}

// senderOf returns the sender of one of the batch's messages.
func (b *Batch) senderOf(e *envelope.Envelope) routing.Sender {
	sender := routing.Sender{Kind: routing.Uninvited, Name: strings.Clone(routing.OriginName(e))}
	switch {
	case b.relay != nil && b.relay.Kind == routing.Invited:
		sender = *b.relay
	case b.relay == nil && e.Origin != b.in.self.Name: // only an invite gives a producer another origin
		sender.Kind = routing.Invited
	}
	return b.routes.Table.Classify(sender)
}

// sameKind reports whether the i'th message has the same kind of sender as the message before it. sender is
// that earlier message's.
func (b *Batch) sameKind(envelopes []envelope.Envelope, i int, sender routing.Sender) bool {
	return envelopes[i].Origin == envelopes[i-1].Origin || b.senderOf(&envelopes[i]).Kind == sender.Kind
}

// returnsTo returns the destination that a message died at, if that is here and still takes its topic.
func (b *Batch) returnsTo(e *envelope.Envelope) string {
	if to := e.ReturnTo; to != nil && to.Node == b.in.node {
		if rule := b.routes.Table.Find(to.Destination); rule != nil && rule.Takes(e.Topic) {
			return rule.Destination
		}
	}
	return ""
}

// table returns the destinations that an entry may go to.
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

// Checkpoint sets a note in the commit that stores the messages. By it a source knows, after a crash,
// what it has handed over.
func (b *Batch) Checkpoint(key string, value []byte) {
	if b.notes == nil {
		b.notes = journal.Notes{}
	}
	b.notes[key] = value
}

// Commit stores the batch, and returns once it is synced. That ends the batch, whatever the result.
func (b *Batch) Commit() error {
	defer b.arena.Free()
	b.in.rerouting.RLock()
	defer b.in.rerouting.RUnlock()
	if err := b.reroute(); err != nil {
		return err
	}
	if err := b.checkLimits(); err != nil {
		return err
	}
	return b.in.dir.Receipts.Accept(sourcesOf(b.entries), b.admit)
}

// checkLimits applies each destination's max_pending_bytes.
func (b *Batch) checkLimits() (err error) {
	for _, limit := range b.routes.Limits {
		adding := b.tallyFor(limit.Destination)
		switch {
		case adding.Count == 0:
		case b.relay != nil && b.forwards(limit.Destination):
			err = limit.admitPassing(adding, b.in.linkTag(limit.Destination))
		default:
			err = limit.admit(adding.Bytes)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tallyFor counts the batch's messages for a destination, with those for its single sites.
func (b *Batch) tallyFor(destination string) (sum journal.Tally) {
	for i := range b.entries {
		e := &b.entries[i]
		if route := routing.Union(e.Route(destination), e.Route(routing.Addressed(destination))); route != nil {
			sum = sum.Plus(route.Tally)
		}
	}
	return sum
}

// forwards reports whether a destination sends to other relays.
func (b *Batch) forwards(destination string) bool {
	rule := b.routes.Table.Find(destination)
	return rule != nil && !rule.Sink
}

// admit appends the batch to the journal, if the storage has room for it.
func (b *Batch) admit() error {
	commit := journal.Commit{Entries: b.entries, Notes: b.notes}
	if b.relay != nil {
		return b.in.dir.AdmitFromLink(commit, b.forwards)
	}
	return b.in.dir.Admit(commit)
}

// reroute routes the entries again if the routes changed while they were gathered.
func (b *Batch) reroute() error {
	if b.routes == b.in.routes.Load() {
		return nil
	}
	b.routes = b.in.routes.Load()
	for i, e := range b.entries {
		if routing.MetaOf(&e).Has(routing.Dead) {
			continue
		}
		envelopes, err := envelope.Block(e.Body).Unpack(nil)
		if err != nil {
			return err
		}
		how := b.staged[i]
		how.sender = b.routes.Table.Classify(how.sender) // a sender that was a site stays one
		b.entries[i] = b.table(how).Entry(e.Body, envelopes)
		b.entries[i].Meta = e.Meta
		if how != b.staged[i] {
			routing.SetSender(&b.entries[i], how.sender, &envelopes[0])
		}
	}
	return nil
}

// sourcesOf returns, by destination, the sources of the records in some entries.
func sourcesOf(entries []journal.Entry) map[string]routing.Sources {
	var by map[string]routing.Sources
	for i := range entries {
		e := &entries[i]
		if len(e.Meta) == 0 {
			continue
		}
		lineages := routing.LineagesOf(e)
		for k := range e.Routes {
			if route := &e.Routes[k]; routing.IsDestination(route.Destination) {
				sources := by[route.Destination]
				lineages.AddSources(&sources, route, nil)
				if by == nil {
					by = map[string]routing.Sources{}
				}
				by[route.Destination] = sources
			}
		}
	}
	return by
}
