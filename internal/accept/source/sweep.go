package source

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/tickets"
)

const (
	// After each page, the sweep rests for sweepRest times as long as the page took. So it uses about 2% of the time.
	sweepRest = 50
	// sweepPause is the least time from the end of one pass over the source to the start of the next.
	sweepPause = time.Second

	// A page of the sweep should take about sweepPageTime, because no new item is read meanwhile.
	sweepPageTime  = 50 * time.Millisecond
	leastSweepPage = 16
	mostSweepPage  = 4096
)

// A sweep goes over all the items at a source, a page at a time, and compares them with the open tickets. It finds the
// two things that a poll cannot: an item that has gone or changed, and a new item at a number that polls no longer
// search.
type sweep struct {
	from  int64 // the Seq number at which the next page begins
	limit int   // how many items the next page lists
	due   time.Time
}

func newSweep() sweep { return sweep{from: math.MinInt64, limit: leastSweepPage} }

// advance moves the sweep past a page that ended at the Seq number through, and that took the given time.
func (s *sweep) advance(through int64, took time.Duration) {
	if took > 2*sweepPageTime {
		s.limit = max(s.limit/2, leastSweepPage)
	} else if took < sweepPageTime && through != math.MaxInt64 {
		s.limit = min(4*s.limit, mostSweepPage)
	}

	rest := sweepRest * took
	if through == math.MaxInt64 {
		s.from = math.MinInt64
		rest = max(rest, sweepPause)
	} else {
		s.from = through + 1
	}
	s.due = time.Now().Add(rest)
}

// verify sweeps the whole source without a rest. It is called each time the lock is taken, because another relay may
// have delivered and deleted items meanwhile.
func (rd *reader) verify(ctx context.Context) error {
	stale := &positions.Bitmap{}
	for done := rd.runner.book.Len() == 0; !done; {
		through, err := rd.compare(ctx, stale)
		if err != nil {
			return err
		}
		done = through == math.MaxInt64
	}
	_, err := rd.runner.giveUp(ctx, stale)
	return err
}

// sweepPage sweeps one page, and drops the copies of the items that have gone or changed.
func (rd *reader) sweepPage(ctx context.Context) error {
	stale := &positions.Bitmap{}
	if _, err := rd.compare(ctx, stale); err != nil {
		return err
	}
	dropped, err := rd.runner.giveUp(ctx, stale)
	if dropped {
		// The source may have been restored or emptied, so that new items have old numbers.
		rd.unseen.rewind(math.MinInt64)
	}
	return err
}

// compare lists the sweep's next page. It adds to stale the position of each ticket whose item has gone or changed, and
// makes the next poll find each item that was never read. It returns the Seq number at which the page ends.
func (rd *reader) compare(ctx context.Context, stale *positions.Bitmap) (through int64, err error) {
	began := time.Now()
	from := rd.sweep.from
	query := Query{Ranges: []Range{{from, math.MaxInt64}}, Limit: rd.sweep.limit, Sums: true}
	listing, err := rd.source.List(ctx, query)
	if err != nil {
		return 0, err
	}
	through = lastSearched(listing, query.Limit)
	heads := listing.Heads

	seqs := seqsOf(heads)
	known := make([]bool, len(heads))
	present := func(ref Ref) bool {
		i, found := slices.BinarySearch(seqs, ref.Seq)
		if !found || heads[i].Sum != ref.Sum {
			return false
		}
		known[i] = true
		return true
	}
	maps.DeleteFunc(rd.oversized, func(seq int64, sum uint64) bool {
		return from <= seq && seq <= through && !present(Ref{Seq: seq, Sum: sum})
	})
	err = rd.runner.book.Between(from, through, func(t tickets.Ticket) {
		if !present(t.Ref) {
			stale.Add(t.Position)
		}
	})

	for i, head := range heads {
		if !known[i] && !rd.waiting.blocks(head.Seq, head.Topic) {
			rd.unseen.add(head.Seq)
		}
	}
	rd.sweep.advance(through, time.Since(began))
	return through, err
}
