package storage

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// holds say which records are needed, as of one moment.
type holds struct {
	head uint64           // all from here on are
	by   map[string]*hold // nil: all are

	withoutCopies bool // it is only to see what dropping copies would gain
}

// A hold is what one destination needs: its records from a position on, but for the skipped ones, and
// some earlier ones.
type hold struct {
	from    uint64
	holder  Backlog
	skipped *positions.Bitmap // nil until it is first needed, like kept
	kept    *positions.Bitmap
}

func (d *Dir) holds() holds {
	head := d.Messages.Head() // first, or a new destination could have records before it
	hs := holds{head: head.Position}
	users := d.users.Load()
	if users.Backlogs == nil || d.pins.Load() > 0 {
		return hs
	}
	hs.by = map[string]*hold{}
	for name, h := range users.Backlogs {
		hs.by[name] = &hold{from: h.SavedPosition(), holder: h}
		if fleet, ok := h.(Fleet); ok {
			for name, site := range fleet.Backlogs() {
				hs.by[name] = &hold{from: site.SavedPosition(), holder: site}
			}
		}
	}
	return hs
}

func (h *hold) skips() *positions.Bitmap {
	if h.skipped == nil {
		h.skipped = h.holder.Unneeded()
	}
	return h.skipped
}

func (h *hold) keeps() *positions.Bitmap {
	if h.kept == nil {
		var queued *positions.Bitmap
		queued, h.kept = h.holder.Kept()
		h.kept.AddAll(queued)
	}
	return h.kept
}

// passed returns the position before which no record is needed.
func (hs holds) passed() uint64 {
	passed := hs.head
	for _, h := range hs.by {
		passed = min(passed, h.from, h.keeps().First())
	}
	return passed
}

// needed says which of an entry's records are needed. It returns nil if none is, and whether all
// that any destination ever had are.
func (hs holds) needed(e *journal.Entry) (needed []bool, all bool) {
	first := e.Place.Position
	end := e.End().Position
	if end > hs.head {
		return slices.Repeat([]bool{true}, e.Count), true
	}
	for k := range e.Routes {
		route := &e.Routes[k]
		h := hs.by[route.Destination]
		if h == nil || (h.from >= end && !h.keeps().Reader().Any(first, end)) {
			continue
		}
		skipped := h.skips().Reader()
		kept := h.keeps().Reader()
		for i := range e.Count {
			if p := first + uint64(i); route.Has(i) && !skipped.Has(p) && (p >= h.from || kept.Has(p)) {
				if needed == nil {
					needed = make([]bool, e.Count)
				}
				needed[i] = true
			}
		}
	}
	for k := 0; k < len(e.Routes) && needed != nil; k++ {
		if route := &e.Routes[k]; routing.IsDestination(route.Destination) {
			for i, need := range needed {
				if !need && route.Has(i) {
					return needed, false
				}
			}
		}
	}
	return needed, needed != nil
}

// filter returns the filter that keeps the needed records, and adds their positions to kept.
func (hs holds) filter(kept *positions.Bitmap) journal.Filter {
	var unpacker envelope.Unpacker
	return func(e *journal.Entry) (*journal.Entry, error) {
		needed, all := hs.needed(e)
		for i, need := range needed {
			if need {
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

// neededBytes estimates what filter leaves of an entry.
func (hs holds) neededBytes(e *journal.Entry, unpacker *envelope.Unpacker) int64 {
	needed, all := hs.needed(e)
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
		if envelopes[i].ID == "" { // an earlier rewrite removed it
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
