package intake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/spare"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// leastSkew is the least difference between two clocks that is corrected. A link's own latency
// looks like one.
const leastSkew = 250 * time.Millisecond

// Receive stores a batch from the link, together with its mark, if it follows the lane's mark, and
// answers its queries. A sender that holds an invite passes its name as origin, and its messages get
// that origin.
func (in *Intake) Receive(b *envelope.Batch, origin string) (envelope.Ack, error) {
	if b.Node == in.Hop() {
		return envelope.Ack{}, &Refusal{
			Err: errors.New("this relay is sending to itself: point `to` at the other relay's listen address"),
		}
	}
	defer in.lanes.lock(b.To.Lane)()

	tracker := in.dir.Receipts
	sender := cmp.Or(origin, b.Sender)
	mark := tracker.Mark(b.To.Lane)
	ack := envelope.Ack{
		Receiver: in.self.ID,
		Previous: mark.Mark,
		Since:    mark.Since,
		Age:      time.Since(in.self.Born),
		Skew:     b.Skew,
	}
	if slices.ContainsFunc(in.Table(), func(r routing.Rule) bool { return r.Sink }) {
		ack.Group = in.self.Group
	}
	in.heard(sender, b)
	for _, id := range b.Gone {
		in.hooks.Abandon(id)
	}
	if mark.Lane != 0 {
		tracker.Freed(mark.Lane, b.Freed)
	}
	spans := envelope.MaxSpans
	for _, q := range b.Queries {
		if q.Receiver == in.self.ID && spans > 0 {
			receipt := tracker.Answer(q, spans)
			ack.Receipts = append(ack.Receipts, receipt)
			spans -= len(receipt.Spans)
		}
	}
	ack.Taken = b.Follows(in.self.ID, mark.Mark)
	if !ack.Taken || b.Empty() {
		return ack, nil
	}

	next := receipts.Mark{Mark: b.To, Since: mark.Since, Sender: b.Node, Moved: time.Now()}
	if b.Positions != nil && b.After == (envelope.Mark{}) && !b.Continues(mark.Mark) {
		next.Since = b.From
	}
	batch := in.Begin()
	batch.Checkpoint(next.Note())
	if err := batch.addBlocks(b, origin); errors.Is(err, ErrNoInvites) {
		return envelope.Ack{}, err
	} else if err != nil {
		return envelope.Ack{}, &Refusal{Err: err}
	}
	err := batch.Commit()
	if lacksRoom(err) {
		err = fmt.Errorf("the link is stopped, since it keeps its order: %w", err)
	}
	return ack, err
}

// Hop returns the number by which a message's trail names this node.
func (in *Intake) Hop() uint64 { return in.hop }

var unpackers = spare.Pool[envelope.Unpacker]{New: func() *envelope.Unpacker { return new(envelope.Unpacker) }}

// addBlocks checks every message, and keeps each block as it came unless one of them must change.
func (b *Batch) addBlocks(from *envelope.Batch, origin string) error {
	unpacker := unpackers.Get()
	defer unpackers.Put(unpacker)
	defer unpacker.Reset()
	b.arrival = from.Arrival
	rest := slices.Clone(from.Positions)
	b.relay = &routing.Sender{Kind: routing.Uninvited}
	if origin != "" {
		b.relay = &routing.Sender{Kind: routing.Invited, Name: origin}
	}
	table := b.table(staged{})
	for _, block := range from.Blocks {
		envelopes, err := unpacker.Unpack(block)
		if err != nil {
			return err
		}
		var positions envelope.Runs
		positions, rest = rest.Cut(uint64(len(envelopes)))
		changed := block.Loose()
		mixed := false
		forwards := false
		for i := range envelopes {
			e := &envelopes[i]
			if i == 0 || e.Topic != envelopes[i-1].Topic {
				forwards, _ = table.Forwards(e.Topic)
				mixed = mixed || !b.asked(e)
			}
			mixed = mixed || (e.Via != "" && b.loops(e))
			changed = arrive(e, from, origin, forwards) || changed
			if err := e.Validate(); err != nil {
				return err
			}
			if e.To != "" && b.in.hooks.FindSite != nil {
				if err := b.in.hooks.FindSite(e.To); err != nil {
					return err
				}
			}
		}
		first := len(b.entries)
		switch {
		case mixed:
			positions = b.addMixed(envelopes, positions)
		case changed:
			b.Add(envelopes)
		default:
			b.addBlock(block, envelopes)
		}
		for i := first; i < len(b.entries) && from.Positions != nil; i++ {
			var own envelope.Runs
			own, positions = positions.Cut(uint64(b.entries[i].Count))
			routing.SetSources(&b.entries[i], from.To.Lane, own)
			if b.arrival != nil {
				routing.SetBarred(&b.entries[i], b.arrival.Destination)
			}
		}
	}
	return nil
}

