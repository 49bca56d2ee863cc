package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// Errors for what there is no room for.
var (
	ErrFull     = errors.New("storage is full")
	ErrTooLarge = errors.New("more than storage.max_bytes allows") // even in an empty directory
)

// frameBytes is more than the journal adds to an entry with a few routes.
const frameBytes = 256

// A request asks for room on behalf of some destinations.
type request struct {
	bytes        int64
	destinations []string

	onward    []string // the destinations that pass on what another relay has sent
	divisible bool     // it has several messages from another relay, which sends fewer after a refusal
	reply     bool     // it is for the reply to a webhook's call
}

// atMost returns the same request for at most some bytes.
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

// Admit appends new messages if there is room for them, or if room can be made.
func (d *Dir) Admit(c journal.Commit) error { return d.admit(c, d.requestFor(&c)) }

// AdmitFromLink is Admit for a batch from another relay. forwards reports whether a destination is a relay too.
func (d *Dir) AdmitFromLink(c journal.Commit, forwards func(destination string) bool) error {
	r := d.requestFor(&c)
	for _, name := range r.destinations {
		if forwards(name) {
			r.onward = append(r.onward, name)
		}
	}
	r.divisible = len(c.Entries) > 1 || (len(c.Entries) == 1 && c.Entries[0].Count > 1)
	return d.admit(c, r)
}

func (d *Dir) admit(c journal.Commit, r request) error {
	free, err := d.reserve(r)
	if err != nil {
		return err
	}
	defer free()
	return d.Messages.Append(c)
}

// ReserveReply takes room for a reply to some destinations, until free is called.
func (d *Dir) ReserveReply(bytes int64, destinations []string) (free func(), _ error) {
	return d.reserve(request{bytes: bytes, destinations: destinations, reply: true})
}

// LeastReplyBytes returns a size of reply for which even a node that is full of calls has room.
func (d *Dir) LeastReplyBytes() int64 { return d.Limits().segmentBytes() / 8 }

func (d *Dir) reserve(r request) (free func(), _ error) {
	limit := d.Limits().MaxBytes
	if r.bytes > limit-limit/8 {
		return nil, fmt.Errorf("it needs %s of room, which is %w (%s)", size(r.bytes), ErrTooLarge, size(limit))
	}
	free = func() { d.admitted.Add(-r.bytes) }
	together := r // with all else that is on its way to the journal
	together.bytes = d.admitted.Add(r.bytes)
	if d.shortfall(together) != nil {
		check := func() *shortage { return d.shortfall(together) }
		mayShed := func(short *shortage) bool { return d.claimsGiveWay(r, short) }
		if short := d.makeRoom(context.Background(), check, mayShed); short != nil {
			free()
			d.refuseRequest(r, short)
			return nil, d.explain(short)
		}
	}
	if !r.reply && r.onward == nil { // those may take room that a producer may not
		d.hasRoom(r.destinations...)
	}
	return free, nil
}

// AppendSpare appends entries that nothing depends on to a journal, if they fit in half of what new
// messages leave free. The next request or Tidy drops older ones. Its errors are the
// journal's to report.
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
