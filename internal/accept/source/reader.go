package source

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
)

const (
	pageItems = 8192    // the most items that one listing has
	readBytes = 2 << 20 // about the most payload that one commit stores
)

// A reader finds a source's new items and stores them. It lasts for as long as the relay has the source's lock, and one
// goroutine uses it.
type reader struct {
	runner  *Runner
	source  Source
	unseen  unseen
	waiting waiting
	sweep   sweep

	// oversized has the Sum of each item that is too large to store, by Seq. Such an item is not read again until it
	// changes.
	oversized map[int64]uint64
	again     map[int64]missingMessage // the items of the current page that are being read again, by Seq
	// fitted is about how many items fit in one commit, going by the last items that were read.
	fitted int
}

// A missingMessage is a message that was stored, but that this node or a relay further on no longer has.
type missingMessage struct {
	position uint64 // the position of the message's ticket
	claimed  bool   // set if the message may still have a claim in dedupe, which its next copy must ignore
}

func newReader(r *Runner) *reader {
	rd := &reader{runner: r, source: r.opts.Source, sweep: newSweep(), fitted: 64}
	rd.oversized = map[int64]uint64{}
	rd.again = map[int64]missingMessage{}
	rd.unseen.rewind(math.MinInt64)
	return rd
}

// run reads the source until ctx ends or something fails.
func (rd *reader) run(ctx context.Context) error {
	for ctx.Err() == nil {
		more, err := rd.step(ctx)
		if err != nil {
			return err
		}
		rd.runner.status.reading(rd.waiting.cause(), rd.oversized)
		if !more {
			sleep(ctx, rd.runner.opts.Poll)
		}
	}
	return ctx.Err()
}

// step takes one page of new items, and one page of the items that waited for room. It then moves the sweep on. It
// reports whether more items can be taken at once.
func (rd *reader) step(ctx context.Context) (more bool, err error) {
	if from, missing := rd.runner.settler.takeMissing(); missing {
		rd.unseen.rewind(from)
	}
	if from, changed := rd.waiting.reroute(rd.runner.opts.Intake.Table()); changed {
		rd.unseen.rewind(from)
	}
	// If no item is known to be at the source, a search of everything is cheap, and misses nothing.
	empty := rd.runner.book.Len() == 0 && len(rd.oversized) == 0 && rd.waiting.cause() == nil
	if empty {
		rd.unseen.rewind(math.MinInt64)
	}

	through, err := rd.takePage(ctx, rd.unseen.ranges(), pageItems)
	if err != nil {
		return false, err
	}
	catchingUp, err := rd.catchUp(ctx)
	if err != nil {
		return false, err
	}
	if !empty && !time.Now().Before(rd.sweep.due) {
		err = rd.sweepPage(ctx)
	}
	return through != math.MaxInt64 || catchingUp, err
}

// catchUp tries one page of the items that wait for room, if any are due. It reports whether more may be due at once.
func (rd *reader) catchUp(ctx context.Context) (more bool, err error) {
	due, destinations := rd.waiting.lift()
	if due == nil {
		return false, nil
	}
	// The gaps are searched too, in the same listing. Otherwise an item could overtake one that has just filled a gap.
	through, err := rd.takePage(ctx, rd.unseen.rangesAndFrom(due.from), due.limit)
	if err == nil && through != math.MaxInt64 {
		rd.waiting.resume(due, destinations, through)
	}
	return true, err
}

// takePage lists up to limit items in the given ranges, and stores those that are new. It returns the Seq number up to
// which it has searched the ranges, which is math.MaxInt64 if it has reached their end.
func (rd *reader) takePage(ctx context.Context, ranges []Range, limit int) (through int64, err error) {
	listing, err := rd.source.List(ctx, Query{Ranges: ranges, Limit: limit})
	if err != nil {
		return 0, err
	}
	heads, err := rd.unread(ctx, listing.Heads)
	for err == nil && len(heads) > 0 {
		heads, err = rd.takeSome(ctx, heads)
	}
	through = lastSearched(listing, limit)
	rd.unseen.see(listing, through)
	return through, err
}

// lastSearched returns the Seq number up to which a listing, made with the given limit, has every item.
func lastSearched(listing Listing, limit int) int64 {
	if len(listing.Heads) < limit {
		return math.MaxInt64
	}
	return listing.Heads[len(listing.Heads)-1].Seq
}

// unread returns the heads of the items that must be read. Those are the items that have no ticket, and the items whose
// messages are missing. It leaves out an item that is known to be too large.
func (rd *reader) unread(ctx context.Context, heads []Head) (unread []Head, err error) {
	clear(rd.again)
	if len(heads) == 0 {
		return nil, nil
	}
	ticketed, err := rd.runner.book.Find(seqsOf(heads))
	if err != nil {
		return nil, err
	}
	at := &positions.Bitmap{}
	for _, position := range ticketed {
		at.Add(position)
	}
	states := rd.runner.states(at)

	for _, head := range heads {
		position, hasTicket := ticketed[head.Seq]
		_, oversized := rd.oversized[head.Seq]
		missing := hasTicket && states.At(position).Missing()
		if missing {
			rd.again[head.Seq] = missingMessage{position, states.At(position) == envelope.Lost}
		}
		if !oversized && (missing || !hasTicket) {
			unread = append(unread, head)
		}
	}
	// A message that is missing at one destination may still have a copy at another.
	return unread, rd.runner.dropCopies(ctx, positionsWith(states, envelope.State.Missing))
}

// takeSome reads and stores the first few items in heads, apart from those that must wait for room. It returns the
// heads that it has not dealt with.
func (rd *reader) takeSome(ctx context.Context, heads []Head) (rest []Head, err error) {
	heads = slices.DeleteFunc(heads, func(h Head) bool { return rd.waiting.blocks(h.Seq, h.Topic) })
	if len(heads) == 0 {
		return nil, nil
	}

	// Ask for few more items than will fit, because a source may have to measure every item that is asked for.
	bytes := min(readBytes, rd.runner.opts.Intake.BatchBytes())
	asked := heads[:min(len(heads), 4*rd.fitted, max(bytes/leastItemBytes, 1))]
	items, done, err := rd.source.Read(ctx, seqsOf(asked), bytes)
	if err != nil {
		return nil, err
	}
	if done < len(asked) || done > rd.fitted {
		rd.fitted = done
	}
	return heads[done:], rd.store(items)
}

func seqsOf(heads []Head) []int64 {
	seqs := make([]int64, len(heads))
	for i, head := range heads {
		seqs[i] = head.Seq
	}
	return seqs
}
