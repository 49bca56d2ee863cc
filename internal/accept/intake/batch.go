package intake

import (
	"slices"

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
	returns map[int]string // the entries that hold exported dead letters of this node, with their destination
	notes   journal.Notes
	arrival *envelope.Arrival // if they have come down to this site
}

// Begin starts a batch.
func (in *Intake) Begin() *Batch { return &Batch{in: in, routes: in.routes.Load()} }

// Add adds valid messages, and keeps no reference to any.
func (b *Batch) Add(envelopes []envelope.Envelope) {
	for len(envelopes) > 0 {
		destination := b.returnsTo(&envelopes[0])
		n := 1
		for n < len(envelopes) && b.returnsTo(&envelopes[n]) == destination {
			n++
		}
		first := len(b.entries)
		b.entries = b.table(destination).PackInto(&b.arena, b.entries, envelopes[:n])
		envelopes = envelopes[n:]
		for i := first; destination != "" && i < len(b.entries); i++ {
			if b.returns == nil {
				b.returns = map[int]string{}
			}
			b.returns[i] = destination
		}
	}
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

// table returns the table of one destination or, if there is no such, of all that the batch may go to.
func (b *Batch) table(destination string) routing.Table {
	if rule := b.routes.Table.Find(destination); rule != nil {
		return routing.Table{*rule}
	}
	if b.arrival != nil {
		return b.routes.Table.Below(b.arrival.Destination)
	}
	return b.routes.Table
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
	defer b.arena.Release()
	b.in.rerouting.RLock()
	defer b.in.rerouting.RUnlock()
	if err := b.reroute(); err != nil {
		return err
	}
	for _, limit := range b.routes.Limits {
		var adding journal.Tally
		for e := range slices.Values(b.entries) {
			if route := routing.Union(
				e.Route(limit.Destination),
				e.Route(routing.Addressed(limit.Destination)),
			); route != nil {
				adding = adding.Plus(route.Tally)
			}
		}
		if adding.Count > 0 {
			if err := limit.admit(adding.Bytes); err != nil {
				return err
			}
		}
	}
	owed := owed(b.entries)
	var onward []string
	for destination, sources := range owed {
		b.in.dir.Receipts.Owe(destination, sources)
		if rule := b.routes.Table.Find(destination); rule != nil && !rule.Sink && len(sources) > 0 {
			onward = append(onward, destination)
		}
	}
	err := b.in.dir.Admit(journal.Commit{Entries: b.entries, Notes: b.notes}, onward...)
	for destination, sources := range owed {
		if err != nil {
			b.in.dir.Receipts.Update(destination, sources, envelope.Unsaid)
		}
	}
	return err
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
		b.entries[i] = b.table(b.returns[i]).Entry(e.Body, envelopes)
		b.entries[i].Meta = e.Meta
	}
	return nil
}

// owed returns, by destination, the sources of the records in some entries.
func owed(entries []journal.Entry) map[string]routing.Sources {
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
