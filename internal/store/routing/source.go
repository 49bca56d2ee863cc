package routing

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

// A Source is where the relay that sent a record has it: a lane, and a position in that relay's
// journal. Its zero value stands for a record that nobody awaits a receipt for.
type Source struct{ Lane, Position uint64 }

// Sources are the sources of some records, by lane. A nil Sources is empty.
type Sources map[uint64]envelope.Runs

// Add adds a source, unless it is zero.
func (ss *Sources) Add(s Source) {
	if s.Lane != 0 {
		ss.AddRun(s.Lane, envelope.Run{First: s.Position, End: s.Position + 1})
	}
}

// AddRun adds a run of a lane.
func (ss *Sources) AddRun(lane uint64, r envelope.Run) {
	if *ss == nil {
		*ss = Sources{}
	}
	(*ss)[lane] = (*ss)[lane].Add(r.First, r.End)
}

// SetSources stores, on an entry of new messages, the position that each message has on its sender's lane.
func SetSources(e *journal.Entry, lane uint64, positions envelope.Runs) {
	addField(e, tagLane, positions.Append(wire.Uints(nil, lane), 0))
}

// Source returns the i'th record's source. It is quick when i rises from call to call.
func (ls *Lineages) Source(i int) Source {
	if i < len(ls.stored) {
		return ls.stored[i].Source
	}
	if i < ls.runStart {
		ls.run = 0
		ls.runStart = 0
	}
	for ; ls.run < len(ls.runs); ls.run++ {
		r := ls.runs[ls.run]
		if offset := uint64(i - ls.runStart); offset < r.Len() {
			return Source{ls.lane, r.First + offset}
		}
		ls.runStart += int(r.Len())
	}
	return Source{}
}

// AddSources adds to dst the source of each record that is on a route, and that pick accepts. A nil pick accepts
// every record.
func (ls *Lineages) AddSources(dst *Sources, route *journal.Route, pick func(position uint64) bool) {
	if ls.stored == nil && (ls.runs == nil || (len(route.Mask) == 0 && pick == nil)) {
		for _, r := range ls.runs {
			dst.AddRun(ls.lane, r)
		}
		return
	}
	for i := range ls.entry.Count {
		if route.Has(i) && (pick == nil || pick(ls.entry.Place.Position+uint64(i))) {
			dst.Add(ls.Source(i))
		}
	}
}
