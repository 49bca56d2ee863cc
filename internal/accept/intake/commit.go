package intake

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// Commit stores the batch, and returns once the batch is synced. The batch must not be used again, even after an error.
func (b *Batch) Commit() error {
	defer b.arena.Free()
	isFor := func(destination string) bool { return b.tallyFor(destination).Count > 0 }
	return b.in.storeWithDrops(isFor, b.store)
}

func (b *Batch) store() error {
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

// checkLimits returns ErrBacklog if the batch would take some destination's backlog over its max_pending_bytes.
func (b *Batch) checkLimits() (err error) {
	for _, limit := range b.routes.Limits {
		adding := b.tallyFor(limit.Destination)
		switch {
		case adding.Count == 0:
		case b.relay != nil && b.forwards(limit.Destination):
			err = b.checkPassing(limit, adding)
		default:
			err = limit.admit(adding.Bytes)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkPassing checks max_pending_bytes for messages that come from one relay and go on to another relay. It returns an
// error if the outgoing link's backlog has no room for them.
func (b *Batch) checkPassing(limit *Limit, adding journal.Tally) error {
	err := limit.admitPassing(adding, b.in.waits.of(limit.Destination).waitsFor(b.relayHop))
	if err == nil || b.in.waits.pass(limit.Destination, b.relayHop) {
		return nil
	}
	return b.in.tagFullLink(limit.Destination, err)
}

// tallyFor counts the batch's messages for a destination, including those addressed to one of its sites.
func (b *Batch) tallyFor(destination string) (sum journal.Tally) {
	for i := range b.entries {
		e := &b.entries[i]
		route := routing.Union(e.Route(destination), e.Route(routing.Addressed(destination)))
		if route != nil {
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
		err := b.in.dir.AdmitFromLink(commit, b.forwards, b.in.inFullRing(b.relayHop))
		return b.in.tagFullStorage(err)
	}
	return b.in.dir.Admit(commit)
}

// reroute chooses the destinations of the batch's entries again, if the node's routes have changed since the batch
// began.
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
		// Classify the sender again under the new routes. A sender that counted as a site before still counts as a
		// site.
		how.sender = b.routes.Table.Classify(how.sender)
		b.entries[i] = b.table(how).Entry(e.Body, envelopes)
		b.entries[i].Meta = e.Meta
		if how != b.staged[i] {
			routing.SetSender(&b.entries[i], how.sender, &envelopes[0])
		}
	}
	return nil
}

// sourcesOf returns, by destination, the positions that the entries' records had on their senders' lanes.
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
