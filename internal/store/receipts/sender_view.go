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
	// manyRuns is a number of runs (ranges of unsettled positions with one state). If a sender's query for receipts
	// covers more runs than this, the answer tries to list only the changes.
	manyRuns = 16

	// pushesTake is how long a pushed receipt is assumed to be still on its way to the sender.
	pushesTake = 5 * time.Second
	// trustPushes is how long a receiver ignores signs that a sender has wrong states, while receipts are being pushed
	// to that sender. The pushed receipts are expected to correct the sender.
	trustPushes = time.Minute
)

// A senderView tracks which states a lane's sender should know, given the receipts so far. Answer uses the view to
// leave out what the sender already knows. The view is only a guess, which is checked against the hash in each query,
// so it is not stored on disk. The tracker's mutex guards the view.
type senderView struct {
	// stale has the positions whose state has changed since their last receipt, each with the old state that the sender
	// still believes. It is nil until a query covers more than manyRuns ranges of unsettled positions.
	stale *positions.Map

	pushedAt  time.Time // when the last receipt was pushed
	continues bool      // set if the last answer hit its size limit, so the next query asks for the remaining positions

	// wrongSince is when the receiver first ignored a query whose hash showed that the sender has wrong states. It is
	// zero if the sender has been right since.
	wrongSince time.Time
	// wrongAt is the middle position of the first ignored query that showed the sender to have wrong states. A sender
	// asks about a lane in several queries, one for each range, and may be right in one range but wrong in another. So
	// only the answer to a query that covers this position ends the doubt.
	wrongAt uint64
}

// changing remembers the states that the sender now believes for a range of positions. Call it before those positions
// get a new state.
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

// asked starts to track which of a sender's states are out of date, if the sender's query for receipts is large. held
// is the number of runs of unsettled positions in the query's range.
func (v *senderView) asked(held int) {
	if held > manyRuns && v.stale == nil {
		v.stale = &positions.Map{}
	}
}

// lacksOnlyChanges reports whether the sender knows every state except the changes since the last receipt. It undoes
// those changes in a copy of the true states, and compares the copy's hash with the hash in the query.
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

// awaitsPushes reports whether Answer may ignore, for now, that the query shows the sender to have wrong states. On a
// busy stream, most queries are sent while a pushed receipt is on its way, and that receipt will correct the sender.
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

// answered updates the guess of which states the sender knows, after the sender's query was answered with a receipt.
func (v *senderView) answered(q envelope.Query, receipt *envelope.Receipt) {
	v.clearStale(receipt)
	if q.First <= v.wrongAt && v.wrongAt < q.End {
		v.wrongSince = time.Time{}
	}
	v.continues = receipt.End() < q.End
}

// pushed updates the guess of which states the sender knows, after a receipt was sent to the sender without a query.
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
