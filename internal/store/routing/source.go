package routing

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

// A Source identifies a record at the relay that sent it here: by a lane, and a position in that relay's journal. The
// zero Source means that no relay waits for a receipt for the record.
type Source struct{ Lane, Position uint64 }

// Sources is a set of Source values: for each lane, the ranges of positions. A nil Sources is empty.
type Sources map[uint64]envelope.Runs

// Add adds a source, unless it is zero.
func (ss *Sources) Add(s Source) {
	if s.Lane != 0 {
		ss.AddRun(s.Lane, envelope.Run{First: s.Position, End: s.Position + 1})
	}
}

// AddRun adds a range of consecutive positions on a lane.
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

// Source returns the Source of the entry's i'th record. It is fastest if each call has a higher i than the last.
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

// AddSources adds to dst the Source of each of the entry's records that route includes. If pick is not nil, it adds
// only the records for whose journal position pick returns true.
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
