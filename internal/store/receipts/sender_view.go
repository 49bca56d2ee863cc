package receipts

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
)

const (
	// manyRuns is the number of held runs above which an answer tries to avoid listing every state.
	manyRuns = 16

	// pushesTake is how long a pushed receipt is assumed to be still on its way to the sender.
	pushesTake = 5 * time.Second
	// trustPushes is how long a sender's wrong digests are ignored while receipts are being pushed to that sender.
	trustPushes = time.Minute
)

// A senderView is what a lane's sender should believe, given the receipts so far. With it, an answer can leave out what
// the sender already knows. The view is only a guess, which each query's digest checks, so the view is not stored. The
// tracker's mutex guards it.
type senderView struct {
	// stale has the positions that have changed since their last receipt, each with the state that the sender still
	// believes. It is nil until the sender asks about more than manyRuns held runs.
	stale *positions.Map

	pushedAt  time.Time // when the last receipt was pushed
	continues bool      // the last answer ran out of spans, so the next query is for the rest

	// A sender asks page by page, and may be right about one page but wrong about another.
	wrongSince time.Time // when a wrong digest was first ignored; zero if the sender has been right since
	wrongAt    uint64    // the middle of that query's range; only an answer that covers it clears wrongSince
}

// changing records the states that the sender believes for a run. Call it before the run gets a new state.
func (l *lane) changing(r envelope.Run) {
	stale := l.sender.stale
	if stale == nil {
		return
	}
	var before positions.Map
	for run, s := range positions.Spans(r, slices.Collect(maps.Values(l.unsettled))...) {
		before.Set(run, s)
	}
	for run, s := range positions.Spans(r, stale) {
		before.Set(run, s)
	}
	for run, s := range positions.Spans(r, &before) {
		stale.Set(run, s)
	}
}

// asked records a query whose range has the given number of held runs.
func (v *senderView) asked(held int) {
	if held > manyRuns && v.stale == nil {
		v.stale = &positions.Map{}
	}
}

// lacksOnlyChanges reports whether the sender knows everything but the changes since the last receipt. It undoes those
// changes in the true states, and compares the result with the query's digest.
func (v *senderView) lacksOnlyChanges(q envelope.Query, states iter.Seq2[envelope.Run, envelope.State]) bool {
	if v.stale.Empty() {
		return false
	}
	var believed positions.Map
	for r, s := range states {
		if s.Held() {
			believed.Set(r, s)
		}
	}
	for r, s := range positions.Spans(q.Run, v.stale) {
		believed.Set(r, s)
	}
	digest, held := digestOf(positions.Spans(q.Run, &believed))
	return held > 0 && digest == q.Digest
}

// awaitsPushes reports whether a wrong digest may be ignored for now. On a busy stream, most queries are sent while a
// pushed receipt is on its way, and that receipt will correct the sender.
func (v *senderView) awaitsPushes(q envelope.Query) bool {
	if v.continues || time.Since(v.pushedAt) >= pushesTake {
		return false
	}
	if v.wrongSince.IsZero() {
		v.wrongSince = time.Now()
		v.wrongAt = q.First + q.Len()/2
	}
	return time.Since(v.wrongSince) < trustPushes
}

// answered records the answer to a query.
func (v *senderView) answered(q envelope.Query, receipt *envelope.Receipt) {
	v.clearStale(receipt)
	if q.First <= v.wrongAt && v.wrongAt < q.End {
		v.wrongSince = time.Time{}
	}
	v.continues = receipt.End() < q.End
}

// pushed records a pushed receipt.
func (v *senderView) pushed(receipt *envelope.Receipt) {
	v.clearStale(receipt)
	v.pushedAt = time.Now()
}

// clearStale records that the sender now knows the states in a receipt's range.
func (v *senderView) clearStale(receipt *envelope.Receipt) {
	if v.stale != nil {
		v.stale.Set(envelope.Run{First: receipt.From, End: receipt.End()}, envelope.Unsaid)
	}
}
