package parked

import (
	"cmp"
	"slices"

	"github.com/relay/relay/internal/store/journal"
)

// A want is a record that a message needs from a block.
type want struct {
	at      journal.Place
	message int
}

// fetch reads the messages of some slots from the journal, each block once.
func (s *Store) fetch(slots []slot) ([]record, error) {
	if err := s.index.file.Err(); err != nil {
		return nil, err
	}
	wants := make([]want, 0, len(slots))
	for i := range slots {
		wants = append(wants, want{slots[i].body, i})
		if slots[i].status != slots[i].body {
			wants = append(wants, want{slots[i].status, i})
		}
	}
	slices.SortFunc(wants, func(a, b want) int { return cmp.Compare(a.at.Position, b.at.Position) })

	f := fetcher{slots: slots, records: make([]record, len(slots)), wants: wants}
	for len(f.wants) > 0 {
		if err := f.readRun(s.journal); err != nil {
			return nil, err
		}
	}
	return f.records, nil
}

// A fetcher fills records in the journal's order, in which an update follows its put.
type fetcher struct {
	decoder decoder
	slots   []slot
	records []record
	wants   []want // still to be read
}

// near is the distance within which reading on is cheaper than beginning again.
const near = 64 << 10

// readRun reads the first wanted block, and those that follow it closely.
func (f *fetcher) readRun(j *journal.Journal) error {
	for e, err := range j.Scan(f.wants[0].at, f.wants[len(f.wants)-1].at.Position+1) {
		if err != nil {
			return err
		}
		n := 0
		for n < len(f.wants) && f.wants[n].at.Position == e.Place.Position {
			n++
		}
		if e.Place.Position > f.wants[0].at.Position || (n > 0 && !f.take(e, f.wants[:n])) {
			break
		}
		f.wants = f.wants[n:]
		if len(f.wants) == 0 {
			return nil
		}
		if next := f.wants[0].at; n > 0 && (next.Segment != e.Place.Segment || next.Offset > e.End().Offset+near) {
			return nil
		}
	}
	return errLostBlock
}

// take meets wants from their block, and reports whether it could.
func (f *fetcher) take(e *journal.Entry, wants []want) bool {
	if !f.decoder.decode(e) {
		return false
	}
	b := &f.decoder.block
	for _, w := range wants {
		i := len(b.records) - 1 // of two updates in a block, the last counts
		for i >= 0 && b.records[i].Ref != f.slots[w.message].ref {
			i--
		}
		if i < 0 {
			return false
		}
		r := &f.records[w.message]
		if b.kind != kindPut {
			r.setStatus(&b.records[i])
		} else {
			*r = b.records[i]
			if len(wants) <= blockRecords/2 {
				r.Envelope = r.Clone() // or it would keep alive all that was read with it
			}
		}
	}
	return true
}
