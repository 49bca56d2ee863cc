package source

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/tickets"
)

const (
	deleteItems = 8192 // the most items that one call to Source.Delete is given
	// gather is how long the settler lets receipts collect before it deletes, so that a trickle of deliveries does not
	// cost the source one deletion each.
	gather = 20 * time.Millisecond
)

// A settler follows the receipts of a source's messages. It deletes the item of each message that is settled. If a
// message is missing, it has the reader take the item again. One goroutine runs it, whether or not the relay has the
// lock.
type settler struct {
	source   Source
	book     *tickets.Book
	receipts *receipts.Tracker
	watcher  *receipts.Watcher
	changed  chan struct{} // has a value when the watcher may have news

	mu          sync.Mutex
	stored      uint64 // the position after the last message that has been stored
	missing     bool   // set if some item must be read again, because its message is missing
	missingFrom int64  // the lowest Seq of such an item

	// Only the settler's goroutine uses the fields below.
	settled      positions.Bitmap // the positions of the tickets whose items are to be deleted
	postponed    positions.Bitmap // like settled, for the items that could not be deleted at the last try
	unreconciled bool             // the last result of receipts.Tracker.Unreconciled
}

func newSettler(source Source, book *tickets.Book, tracker *receipts.Tracker) *settler {
	s := &settler{source: source, book: book, receipts: tracker, changed: make(chan struct{}, 1)}
	s.unreconciled = tracker.Unreconciled()
	s.watcher = tracker.NewWatcher(func() {
		select {
		case s.changed <- struct{}{}:
		default:
		}
	})
	return s
}

// follow tells the settler that the messages at some positions of the book's lane are stored.
func (s *settler) follow(stored envelope.Run) {
	s.mu.Lock()
	s.stored = max(s.stored, stored.End)
	s.mu.Unlock()
	s.watcher.Watch(s.book.Lane())
	s.watcher.Recheck(stored)
}

// takeMissing reports whether any message has gone missing since the last call. from is the lowest Seq of their items.
func (s *settler) takeMissing() (from int64, missing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	missing = s.missing
	s.missing = false
	return s.missingFrom, missing
}

// run deletes items until ctx ends. It calls report with the result of each try. An item that could not be deleted is
// tried again after retryEvery.
func (s *settler) run(ctx context.Context, retryEvery time.Duration, report func(error)) {
	retry := time.NewTicker(retryEvery)
	defer retry.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
			sleep(ctx, gather)
		case <-retry.C:
			s.upkeep()
		}

		tried, err := s.settle(ctx)
		if ctx.Err() == nil && (tried || s.postponed.Empty()) {
			report(err)
		}
		if err != nil {
			sleep(ctx, retryEvery)
		}
	}
}

// upkeep does the work that no receipt prompts.
func (s *settler) upkeep() {
	s.settled.AddAll(&s.postponed)
	s.postponed = positions.Bitmap{}

	// After damage, the tracker calls nothing settled until a reconciliation has ended, and it gives no news of that
	// end.
	if s.unreconciled && !s.receipts.Unreconciled() {
		s.unreconciled = false
		s.watcher.Recheck(envelope.Run{First: s.book.First(), End: s.storedEnd()})
	}
	s.receipts.Freed(s.book.Lane(), s.book.First())
	_ = s.book.Tidy() // A failure only wastes some room until the next try.
}

func (s *settler) storedEnd() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stored
}

// settle acts on the receipts that have come since its last call. It reports whether it tried to delete anything.
func (s *settler) settle(ctx context.Context) (tried bool, err error) {
	s.readReceipts()
	for err == nil && !s.settled.Empty() {
		tried = true
		err = s.deleteSome(ctx)
	}
	return tried, err
}

// readReceipts adds the newly settled messages to s.settled, and passes the missing messages on to the reader.
func (s *settler) readReceipts() {
	missing := &positions.Bitmap{}
	for {
		receipt := s.watcher.Take(s.storedEnd())
		if len(receipt.Spans) == 0 {
			break
		}
		for run, state := range receipt.All {
			if state.Settled() {
				s.settled.AddRun(run)
			} else if state.Missing() {
				missing.AddRun(run)
			}
		}
	}
	s.book.KeepOpen(&s.settled)
	s.book.KeepOpen(missing)
	if !missing.Empty() {
		s.readAgain(missing)
	}
}

// readAgain has the reader take the items of the tickets at the given positions again.
func (s *settler) readAgain(at *positions.Bitmap) {
	from := int64(math.MaxInt64)
	err := s.book.At(at, func(t tickets.Ticket) { from = min(from, t.Seq) })
	if err != nil {
		from = math.MinInt64
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.missing {
		from = min(from, s.missingFrom)
	}
	s.missing = true
	s.missingFrom = from
}

// deleteSome deletes the items of the first tickets in s.settled, and closes those tickets.
func (s *settler) deleteSome(ctx context.Context) error {
	at := firstOf(&s.settled, deleteItems)
	s.settled.RemoveAll(at)
	var refs []Ref
	var places []uint64
	err := s.book.At(at, func(t tickets.Ticket) {
		refs = append(refs, t.Ref)
		places = append(places, t.Position)
	})
	var busy []Ref
	if err == nil && len(refs) > 0 {
		busy, err = s.source.Delete(ctx, refs)
	}
	if err != nil {
		s.postponed.AddAll(at)
		return err
	}

	isBusy := map[Ref]bool{}
	for _, ref := range busy {
		isBusy[ref] = true
	}
	for i, ref := range refs {
		if isBusy[ref] {
			s.postponed.Add(places[i])
		}
	}
	at.RemoveAll(&s.postponed)
	s.book.Close(at)
	return nil
}

// firstOf returns the n lowest positions in b, or all of them if b has fewer.
func firstOf(b *positions.Bitmap, n uint64) *positions.Bitmap {
	first := &positions.Bitmap{}
	for position := range b.Reader().All(b.First(), b.End()) {
		if first.Len() == n {
			break
		}
		first.Add(position)
	}
	return first
}
