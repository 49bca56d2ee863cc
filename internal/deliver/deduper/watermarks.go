package deduper

import (
	"cmp"
	"context"
	"slices"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// maxExceptions is the most positions in Watermarks.Except. If more messages are parked, the watermarks stop
// advancing.
const maxExceptions = 1024

// Watermarks say how far a node has delivered what it claimed. Every claim before a watermark is delivered, except
// the claims in Except, whose messages are parked or dead.
//
// There are two, because of the copies that wait on another node's claim:
//   - Own passes a waiting copy. Otherwise two nodes that each wait on a claim of the other would wait for ever.
//   - A waiting copy may later take its claim over, at a position that Own has passed. So it claims under a
//     takeover id, whose watermark is Takeover. Takeover passes no waiting copy.
type Watermarks struct {
	Own, Takeover uint64
	Except        []uint64 // in order
}

// takeoverID returns a second id for a journal.Epoch. A message of that epoch uses this id when it takes over another
// node's claim; see Watermarks.
func takeoverID(epoch uint64) uint64 { return ^epoch }

// watermarks returns the watermarks of a node whose sinks have nothing queued before a position. undelivered lists
// the earliest parked messages that hold a claim. waiting lists the earliest parked messages that wait on another
// node's claim. Both lists are sorted by Home.
func watermarks(before uint64, undelivered, waiting []routing.Lineage) Watermarks {
	if len(undelivered) > maxExceptions { // no claim lies before its record's home
		before = min(before, undelivered[maxExceptions].Home.Position())
	}
	w := Watermarks{Own: before, Takeover: before}
	for _, l := range undelivered {
		if l.Home == routing.Nowhere { // its claim could be anywhere
			return Watermarks{}
		}
		if claim := l.PossibleClaim().Position(); claim < before {
			w.Except = append(w.Except, claim)
		}
	}
	slices.Sort(w.Except)
	w.Except = slices.Compact(w.Except)
	if len(waiting) > 0 {
		w.Takeover = min(before, waiting[0].Home.Position())
	}
	return w
}

// ReadWatermarks returns the watermarks of a node whose sinks have nothing queued before a position.
func ReadWatermarks(ctx context.Context, store *parked.Store, sinks []string, before uint64) (Watermarks, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	first := func(from routing.Location, most int, states ...parked.State) ([]routing.Lineage, error) {
		match := func(destination string, state parked.State) bool {
			return slices.Contains(sinks, destination) && slices.Contains(states, state)
		}
		return store.Lineages(ctx, from, match, most)
	}
	undelivered, err := first(routing.Nowhere, maxExceptions+1, parked.Delayed, parked.Retrying, parked.Behind)
	if err != nil {
		return Watermarks{}, err
	}
	// This leaves out the dead letters of format 1. They have no home, and were published as delivered.
	dead, err := first(routing.LocationOf(0), maxExceptions+1, parked.Dead)
	if err != nil {
		return Watermarks{}, err
	}
	undelivered = append(undelivered, dead...)
	slices.SortFunc(undelivered, func(a, b routing.Lineage) int { return cmp.Compare(a.Home, b.Home) })
	waiting, err := first(routing.Nowhere, 1, parked.Contested)
	return watermarks(before, undelivered, waiting), err
}

// After returns w, raised where it is behind the published watermarks. A watermark never goes back.
func (w Watermarks) After(published Watermarks) Watermarks {
	if w.Own < published.Own {
		return published
	}
	w.Takeover = max(w.Takeover, published.Takeover)
	return w
}

// Equal reports whether w and v say the same.
func (w Watermarks) Equal(v Watermarks) bool {
	return w.Own == v.Own && w.Takeover == v.Takeover && slices.Equal(w.Except, v.Except)
}

// Covers reports whether w says that everything before a position is delivered.
func (w Watermarks) Covers(position uint64) bool { return w.unbroken(w.Takeover) >= position }

// unbroken returns position, which is one of w's watermarks, or w's first exception if that is lower.
func (w Watermarks) unbroken(position uint64) uint64 {
	if len(w.Except) > 0 {
		return min(position, w.Except[0])
	}
	return position
}

// progress returns what must be published for each epoch, given the watermarks that were published last.
func (w Watermarks) progress(epochs journal.Epochs, published Watermarks) (progress []dedupe.Progress) {
	add := func(id, position uint64) {
		n, _ := slices.BinarySearch(w.Except, position)
		progress = append(progress, dedupe.Progress{Epoch: id, Position: position, Except: w.Except[:n]})
	}
	for _, epoch := range epochs {
		if epoch.End > published.unbroken(published.Own) {
			add(epoch.ID, min(w.Own, epoch.End))
		}
		if epoch.End > published.unbroken(published.Takeover) {
			add(takeoverID(epoch.ID), min(w.Takeover, epoch.End))
		}
	}
	return progress
}

// Publish tells the group that this node is alive, and how far it has delivered what it claimed. Other nodes keep
// their copies of those messages until the watermarks pass them, or until this node falls silent.
//
// Publish leaves out the epochs that end at or before the position doubted, because damage may have destroyed their
// records. Other nodes see those epochs as silent, so their waiting copies take the claims over.
func (d *Deduper) Publish(ctx context.Context, w, published Watermarks, doubted uint64) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	damaged := func(e journal.Epoch) bool { return e.End <= doubted }
	epochs := slices.DeleteFunc(slices.Clone(d.journal.Epochs()), damaged)
	return d.store.Publish(ctx, w.progress(epochs, published))
}
