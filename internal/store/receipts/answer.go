package receipts

import (
	"iter"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
)

// states yields the state of every position in a run of a lane. The caller holds t.mu.
func (t *Tracker) states(id uint64, within envelope.Run) iter.Seq2[envelope.Run, envelope.State] {
	return func(yield func(envelope.Run, envelope.State) bool) {
		var layers []*positions.Map
		var doubted uint64
		if l := t.lanes[id]; l != nil {
			layers = append(layers, l.ends)
			doubted = l.doubted
			for _, owed := range l.owed {
				layers = append(layers, owed)
			}
		}
		at := within.First
		taken := min(within.End, t.Mark(id).Position)
		upTo := func(end uint64, s envelope.State) bool {
			r := envelope.Run{First: at, End: end}
			at = max(at, end)
			return r.First >= r.End || yield(r, s)
		}
		unnoted := func(end uint64) bool { return upTo(min(end, doubted), envelope.Lost) && upTo(end, envelope.Delivered) }
		for r, s := range positions.Spans(envelope.Run{First: at, End: taken}, layers...) {
			if t.unaudited && s.Settled() && r.First < doubted {
				s = envelope.Pending
			}
			if !unnoted(r.First) || !upTo(r.End, s) {
				return
			}
		}
		_ = unnoted(taken) && upTo(within.End, envelope.NotHeld)
	}
}

// Answer returns a receipt for as much of a query's range as some number of spans can tell.
func (t *Tracker) Answer(q envelope.Query, spans int) envelope.Receipt {
	t.mu.Lock()
	defer t.mu.Unlock()
	receipt := envelope.Receipt{Lane: q.Lane, From: q.First}
	var digest positions.Digest
	held := 0
	for r, s := range t.states(q.Lane, q.Run) {
		if len(receipt.Spans) < spans {
			receipt.Add(r.End, s)
		}
		if s.Held() {
			digest.Add(r, s)
			if held == MaxDigestRuns {
				return receipt
			}
			held++
		}
	}
	if held > 0 && uint64(digest) == q.Digest {
		receipt.Spans = []envelope.Span{{End: q.End}}
	}
	return receipt
}

// MaxDigestRuns is the most runs that a query's digest may cover.
const MaxDigestRuns = 1 << 16

// A Watcher gathers what changes on one lane, so that receipts can be pushed.
type Watcher struct {
	tracker *Tracker
	signal  func()

	lane uint64 // under the tracker's lock, like news
	news positions.Map
}

// NewWatcher returns a watcher of no lane. changed must not block, and says that Take may have news.
func (t *Tracker) NewWatcher(changed func()) *Watcher { return &Watcher{tracker: t, signal: changed} }

// Watch makes a lane the one that w watches. Zero is none, and lets go of w.
func (w *Watcher) Watch(id uint64) {
	t := w.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.lane == id {
		return
	}
	if l := t.lanes[w.lane]; l != nil {
		delete(l.watchers, w)
		if len(l.watchers)+len(l.owed) == 0 && l.ends.Empty() && l.doubted == 0 {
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

func (w *Watcher) changed(r envelope.Run) {
	w.news.Set(r, envelope.Pending)
	w.signal()
}

// Take returns a receipt for what has changed before a position since the last call. It has no spans
// if nothing has.
func (w *Watcher) Take(before uint64) envelope.Receipt {
	t := w.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	news := envelope.Run{First: positions.First(&w.news)}
	for r := range positions.Spans(envelope.Run{End: before}, &w.news) {
		news.End = r.End
	}
	// What lies between the news is told too, which is shorter than leaving it out.
	receipt := envelope.Receipt{Lane: w.lane, From: news.First}
	if news.End == 0 {
		return receipt
	}
	for r, s := range t.states(w.lane, news) {
		if len(receipt.Spans) == envelope.MaxSpans {
			break
		}
		receipt.Add(r.End, s)
	}
	w.news.Set(envelope.Run{End: receipt.End()}, envelope.Unsaid)
	return receipt
}
