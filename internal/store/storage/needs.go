package storage

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// needs say which records the destinations still need, as of one moment.
type needs struct {
	head uint64           // every record from this position on is needed
	by   map[string]*need // what each queue needs, by its name; a nil map means that every record is needed

	// withoutCopies, if set, means that some copies of forwarded messages are treated as not needed. That is done only
	// to estimate how much room dropping those copies would gain.
	withoutCopies bool
}

// A need says which records one queue needs: all from a certain position on, and some earlier ones, such as copies of
// forwarded messages. A record that has left the queue, as a parked one has, is never needed.
type need struct {
	from    uint64
	backlog Backlog
	skipped *positions.Bitmap // the records that have left the queue, as by parking; nil until first used
	kept    *positions.Bitmap // the records before the cursor that are still needed; nil until first used
}

func (d *Dir) needs() needs {
	// Read the journal's end (head) before the list of destinations (d.users). Otherwise a destination that is added
	// between the two reads could have records before that end, and those records would be freed.
	head := d.Messages.Head()
	ns := needs{head: head.Position}
	users := d.users.Load()
	if users.Backlogs == nil || d.pins.Load() > 0 {
		return ns
	}

	ns.by = map[string]*need{}
	for name, backlog := range users.Backlogs {
		ns.by[name] = &need{from: backlog.SavedPosition(), backlog: backlog}
		if fleet, ok := backlog.(Fleet); ok {
			for name, site := range fleet.Backlogs() {
				ns.by[name] = &need{from: site.SavedPosition(), backlog: site}
			}
		}
	}
	return ns
}

func (n *need) skips() *positions.Bitmap {
	if n.skipped == nil {
		n.skipped = n.backlog.Unneeded()
	}
	return n.skipped
}

func (n *need) keeps() *positions.Bitmap {
	if n.kept == nil {
		var queued *positions.Bitmap
		queued, n.kept = n.backlog.Kept()
		n.kept.AddAll(queued)
	}
	return n.kept
}

// firstNeeded returns the position before which no record is needed.
func (ns needs) firstNeeded() uint64 {
	first := ns.head
	for _, n := range ns.by {
		first = min(first, n.from, n.keeps().First())
	}
	return first
}

// needed returns a flag for each of an entry's records, set if the record is needed. It returns nil if no record is
// needed. The result all is true if every record that is routed to a destination is needed, so that the entry can stay
// unchanged.
func (ns needs) needed(e *journal.Entry) (needed []bool, all bool) {
	first := e.Place.Position
	end := e.End().Position
	if end > ns.head {
		return slices.Repeat([]bool{true}, e.Count), true
	}

	for k := range e.Routes {
		route := &e.Routes[k]
		n := ns.by[route.Destination]
		if n == nil || (n.from >= end && !n.keeps().Reader().Any(first, end)) {
			continue
		}
		skipped := n.skips().Reader()
		kept := n.keeps().Reader()
		for i := range e.Count {
			if p := first + uint64(i); route.Has(i) && !skipped.Has(p) && (p >= n.from || kept.Has(p)) {
				if needed == nil {
					needed = make([]bool, e.Count)
				}
				needed[i] = true
			}
		}
	}

	for k := 0; k < len(e.Routes) && needed != nil; k++ {
		if route := &e.Routes[k]; routing.IsDestination(route.Destination) {
			for i, isNeeded := range needed {
				if !isNeeded && route.Has(i) {
					return needed, false
				}
			}
		}
	}
	return needed, needed != nil
}

// filter returns a journal.Filter that keeps only the needed records. As the filter runs, it adds the positions of
// those records to kept.
func (ns needs) filter(kept *positions.Bitmap) journal.Filter {
	var unpacker envelope.Unpacker
	return func(e *journal.Entry) (*journal.Entry, error) {
		needed, all := ns.needed(e)
		for i, isNeeded := range needed {
			if isNeeded {
				kept.Add(e.Place.Position + uint64(i))
			}
		}
		switch {
		case needed == nil:
			return nil, nil
		case all:
			return e, nil
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return nil, err
		}
		return routing.Thin(e, envelopes, func(i int) bool { return needed[i] }), nil
	}
}

// neededBytes estimates how many bytes of an entry a rewrite would keep.
func (ns needs) neededBytes(e *journal.Entry, unpacker *envelope.Unpacker) int64 {
	needed, all := ns.needed(e)
	if needed == nil {
		return 0
	}
	if all {
		return e.Size()
	}
	envelopes, err := unpacker.Unpack(e.Body)
	if err != nil {
		return e.Size()
	}
	var kept, whole journal.Tally
	for i := range envelopes {
		if envelopes[i].ID == "" { // An earlier rewrite removed this record.
			continue
		}
		whole = whole.Plus(routing.Tally(&envelopes[i]))
		if needed[i] {
			kept = kept.Plus(routing.Tally(&envelopes[i]))
		}
	}
	body := int64(len(e.Body))
	return e.Size() - body + int64(float64(body)*float64(kept.Weight())/float64(max(whole.Weight(), 1)))
}
