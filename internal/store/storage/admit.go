package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// These errors say that there is no disk space for new messages.
var (
	ErrFull = errors.New("storage is full")
	// ErrTooLarge means that the messages would not fit even in an empty directory.
	ErrTooLarge = errors.New("more than storage.max_bytes allows")
)

// frameBytes is an upper estimate of the bytes that the journal adds to an entry with a few routes.
const frameBytes = 256

// A request asks for disk space for messages to some destinations.
type request struct {
	bytes        int64
	destinations []string

	onward []string // for a batch from another relay: the destinations that forward it to a further relay
	// divisible, if set, means that the request is a batch of several messages from another node. After a refusal, that
	// node sends a smaller batch.
	divisible bool
	reply     bool // if set, the room is for storing the reply that a webhook gives to a call
	inRing    bool // if set, the batch's sender and this node wait for each other, in a ring of full relays
}

// atMost returns the same request, with its size lowered to bytes if it was larger.
func (r request) atMost(bytes int64) request {
	r.bytes = min(r.bytes, bytes)
	return r
}

func (d *Dir) requestFor(c *journal.Commit) (r request) {
	claimBytes := d.users.Load().ClaimBytes
	for i := range c.Entries {
		e := &c.Entries[i]
		r.bytes += int64(len(e.Body)+len(e.Meta)) + frameBytes + int64(e.Count)*claimBytes
		for k := range e.Routes {
			r.addRoute(&e.Routes[k])
		}
	}
	return r
}

func (r *request) addRoute(route *journal.Route) {
	if _, delayed := routing.DelayedFor(route.Destination); delayed {
		r.bytes += parkingBytes(route.Tally.Count)
		return
	}
	name, site := routing.SplitRoute(route.Destination)
	if !routing.IsDestination(name) {
		return
	}
	if site != "" {
		r.bytes += int64(len(route.Destination)+len(route.Mask)) + 24
	}
	if !slices.Contains(r.destinations, name) {
		r.destinations = append(r.destinations, name)
	}
}

// Admit appends new messages if there is room for them, or if room can be made. If not, the error is ErrFull or
// ErrTooLarge.
func (d *Dir) Admit(c journal.Commit) error { return d.admit(c, d.requestFor(&c)) }

// AdmitFromLink is like Admit, but for a batch that another node has sent. The function forwards must report whether a
// destination is a link, which passes messages on to a further node.
//
// Set inRing if the sender and this node wait for each other, in a ring of full relays. No backlog in that ring can
// shrink until one relay takes a batch. So such a batch may use room that other messages must leave free, and
// everything that can be freed is freed for it.
func (d *Dir) AdmitFromLink(c journal.Commit, forwards func(destination string) bool, inRing bool) error {
	// The batch has only messages that this node has seen before on their way, so only the sender's mark is stored.
	if len(c.Entries) == 0 {
		return d.Messages.Append(c)
	}
	r := d.requestFor(&c)
	r.inRing = inRing
	for _, name := range r.destinations {
		if forwards(name) {
			r.onward = append(r.onward, name)
		}
	}
	r.divisible = len(c.Entries) > 1 || (len(c.Entries) == 1 && c.Entries[0].Count > 1)
	return d.admit(c, r)
}

func (d *Dir) admit(c journal.Commit, r request) error {
	unreserve, err := d.reserve(r)
	if err != nil {
		return err
	}
	defer unreserve()
	return d.Messages.Append(c)
}

// ReserveReply reserves room for a webhook's reply that will go to some destinations. The room stays reserved until the
// caller calls unreserve.
func (d *Dir) ReserveReply(bytes int64, destinations []string) (unreserve func(), _ error) {
	return d.reserve(request{bytes: bytes, destinations: destinations, reply: true})
}

// LeastReplyBytes returns a size in bytes. A webhook's reply of up to this size can be stored even if the webhook's
// backlog has filled the node.
func (d *Dir) LeastReplyBytes() int64 { return d.Limits().segmentBytes() / 8 }

func (d *Dir) reserve(r request) (unreserve func(), _ error) {
	limit := d.Limits().MaxBytes
	if r.bytes > limit-limit/8 {
		return nil, fmt.Errorf("it needs %s of room, which is %w (%s)", size(r.bytes), ErrTooLarge, size(limit))
	}

	unreserve = func() { d.admitted.Add(-r.bytes) }
	together := r // This request, plus all other requests that have reserved room and are not written yet.
	together.bytes = d.admitted.Add(r.bytes)
	if d.shortfall(together) != nil {
		check := func() *shortage { return d.shortfall(together) }
		mayShed := func(short *shortage) bool { return d.claimsGiveWay(r, short) }
		short := d.makeRoom(context.Background(), check, mayShed)
		if short != nil {
			unreserve()
			d.refuseRequest(r, short)
			return nil, d.explain(short)
		}
	}
	// Clear the record that these destinations are full only if this request had no special rights. Webhook replies,
	// and messages that pass through or come from a ring of full relays, may use room that producers may not use. So
	// accepting them does not show that a producer's message would fit.
	if !r.reply && r.onward == nil && !r.inRing {
		d.clearRefusals(r.destinations...)
	}
	return unreserve, nil
}

// AppendSpare appends entries that nothing depends on, such as webhook history, to a journal. New messages must leave
// the size of one segment free under storage.max_bytes. These entries may use half of that free room, and are not
// written if they need more. The next request or Tidy then drops older entries to make room. AppendSpare returns no
// error, because the journal reports its own errors.
func (d *Dir) AppendSpare(j *journal.Journal, c journal.Commit) {
	limits := d.Limits()
	bytes := d.size()
	for i := range c.Entries {
		bytes += int64(len(c.Entries[i].Body))
	}
	if room, ok := d.volumeRoom(); bytes <= limits.MaxBytes-limits.segmentBytes()/2 && (!ok || room > 0) {
		_ = j.Append(c)
	}
}