// addBlock adds a block as it came, unless its messages have different kinds of sender.
func (b *Batch) addBlock(block envelope.Block, envelopes []envelope.Envelope) {
	if len(envelopes) == 0 {
		return
	}
	how := staged{sender: b.senderOf(&envelopes[0])}
	for i := 1; i < len(envelopes); i++ {
		if !b.sameKind(envelopes, i, how.sender) {
			b.Add(envelopes)
			return
		}
	}
	table := b.table(how)
	entry := table.Entry(block, envelopes)
	b.append(entry, how, &envelopes[0])
	forSink := func(r routing.Rule) bool { return r.Sink && entry.Route(r.Destination) != nil }
	if b.in.hooks.Preview != nil && slices.ContainsFunc(table, forSink) {
		b.in.hooks.Preview(block, envelopes)
	}
}

// arrive changes what crossing a link changes in a message, and reports whether anything did.
func arrive(e *envelope.Envelope, from *envelope.Batch, origin string, forwards bool) (changed bool) {
	if origin != "" && e.Origin != origin {
		changed = true
		if e.Via != "" {
			origin = passedOn(origin, e.Origin)
		}
		e.Origin = origin
	}
	if (e.Delay > 0 || e.ExpiresIn > 0) && from.Skew.Abs() >= leastSkew {
		e.Skew += from.Skew
		changed = true
	}
	if forwards {
		e.Left(from.Node)
	}
	return changed || forwards
}

// passedOn returns the origin of a message that an invited node passes on. No node can have that
// name, so the invite cannot pose as another, and the ids of its several origins do not collide.
func passedOn(invited, origin string) string {
	if name := invited + "/" + origin; len(name) <= envelope.MaxName {
		return name
	}
	return fmt.Sprintf("%.48s/%x", invited, xxhash.Sum64String(invited+"/"+origin))
}

func (b *Batch) loops(e *envelope.Envelope) bool {
	return e.HasLeft(b.in.Hop()) || e.Hops() > envelope.MaxHops
}

// asked reports whether a message that has come down to this site is one that it asked for.
func (b *Batch) asked(e *envelope.Envelope) bool {
	return b.arrival == nil || envelope.MatchAny(b.arrival.Topics, e.Topic)
}

// addMixed adds messages of which some were not asked for, and are dead letters, or have been here before.
// Those are settled at once if a sink on their way took them, and are dead letters if not. It returns the
// positions of those that it stores.
func (b *Batch) addMixed(envelopes []envelope.Envelope, positions envelope.Runs) (stored envelope.Runs) {
	all := slices.Collect(positions.All())
	var run []envelope.Envelope
	for i, e := range envelopes {
		switch {
		case !b.asked(&e):
			b.Add(run)
			run = nil
			b.AddDead(e, api.Unrouted, "it came down with a topic that is not in receive")
		case !b.loops(&e):
			run = append(run, e)
		case e.Sunk && e.HasLeft(b.in.Hop()):
			continue
		default:
			b.Add(run)
			run = nil
			b.AddDead(
				e,
				api.Loop,
				fmt.Sprintf(
					"it came back to this relay and no sink on its way took it, or it has crossed more than %d links",
					envelope.MaxHops,
				),
			)
		}
		if i < len(all) {
			stored = stored.Add(all[i], all[i]+1)
		}
	}
	b.Add(run)
	return stored
}
