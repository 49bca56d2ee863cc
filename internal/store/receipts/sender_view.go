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
	// manyRuns is the number of held runs above which a receipt for every state is worth avoiding.
	manyRuns = 16

	// pushesTake is the longest that a pushed receipt is taken to be on its way.
	pushesTake = 5 * time.Second
	// trustPushes is the longest that a sender may stay wrong while receipts are being pushed to it.
	trustPushes = time.Minute
)

// A senderView is what a lane's sender should believe, given the receipts so far. It lets an answer leave out what
// the sender knows. It is only a guess, which each query's digest checks, so it is not stored. The tracker's mutex
// guards it.
type senderView struct {
	// stale has the positions that have changed since the last receipt for them, each with its state before that.
	// It is nil until the sender has asked about manyRuns.
	stale *positions.Map

	pushedAt  time.Time // of the last pushed receipt
	continues bool      // the last answer ran out of spans, so the next query is for the rest

	wrongSince time.Time // when a wrong digest was first ignored; zero if the sender has been right since
	wrongAt    uint64    // the middle of that query. The sender may be right about one page, and wrong about another
}

// changing must be called before a lane's run gets a new state.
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

// asked records a query whose range has some number of held runs.
func (v *senderView) asked(held int) {
	if held > manyRuns && v.stale == nil {
		v.stale = &positions.Map{}
	}
}

// lacksOnlyChanges reports whether a query's digest is that of some true states, with the stale ones put back.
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

// awaitsPushes reports whether a wrong digest may be ignored for now. On a busy stream most queries cross a push,
// which puts the sender right by itself.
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
	v.told(receipt)
	if q.First <= v.wrongAt && v.wrongAt < q.End {
		v.wrongSince = time.Time{}
	}
	v.continues = receipt.End() < q.End
}

// pushed records a pushed receipt.
func (v *senderView) pushed(receipt *envelope.Receipt) {
	v.told(receipt)
	v.pushedAt = time.Now()
}

func (v *senderView) told(receipt *envelope.Receipt) {
	if v.stale != nil {
		v.stale.Set(envelope.Run{First: receipt.From, End: receipt.End()}, envelope.Unsaid)
	}
}
