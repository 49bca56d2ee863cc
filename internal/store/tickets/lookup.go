package tickets

import (
	"slices"

	"github.com/relay/relay/internal/store/positions"
)

// Len returns how many tickets are open.
func (b *Book) Len() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open.Len()
}

// First returns the position of the oldest open ticket. If none is open, it returns the position of the next ticket.
func (b *Book) First() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return min(b.open.First(), b.next)
}

// Open returns the positions of the open tickets.
func (b *Book) Open() *positions.Bitmap {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.open.Clone()
}

// KeepOpen removes from the given set each position that has no open ticket (one whose item is not deleted yet).
func (b *Book) KeepOpen(at *positions.Bitmap) {
	b.mu.Lock()
	defer b.mu.Unlock()
	at.KeepOnly(b.open, 0)
}

// At calls visit with each open ticket at the given positions, in order of position. visit must not use b.
func (b *Book) At(at *positions.Bitmap, visit func(Ticket)) error {
	wanted := at.Reader()
	mayHave := func(f *file) bool { return wanted.Any(f.first, f.positions().End) }
	return b.each(mayHave, func(t Ticket) {
		if wanted.Has(t.Position) {
			visit(t)
		}
	})
}

// Find looks items up by their sequence numbers, which must be in rising order. It returns the position of the newest
// open ticket for each item that has one.
func (b *Book) Find(seqs []int64) (map[int64]uint64, error) {
	found := map[int64]uint64{}
	mayHave := func(f *file) bool {
		i, _ := slices.BinarySearch(seqs, f.lowest)
		return i < len(seqs) && seqs[i] <= f.highest
	}
	err := b.each(mayHave, func(t Ticket) {
		if _, wanted := slices.BinarySearch(seqs, t.Seq); wanted {
			found[t.Seq] = t.Position
		}
	})
	return found, err
}

// Between calls visit with each open ticket whose item has a sequence number from first to last, both included. visit
// must not use the book of tickets.
func (b *Book) Between(first, last int64, visit func(Ticket)) error {
	mayHave := func(f *file) bool { return f.lowest <= last && first <= f.highest }
	return b.each(mayHave, func(t Ticket) {
		if first <= t.Seq && t.Seq <= last {
			visit(t)
		}
	})
}

// each calls visit with every open ticket in the files for which pick returns true. It reads no other file.
func (b *Book) each(pick func(*file) bool, visit func(Ticket)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, f := range b.files {
		if !pick(f) {
			continue
		}
		tickets, err := b.readOpen(f)
		if err != nil {
			return err
		}
		for _, t := range tickets {
			visit(t)
		}
	}
	return nil
}

// readOpen returns the open tickets in a file. The caller holds b.mu.
func (b *Book) readOpen(f *file) ([]Ticket, error) {
	open := b.open.Reader()
	if !open.Any(f.first, f.positions().End) {
		return nil, nil
	}
	tickets, err := b.store.read(b.lane, f)
	return slices.DeleteFunc(tickets, func(t Ticket) bool { return !open.Has(t.Position) }), err
}
