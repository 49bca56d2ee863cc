package source

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/relay/relay/internal/store/routing"
)

// roomRetry is how often an item that found no room is tried again.
const roomRetry = 500 * time.Millisecond

// waiting records which destinations have items that stay unread at the source, because the node had no room for them.
// The items of other destinations go on.
//
// Items that share a destination are stored in the source's order. So once an item waits, every later item for any of
// its destinations waits too. Only one Seq number is kept for each destination, however many items or topics wait.
type waiting struct {
	table routing.Table    // says which destinations take a topic
	by    map[string]*wait // by destination
}

// A wait says from which item on a destination's items are unread, and when to try them again.
type wait struct {
	from  int64 // the Seq of the first unread item
	cause error // the node's refusal
	retry time.Time
	limit int // how many items the next try lists
}

// destinations returns the names of the destinations that take a topic.
func (w *waiting) destinations(topic string) (names []string) {
	for i := range w.table {
		if rule := &w.table[i]; rule.Takes(topic) {
			names = append(names, rule.Destination)
		}
	}
	if names == nil {
		return []string{routing.Unrouted}
	}
	return names
}

// refuse makes an item wait, because the node had no room for it.
func (w *waiting) refuse(seq int64, topic string, cause error) {
	for _, name := range w.destinations(topic) {
		if old := w.by[name]; old == nil || seq < old.from {
			w.set(name, &wait{from: seq, cause: cause, retry: time.Now().Add(roomRetry), limit: 1})
		}
	}
}

func (w *waiting) set(destination string, to *wait) {
	if w.by == nil {
		w.by = map[string]*wait{}
	}
	w.by[destination] = to
}

// blocks reports whether an item must wait behind an earlier item. If so, all of the item's destinations now wait.
func (w *waiting) blocks(seq int64, topic string) bool {
	if len(w.by) == 0 {
		return false
	}
	for _, name := range w.destinations(topic) {
		if ahead := w.by[name]; ahead != nil && ahead.from <= seq {
			w.refuse(seq, topic, ahead.cause)
			return true
		}
	}
	return false
}

// lift ends the wait that has been due for the longest time, so that its items can be tried again. It also ends every
// other wait that begins at the same item. It returns the wait and its destinations, or nil if no wait is due.
func (w *waiting) lift() (due *wait, destinations []string) {
	for _, candidate := range w.by {
		if due == nil || candidate.retry.Before(due.retry) {
			due = candidate
		}
	}
	if due == nil || time.Now().Before(due.retry) {
		return nil, nil
	}
	for name, other := range w.by {
		if other.from == due.from {
			destinations = append(destinations, name)
			delete(w.by, name)
		}
	}
	return due, destinations
}

// resume is called when a try that began with lift has dealt with the items up to through, and more may follow. The
// lifted destinations that still have room wait from the next item on. Their next try is due at once, and is larger.
func (w *waiting) resume(lifted *wait, destinations []string, through int64) {
	next := &wait{
		from:  max(lifted.from, through+1),
		cause: lifted.cause,
		retry: time.Now(),
		limit: min(8*lifted.limit, pageItems),
	}
	for _, name := range destinations {
		if w.by[name] == nil {
			w.set(name, next)
		}
	}
}

// reroute sets the routing table. If its topics have changed, the waiting items may now have other destinations. Then
// reroute ends every wait, and returns true and the Seq number from which the source must be read again.
func (w *waiting) reroute(table routing.Table) (from int64, changed bool) {
	same := func(a, b routing.Rule) bool { return a.Destination == b.Destination && a.ID() == b.ID() }
	changed = len(w.by) > 0 && !slices.EqualFunc(w.table, table, same)
	w.table = table
	if !changed {
		return 0, false
	}
	from = math.MaxInt64
	for _, old := range w.by {
		from = min(from, old.from)
	}
	clear(w.by)
	return from, true
}

// cause returns the refusal that one of the waits began with, or nil if no item waits.
func (w *waiting) cause() error {
	if len(w.by) == 0 {
		return nil
	}
	first := slices.Min(slices.Collect(maps.Keys(w.by)))
	return w.by[first].cause
}
