package parked

import (
	"cmp"
	"slices"

	"github.com/relay/relay/internal/store/journal"
)

// A want asks for one message's record from the block at a place in the journal.
type want struct {
	at      journal.Place
	message int
}

// fetch reads the messages of the given slots from the journal. It reads each block
// only once.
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

// A fetcher reads wanted records in the journal's order, so a message's put is always
// read before its update.
type fetcher struct {
	decoder decoder
	slots   []slot
	records []record
	wants   []want // the records that are still to be read
}

// near is the largest gap, in bytes, that is cheaper to read through than to skip with
// a new scan.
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

// take copies the wanted records out of one block. It reports false if the block is
// damaged or lacks a record.
func (f *fetcher) take(e *journal.Entry, wants []want) bool {
	if !f.decoder.decode(e) {
		return false
	}
	b := &f.decoder.block
	for _, w := range wants {
		i := len(b.records) - 1 // search backward: if a block updates a message twice, the last update wins
		for i >= 0 && b.records[i].Message.Ref != f.slots[w.message].ref {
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
				r.Message.Envelope = r.Message.Clone() // a copy does not keep the whole block in memory
			}
		}
	}
	return true
}
