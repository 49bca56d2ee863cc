package receipts

import (
	"iter"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
)

// states yields the state of every position in a range of a lane. It yields runs (ranges of consecutive positions with
// one state), in rising order. The caller holds t.mu.
func (t *Tracker) states(id uint64, within envelope.Run) iter.Seq2[envelope.Run, envelope.State] {
	return func(yield func(envelope.Run, envelope.State) bool) {
		var layers []*positions.Map
		var doubted uint64
		if l := t.lanes[id]; l != nil {
			layers = append(layers, l.ends)
			doubted = l.doubted
			for _, states := range l.unsettled {
				layers = append(layers, states)
			}
		}

		at := within.First
		taken := min(within.End, t.Mark(id).Position)
		upTo := func(end uint64, s envelope.State) bool {
			r := envelope.Run{First: at, End: end}
			at = max(at, end)
			return r.First >= r.End || yield(r, s)
		}
		// unnoted yields the state of received positions for which the tracker has no stored state. Such a position was
		// delivered. But a position whose stored state may have been destroyed by damage counts as lost.
		unnoted := func(end uint64) bool {
			return upTo(min(end, doubted), envelope.Lost) && upTo(end, envelope.Delivered)
		}

		for r, s := range positions.Spans(envelope.Run{First: at, End: taken}, layers...) {
			if t.unreconciled && s.Settled() && r.First < doubted {
				s = envelope.Pending
			}
			if !unnoted(r.First) || !upTo(r.End, s) {
				return
			}
		}
		if unnoted(taken) {
			upTo(within.End, envelope.NotHeld)
		}
	}
}

// States returns the states of the messages at some positions of a lane.
func (t *Tracker) States(lane uint64, at *positions.Bitmap) *positions.Map {
	t.mu.Lock()
	defer t.mu.Unlock()
	states := &positions.Map{}
	for wanted := range positions.Spans(positions.Everywhere, positions.MapOf(at, envelope.Pending)) {
		for run, state := range t.states(lane, wanted) {
			states.Set(run, state)
		}
	}
	return states
}

// MaxDigestRuns is the most runs (ranges of positions with one state) that one query for receipts may cover with its
// hash of the states that the sender believes.
const MaxDigestRuns = 1 << 16

// Answer returns a receipt for a sender's query about a range of positions. spans is the most spans (ranges with one
// state) that the receipt may have, so the receipt may cover only the start of the query's range.
//
// The query's digest is a hash of the states that the sender believes. If those states are right, the receipt gives no
// states (envelope.Unsaid). If the sender lacks only the changes since the last receipt, the receipt has only those
// changes. Otherwise the receipt has every state.
func (t *Tracker) Answer(q envelope.Query, spans int) envelope.Receipt {
	t.mu.Lock()
	defer t.mu.Unlock()
	sender := &senderView{}
	if l := t.lanes[q.Lane]; l != nil {
		sender = &l.sender
	}
	states := t.states(q.Lane, q.Run)
	digest, held := digestOf(states)
	sender.asked(held)

	receipt := envelope.Receipt{Lane: q.Lane, From: q.First}
	switch {
	case held > 0 && digest == q.Digest:
		receipt.Add(q.End, envelope.Unsaid)
	case sender.lacksOnlyChanges(q, states):
		t.addChanges(&receipt, q.End, sender.stale, spans)
	case held > manyRuns && q.End <= t.Mark(q.Lane).Position && sender.awaitsPushes(q):
		receipt.Add(q.End, envelope.Unsaid)
		return receipt
	default:
		for r, s := range states {
			if len(receipt.Spans) == spans {
				break
			}
			receipt.Add(r.End, s)
		}
		sender.wrongSince = time.Time{}
	}
	sender.answered(q, &receipt)
	return receipt
}

// digestOf returns a hash of the runs of positions whose messages are here and unsettled, and the number of those runs.
// If there are more runs than a query may cover, it stops early, and returns a hash that matches no query.
func digestOf(states iter.Seq2[envelope.Run, envelope.State]) (sum uint64, held int) {
	var digest positions.Digest
	for r, s := range states {
		if !s.Held() {
			continue
		}
		digest.Add(r, s)
		held++
		if held > MaxDigestRuns {
			break
		}
	}
	return uint64(digest), held
}

// addChanges extends a receipt up to the position end, or until the receipt has the given number of spans. The receipt
// gives the state of a run of positions only if some of those positions are in changed. Other runs get envelope.Unsaid.
// The caller holds t.mu.
func (t *Tracker) addChanges(receipt *envelope.Receipt, end uint64, changed *positions.Map, spans int) {
	within := envelope.Run{First: receipt.From, End: end}
	next, stop := iter.Pull2(positions.Spans(within, changed))
	defer stop()
	change, _, more := next()
	for r, s := range t.states(receipt.Lane, within) {
		if len(receipt.Spans) == spans {
			return
		}
		for more && change.End <= r.First {
			change, _, more = next()
		}
		if !more || change.First >= r.End {
			s = envelope.Unsaid
		}
		receipt.Add(r.End, s)
	}
}
