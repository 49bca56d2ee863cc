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

// maxExceptions is the most positions in Watermarks.Except, which lists the claims of parked messages. If more messages
// are parked, the watermarks stop advancing.
const maxExceptions = 1024

// Watermarks say how far a node has delivered what it claimed. Every claim before a watermark is delivered, except
// the claims in Except, whose messages are parked or dead.
//
// There are two watermarks, because a record may have to wait while another node holds the claim on its message:
//   - Own moves past such a waiting record. Otherwise two nodes that each wait on a claim of the other would wait
//     for ever.
//   - A waiting record may later take the claim over, at a position that Own has already passed. So it claims under a
//     second id (see takeoverID), whose watermark is Takeover. Takeover never moves past a waiting record.
type Watermarks struct {
	Own, Takeover uint64
	Except        []uint64 // the positions of the claims whose messages are parked or dead, in ascending order
}

// takeoverID returns a second id for a journal.Epoch (a range of records that one process wrote). A record in that
// range claims under this id when it takes over another node's claim; see Watermarks.
func takeoverID(epoch uint64) uint64 { return ^epoch }

// watermarks computes a node's watermarks. No sink has a queued record before the given position. undelivered lists the
// earliest parked messages that hold a claim. waiting lists the earliest parked messages that wait on another node's
// claim. Both lists are sorted by Home, the position where a message was first stored.
func watermarks(before uint64, undelivered, waiting []routing.Lineage) Watermarks {
	// Too many exceptions: stop the watermarks at the Home (original position) of the first message that does not fit.
	// That is safe, because a claim's position is never lower than its record's Home.
	if len(undelivered) > maxExceptions {
		before = min(before, undelivered[maxExceptions].Home.Position())
	}
	w := Watermarks{Own: before, Takeover: before}
	for _, l := range undelivered {
		if l.Home == routing.Nowhere { // the message's original position is unknown, so its claim could be anywhere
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

// ReadWatermarks computes a node's watermarks from its parked messages. The given sinks must have nothing queued before
// the given position.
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
	// Starting at position 0 leaves out the dead letters from version 1 of the storage format. Their original position
	// (Home) is unknown, and the group was already told that they are delivered.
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

// Equal reports whether w and v have the same positions and the same exceptions.
func (w Watermarks) Equal(v Watermarks) bool {
	return w.Own == v.Own && w.Takeover == v.Takeover && slices.Equal(w.Except, v.Except)
}

// Covers reports whether w says that everything before a position is delivered.
func (w Watermarks) Covers(position uint64) bool { return w.unbroken(w.Takeover) >= position }

// unbroken returns the position before which every claim is delivered, with no exception. That is the lower of
// position, which is one of w's two watermarks, and the first entry of w.Except.
func (w Watermarks) unbroken(position uint64) uint64 {
	if len(w.Except) > 0 {
		return min(position, w.Except[0])
	}
	return position
}

// progress returns what must be published to the group for each journal.Epoch (a range of records that one process
// wrote). It leaves out the ranges that published, the last published watermarks, already covers fully.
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

// Publish tells the group that this node is alive, and how far it has delivered the messages that it claimed. Other
// nodes keep their copies of those messages until the watermarks pass the claims, or until this node stops publishing.
//
// Disk damage may have destroyed records up to the position doubted. So Publish leaves out each journal.Epoch (a range
// of records that one process wrote) that ends at or before doubted. Other nodes treat those ranges like a node that
// has stopped, and take over their claims.
func (d *Deduper) Publish(ctx context.Context, w, published Watermarks, doubted uint64) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	damaged := func(e journal.Epoch) bool { return e.End <= doubted }
	epochs := slices.DeleteFunc(slices.Clone(d.journal.Epochs()), damaged)
	return d.store.Publish(ctx, w.progress(epochs, published))
}
