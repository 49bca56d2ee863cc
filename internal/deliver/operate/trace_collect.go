package operate

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/transport"
)

// skipParked is how many other parked messages a scan passes before it starts again at the next home that it wants.
const skipParked = 1024

// A place is where a record was seen. If a record is seen in several places, the later place in this list counts.
type place uint8

const (
	leftQueue place = iota // it has left its queue, and was discarded unless it is seen elsewhere
	atHome
	inParked
	requeued
)

// A sighting is the state of one copy of a message in one queue.
type sighting struct {
	state, reason string
	place         place

	parkedRef uint64 // only for a parked copy

	// These fields are only for a copy in the journal.
	ledger   *forward.Ledger
	atSink   bool
	position uint64
	meta     routing.Meta
	record   forward.State
	remote   envelope.State
}

// copies is what has been seen of one message. A message has several copies if its producer sent it again.
type copies struct {
	sightings map[ref]sighting
	homes     map[routing.Location]bool
	inJournal bool
}

func (c *copies) add(r ref, s sighting) {
	c.homes[r.home] = true
	if known, ok := c.sightings[r]; !ok || s.place >= known.place {
		c.sightings[r] = s
	}
}

// A collector gathers the copies of several messages.
type collector struct {
	copies map[transport.MessageName]*copies
	tags   journal.TagSet
}

func newCollector(traces []*Trace) *collector {
	c := &collector{copies: make(map[transport.MessageName]*copies, len(traces))}
	for _, t := range traces {
		seen := &copies{sightings: map[ref]sighting{}, homes: map[routing.Location]bool{}}
		for _, home := range t.homes {
			seen.homes[home] = true
		}
		c.copies[t.Name] = seen
		c.tags.Add(routing.Tag(t.Name.ID))
	}
	return c
}

func nameOf(e *envelope.Envelope) transport.MessageName {
	return transport.MessageName{Origin: e.Origin, Topic: e.Topic, ID: e.ID}
}

func (c *collector) readJournal(ctx context.Context, j *journal.Journal, rows *rowReader, from, to uint64) error {
	if from >= to {
		return nil
	}
	for e, err := range j.FindAny(&c.tags, from, to) {
		if err == nil {
			_, err = rows.rowsOf(e, c.addRow)
		}
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
	return nil
}

func (c *collector) addRow(r *row) (more bool) {
	s := sighting{
		state:    r.state,
		place:    atHome,
		ledger:   r.at.ledger,
		atSink:   !r.at.Traits.Forwards,
		position: r.position,
		meta:     routing.MetaOf(r.entry),
		remote:   r.at.records.Remote(r.position),
	}
	s.record = r.at.records.State(s.position, s.meta)
	if reason, dead := s.remote.Dead(); dead {
		s.state = api.Dead
		s.reason = reason
	}
	if r.entry.Route(routing.Requeues) != nil {
		s.place = requeued
	}
	c.copies[nameOf(r.Envelope)].add(r.ref, s)
	return true
}

// addUnlisted takes a record that has no state in the journal. Either it has left its queue, or its site does not get
// it.
func (c *collector) addUnlisted(r *row) {
	seen := c.copies[nameOf(r.Envelope)]
	seen.inJournal = true
	seen.homes[r.ref.home] = true
	if r.position >= r.at.since && r.at.records.Left(r.position, routing.MetaOf(r.entry)) {
		seen.add(r.ref, sighting{state: api.Discarded, place: leftQueue})
	}
}

func (c *collector) readParkedAtHomes(ctx context.Context, store *parked.Store) (err error) {
	all := map[routing.Location]bool{}
	for _, seen := range c.copies {
		maps.Copy(all, seen.homes)
	}
	for homes := slices.Sorted(maps.Keys(all)); len(homes) > 0 && err == nil; {
		homes, err = c.readParked(ctx, store, homes, skipParked)
	}
	return err
}

// readParked scans the parked store from the first of some homes to the last. If it passes more than skip messages
// between two homes, it stops early, and returns the homes that it has not reached.
func (c *collector) readParked(
	ctx context.Context, store *parked.Store, homes []routing.Location, skip int,
) (rest []routing.Location, _ error) {
	passed := 0
	for m, err := range store.Scan(ctx, parked.Cursor{Home: homes[0]}, nil) {
		if err != nil {
			return nil, err
		}
		for len(homes) > 0 && homes[0] < m.Home {
			homes = homes[1:]
			passed = 0
		}
		if len(homes) == 0 || passed > skip && m.Home < homes[0] {
			return homes, nil
		}
		passed++
		if seen := c.copies[nameOf(&m.Envelope)]; seen != nil {
			s := sighting{state: parkedState(m.State), reason: parkedReason(&m), place: inParked, parkedRef: m.Ref}
			seen.add(parkedRef(&m), s)
		}
	}
	return nil, nil
}
