package routing

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// A Requeue gathers messages that are written to the journal again, as new records. Its zero value is empty.
type Requeue struct{ runs []run }

// A run is a group of messages that can be stored in the same journal entries, because they have the same destinations
// and Meta.
type run struct {
	destinations []string
	meta         Meta
	envelopes    []envelope.Envelope
	lineages     []Lineage
}

// accepts reports whether a message that is being requeued can share journal entries with this group of messages. It
// can if it has the same metadata and destinations.
func (r *run) accepts(l *Lineage, meta Meta, destinations []string) bool {
	return r.meta == meta && r.lineages[0].Routed == l.Routed && slices.Equal(r.destinations, destinations)
}

// Empty reports whether q holds no message.
func (q *Requeue) Empty() bool { return len(q.runs) == 0 }

// Add adds a copy of a message to q. The copy will be stored as one record, routed to all the given destinations.
func (q *Requeue) Add(e *envelope.Envelope, l Lineage, meta Meta, destinations ...string) {
	meta.Flags |= Requeued
	i := len(q.runs) - 1
	for i >= 0 && !q.runs[i].accepts(&l, meta, destinations) {
		i--
	}
	if i < 0 || (!meta.Has(Finished) && q.overtakes(i, destinations)) {
		i = len(q.runs)
		q.runs = append(q.runs, run{destinations: destinations, meta: meta})
	}
	r := &q.runs[i]
	r.envelopes = append(r.envelopes, e.Clone())
	r.lineages = append(r.lineages, l)
}

// overtakes reports whether adding a message to the i'th group of requeued messages would break the order at one of the
// message's destinations. That happens if a later group already has a message to deliver there.
func (q *Requeue) overtakes(i int, destinations []string) bool {
	return slices.ContainsFunc(q.runs[i+1:], func(r run) bool {
		return !r.meta.Has(Finished) &&
			slices.ContainsFunc(r.destinations, func(d string) bool { return slices.Contains(destinations, d) })
	})
}

// Entries returns the journal entries that hold q's messages.
func (q *Requeue) Entries() (entries []journal.Entry) {
	for _, r := range q.runs {
		for done := 0; done < len(r.envelopes); {
			block, n := envelope.Pack(r.envelopes[done:])
			envelopes := r.envelopes[done : done+n]
			e := journal.Entry{
				Count: n,
				Body:  block,
				Tags:  Tags(envelopes),
				Meta:  appendLineages(r.meta.encode(envelopes), r.lineages[done:done+n]),
			}
			e.Routes = []journal.Route{{Destination: Requeues, Tally: journal.Tally{Count: uint64(n)}}}
			route := choose(envelopes, func(int) bool { return !r.meta.Has(Finished) })
			for _, destination := range r.destinations {
				route.Destination = destination
				e.Routes = append(e.Routes, route)
			}
			entries = append(entries, e)
			done += n
		}
	}
	return entries
}
