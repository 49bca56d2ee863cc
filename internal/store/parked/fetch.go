package parked

import (
	"cmp"
	"slices"

	"github.com/relay/relay/internal/store/journal"
)

// A want names one record that must be read from the parked store's journal: the place of its block, and which message
// it is for.
type want struct {
	at      journal.Place
	message int
}

// fetch reads from the journal the messages that the given slots of the index point to. It reads each block only once.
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

// A fetcher reads parked messages from the journal, in the journal's order. So a message's full copy is always read
// before a later change of its state.
type fetcher struct {
	decoder decoder
	slots   []slot
	records []record
	wants   []want // the records that are still to be read
}

// near is the largest gap, in bytes, that is cheaper to read through than to skip with
// a new scan.
const near = 64 << 10

// readRun reads the next block that holds a wanted parked message. In the same scan, it also reads the wanted blocks
// that follow, as long as each is close to the previous block in the file.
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

// take copies the wanted parked messages out of one journal entry. It reports false if the entry is damaged, or lacks
// one of the messages.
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
				// Copy the envelope, so that it does not keep the whole block in memory.
				r.Message.Envelope = r.Message.Clone()
			}
		}
	}
	return true
}
