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

// maxExceptions is the most parked messages of one kind that a Watermark lists. The two kinds are the messages that
// hold a claim, and the messages that wait on another node's claim. If there are more, the watermark stops advancing.
const maxExceptions = 1024

// A Watermark says how far a node has delivered what it claimed: every claim before Position, except those in Except.
type Watermark struct {
	Position uint64
	Except   []uint64 // in ascending order
}

// Watermarks are a node's two watermarks. Both list as exceptions the claims whose messages are parked or dead.
//
// There are two, because a record may have to wait while another node holds the claim on its message:
//   - Own moves past any number of such waiting records, and does not list them.
//   - A waiting record may later take the claim over, at a position that Own has already passed. So it claims under a
//     second id (see takeoverID), whose watermark is Takeover. Takeover lists the waiting records as exceptions.
//
// Neither stops at the first waiting record. Otherwise two nodes could each wait for ever on a later claim of the
// other.
type Watermarks struct{ Own, Takeover Watermark }

// DeliveredBefore returns the watermarks of a node that has delivered everything before a position.
func DeliveredBefore(position uint64) Watermarks {
	return Watermarks{Own: Watermark{Position: position}, Takeover: Watermark{Position: position}}
}

// takeoverID returns a second id for an epoch. A record of that epoch claims under this id when it takes over another
// node's claim. The second id has a watermark of its own, because the first id's watermark may already have passed the
// record.
func takeoverID(epoch uint64) uint64 { return ^epoch }

// watermarks computes a node's watermarks. No sink has a queued record before the given position. undelivered lists the
// earliest parked messages that hold a claim. waiting lists the earliest parked messages that wait on another node's
// claim. Both lists are sorted by Home, the position where a message was first stored.
func watermarks(before uint64, undelivered, waiting []routing.Lineage) Watermarks {
	own := Watermark{Position: before}.excepting(undelivered)
	return Watermarks{Own: own, Takeover: own.excepting(waiting)}
}

// excepting returns w, changed so that it does not count some parked messages as delivered. The messages are sorted by
// Home, the position where a message was first stored.
func (w Watermark) excepting(messages []routing.Lineage) Watermark {
	// Too many exceptions: stop the watermark at the Home (original position) of the first message that does not fit.
	// That is safe, because a claim's position is never lower than its record's Home.
	if len(messages) > maxExceptions {
		w.Position = min(w.Position, messages[maxExceptions].Home.Position())
	}
	except := slices.Clone(w.Except)
	for _, l := range messages {
		if l.Home == routing.Nowhere { // the message's original position is unknown, so its claim could be anywhere
			return Watermark{}
		}
		except = append(except, l.PossibleClaim().Position())
	}
	slices.Sort(except)
	w.Except = slices.Compact(except)
	return w.upTo(w.Position)
}

// upTo returns the part of w that lies before a position.
func (w Watermark) upTo(position uint64) Watermark {
	position = min(position, w.Position)
	n, _ := slices.BinarySearch(w.Except, position)
	if n == 0 {
		return Watermark{Position: position}
	}
	return Watermark{Position: position, Except: w.Except[:n]}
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
	waiting, err := first(routing.Nowhere, maxExceptions+1, parked.Contested)
	return watermarks(before, undelivered, waiting), err
}

// After returns w, raised where it is behind the published watermarks. A watermark never goes back.
func (w Watermarks) After(published Watermarks) Watermarks {
	return Watermarks{Own: w.Own.after(published.Own), Takeover: w.Takeover.after(published.Takeover)}
}

func (w Watermark) after(published Watermark) Watermark {
	if w.Position < published.Position {
		return published
	}
	return w
}

// Equal reports whether w and v have the same positions and the same exceptions.
func (w Watermarks) Equal(v Watermarks) bool {
	return w.Own.equal(v.Own) && w.Takeover.equal(v.Takeover)
}

func (w Watermark) equal(v Watermark) bool {
	return w.Position == v.Position && slices.Equal(w.Except, v.Except)
}

// Covers reports whether w says that everything before a position is delivered.
func (w Watermarks) Covers(position uint64) bool { return w.Takeover.unbroken() >= position }

// unbroken returns the position before which every claim is delivered, with no exception.
func (w Watermark) unbroken() uint64 {
	if len(w.Except) > 0 {
		return w.Except[0]
	}
	return w.Position
}

// progress returns what must be published to the group for each journal.Epoch (a range of records that one process
// wrote). It leaves out the ranges that published, the last published watermarks, already covers fully.
func (w Watermarks) progress(epochs journal.Epochs, published Watermarks) (progress []dedupe.Progress) {
	add := func(id uint64, mark Watermark) {
		progress = append(progress, dedupe.Progress{Epoch: id, Position: mark.Position, Except: mark.Except})
	}
	for _, epoch := range epochs {
		if epoch.End > published.Own.unbroken() {
			add(epoch.ID, w.Own.upTo(epoch.End))
		}
		if epoch.End > published.Takeover.unbroken() {
			add(takeoverID(epoch.ID), w.Takeover.upTo(epoch.End))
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
