package receipts

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
)

// A Watcher collects the changes of state on one lane, so that receipts can be pushed to the sender without a query.
type Watcher struct {
	tracker *Tracker
	signal  func()

	// The tracker's mutex guards these fields.
	lane uint64        // the id of the watched lane; zero if no lane is watched
	news positions.Map // the positions whose state has changed since the last pushed receipt
}

// NewWatcher returns a watcher that watches no lane yet. The watcher calls changed when Take may have something new.
// changed must not block.
func (t *Tracker) NewWatcher(changed func()) *Watcher { return &Watcher{tracker: t, signal: changed} }

// Watch makes w watch the lane with the given id, instead of its previous lane. Call Watch(0) when w is no longer
// needed.
func (w *Watcher) Watch(id uint64) {
	t := w.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.lane == id {
		return
	}
	if l := t.lanes[w.lane]; l != nil {
		delete(l.watchers, w)
		if len(l.watchers)+len(l.unsettled) == 0 && l.ends.Empty() && l.doubted == 0 {
			delete(t.lanes, w.lane)
		}
	}

	w.lane = id
	w.news = positions.Map{}
	if id != 0 {
		l := t.lane(id)
		if l.watchers == nil {
			l.watchers = map[*Watcher]bool{}
		}
		l.watchers[w] = true
	}
}

// Recheck puts some positions in the next pushed receipt, whether or not their states have changed.
func (w *Watcher) Recheck(r envelope.Run) {
	w.tracker.mu.Lock()
	defer w.tracker.mu.Unlock()
	w.changed(r)
}

func (w *Watcher) changed(r envelope.Run) {
	w.news.Set(r, envelope.Pending)
	w.signal()
}

// Take returns a receipt for the positions whose state has changed since the last call. It covers only what lies before
// the given position. If there are no such changes, the receipt has no spans (ranges of positions with one state).
func (w *Watcher) Take(before uint64) envelope.Receipt {
	t := w.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	news := envelope.Run{First: positions.First(&w.news)}
	for r := range positions.Spans(envelope.Run{End: before}, &w.news) {
		news.End = r.End
	}
	receipt := envelope.Receipt{Lane: w.lane, From: news.First}
	if news.End == 0 {
		return receipt
	}
	t.addChanges(&receipt, news.End, &w.news, envelope.MaxSpans)
	w.news.Set(envelope.Run{End: receipt.End()}, envelope.Unsaid)
	t.lanes[w.lane].sender.pushed(&receipt)
	return receipt
}
