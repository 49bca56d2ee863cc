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

const maxExceptions = 1024

// Watermarks are the positions before which a node has delivered all that it claimed, but for the
// claims in Except, whose messages are parked or dead.
//
// Own passes copies that wait on another node, or two nodes that each hold a copy of the other's
// claim would wait for each other for ever. So it cannot cover a claim that such a copy takes over
// later. Those claims are made under a takeover id, and Takeover passes no waiting copy.
type Watermarks struct {
	Own, Takeover uint64
	Except        []uint64 // in order
}

// takeoverID returns the name under which an epoch's waiting copies take claims over.
func takeoverID(epoch uint64) uint64 { return ^epoch }

// watermarks returns those of a node whose sinks' queues hold nothing before a position. undelivered
// and waiting are its first parked messages of either kind, by Home.
func watermarks(before uint64, undelivered, waiting []routing.Lineage) Watermarks {
	if len(undelivered) > maxExceptions { // no claim lies before its record's home
		before = min(before, undelivered[maxExceptions].Home-1)
	}
	w := Watermarks{Own: before, Takeover: before}
	for _, l := range undelivered {
		if l.Home == 0 { // its claim could be anywhere
			return Watermarks{}
		}
		if l.Claim != 0 && l.Claim <= before {
			w.Except = append(w.Except, l.Claim-1)
		}
	}
	slices.Sort(w.Except)
	w.Except = slices.Compact(w.Except)
	if len(waiting) > 0 {
		w.Takeover = min(before, max(waiting[0].Home, 1)-1)
	}
	return w
}

// ReadWatermarks returns the watermarks of a node whose sinks' queues hold nothing before a position.
func ReadWatermarks(ctx context.Context, store *parked.Store, sinks []string, before uint64) (Watermarks, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	first := func(from uint64, most int, states ...parked.State) ([]routing.Lineage, error) {
		return store.Lineages(
			ctx,
			from,
			func(d string, s parked.State) bool { return slices.Contains(sinks, d) && slices.Contains(states, s) },
			most,
		)
	}
	undelivered, err := first(0, maxExceptions+1, parked.Delayed, parked.Retrying, parked.Behind)
	if err != nil {
		return Watermarks{}, err
	}
	dead, err := first(
		1,
		maxExceptions+1,
		parked.Dead,
	) // those of format 1 have no home, and were published as delivered
	if err != nil {
		return Watermarks{}, err
	}
	undelivered = append(undelivered, dead...)
	slices.SortFunc(undelivered, func(a, b routing.Lineage) int { return cmp.Compare(a.Home, b.Home) })
	waiting, err := first(0, 1, parked.Contested)
	return watermarks(before, undelivered, waiting), err
}

// After returns w, or as much of it as does not go back on what was published.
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

// unbroken returns the position before which there is no exception, given one of w's own.
func (w Watermarks) unbroken(position uint64) uint64 {
	if len(w.Except) > 0 {
		return min(position, w.Except[0])
	}
	return position
}

// progress returns what the group has yet to hear, given the last watermarks that it heard.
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

// Publish tells the group how far this node has delivered what it claimed, and that it is alive.
// Other nodes hold their copies of those messages until they hear the one or miss the other.
//
// It says nothing of the epochs that end by doubted, since damage may have taken their records. Those fall
// silent, and the copies that wait on them take their claims over.
func (d *Deduper) Publish(ctx context.Context, w, published Watermarks, doubted uint64) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	epochs := slices.DeleteFunc(
		slices.Clone(d.journal.Epochs()),
		func(e journal.Epoch) bool { return e.End <= doubted },
	)
	return d.store.Publish(ctx, w.progress(epochs, published))
}
