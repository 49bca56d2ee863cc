package intake

import (
	"fmt"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/spare"
	"github.com/relay/relay/internal/store/routing"
)

// leastSkew is the smallest difference between two nodes' clocks that is corrected. A smaller difference may only be
// the link's latency.
const leastSkew = 250 * time.Millisecond

var unpackers = spare.Pool[envelope.Unpacker]{New: func() *envelope.Unpacker { return new(envelope.Unpacker) }}

// addBlocks validates every message of a batch from a link, and adds the messages to b. The messages arrive packed in
// blocks. A block is stored unchanged, unless one of its messages must change.
func (b *Batch) addBlocks(from *envelope.Batch, origin string) error {
	unpacker := unpackers.Get()
	defer unpackers.Put(unpacker)
	defer unpacker.Reset()

	b.arrival = from.Arrival
	b.relayHop = from.Node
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

		if b.values != nil {
			envelopes, positions = b.leaveOutOutdated(envelopes, from.To.Lane, positions)
		}

		changed := block.Loose() || len(envelopes) < block.Count()
		mixed := false
		forwards := false
		for i := range envelopes {
			e := &envelopes[i]
			if i == 0 || e.Topic != envelopes[i-1].Topic {
				forwards, _ = table.Forwards(e.Topic)
				mixed = mixed || !b.asked(e)
			}
			mixed = mixed || (e.Trail.Via != "" && b.loops(e))
			changed = arrive(e, from, origin, forwards) || changed
			if err := e.Validate(); err != nil {
				return err
			}
			if e.To != "" {
				if err := b.in.FindSite(e.To); err != nil {
					return err
				}
			}
		}

		first := len(b.entries)
		switch {
		case mixed:
			positions = b.addMixed(envelopes, positions)
		case changed || b.forbidsAny(envelopes):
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

// addBlock adds a packed block of messages without changing it. The second argument is the block's unpacked content. If
// the messages have different kinds of sender (see routing.SenderKind), they are packed into new blocks instead.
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

// arrive updates a message that has crossed a link: its origin, its clock skew, and its list of the relays that have
// forwarded it. The list is updated only if the argument "forwards" is true, which means that this node will pass the
// message to another relay. arrive reports whether the message may have changed.
func arrive(e *envelope.Envelope, from *envelope.Batch, origin string, forwards bool) (changed bool) {
	if origin != "" && e.Origin != origin {
		changed = true
		if e.Trail.Via != "" {
			origin = passedOn(origin, e.Origin)
		}
		e.Origin = origin
	}
	// A message with a key may become a value of `keep: state`, here or further on. Values are compared by their times.
	mayBeValue := forwards && e.Key != ""
	if (e.Delay > 0 || e.ExpiresIn > 0 || mayBeValue) && from.Skew.Abs() >= leastSkew {
		e.Trail.Skew += from.Skew
		changed = true
	}
	if mayBeValue {
		limitToNow(e)
	}
	if forwards {
		e.Trail.Left(from.Node)
	}
	return changed || forwards
}

// passedOn returns the origin for a message that an invited node forwards from another node. For example, the invite
// "shop" and the origin "till" give "shop/till". No node can have a name with a slash, so an invited node cannot
// pretend to be another node. Also, dedupe does not confuse equal ids from different origins behind one invite.
func passedOn(invited, origin string) string {
	if name := invited + "/" + origin; len(name) <= envelope.MaxName {
		return name
	}
	return fmt.Sprintf("%.48s/%x", invited, xxhash.Sum64String(invited+"/"+origin))
}

// loops reports whether a message has been through this node before, or has crossed too many links.
func (b *Batch) loops(e *envelope.Envelope) bool {
	return e.Trail.HasLeft(b.in.Hop()) || e.Trail.Hops() > envelope.MaxHops
}

// asked reports whether this site asked for the topic of a message that its secondary has sent down to it. It is always
// true for a message that arrived in any other way.
func (b *Batch) asked(e *envelope.Envelope) bool {
	return b.arrival == nil || envelope.MatchAny(b.arrival.Topics, e.Topic)
}

// addMixed adds messages from a link when some of them cannot be routed as usual. It returns the sender's positions of
// the messages that it stores.
//
// A message that this site did not ask for becomes a dead letter. So does a message that has been through this node
// before, or has crossed too many links. There is one exception: if the message has come back to this node, and a sink
// on its way has taken it, the message is not stored. Its sender then sees it as settled at once.
func (b *Batch) addMixed(envelopes []envelope.Envelope, positions envelope.Runs) (stored envelope.Runs) {
	all := slices.Collect(positions.All())
	var run []envelope.Envelope
	for i, e := range envelopes {
		switch {
		case b.forbids(&e) != "":
			run = append(run, e) // Add makes it a forbidden dead letter, which a replay of all the others leaves alone
		case !b.asked(&e):
			b.Add(run)
			run = nil
			b.AddDead(e, api.Unrouted, "it came down with a topic that is not in receive")
		case !b.loops(&e):
			run = append(run, e)
		case e.Trail.Sunk && e.Trail.HasLeft(b.in.Hop()):
			continue
		default:
			b.Add(run)
			run = nil
			const text = "it came back to this relay and no sink on its way took it, " +
				"or it has crossed more than %d links"
			b.AddDead(e, api.Loop, fmt.Sprintf(text, envelope.MaxHops))
		}
		if i < len(all) {
			stored = stored.Add(all[i], all[i]+1)
		}
	}
	b.Add(run)
	return stored
}
