package envelope

import "slices"

// A State is what has happened to a message at the receiver of a link. The values are
// stored and sent, so they must not change. If the receiver has several destinations,
// a message has the highest of its states at those destinations.
type State uint8

// The values of State. Delivered, Superseded and Discarded mean that the message is settled. Pending, Delayed, Retrying
// and the dead-letter states (from firstDead on) mean that the receiver has an unsettled copy. NotHeld and Lost mean
// that the message must be sent again.
const (
	Unsaid State = iota // the receipt gives no state for the message
	Delivered
	Superseded
	Discarded
	Pending
	Delayed
	Retrying
	firstDead

	NotHeld State = 62 // the receiver never took the message, or was restored from an earlier backup
	Lost    State = 63 // damage destroyed the receiver's copy, so dedupe must ignore that copy's claim
)

// deadReasons are the reasons for a dead letter. The reason at index i has the State firstDead+i. States are stored and
// sent, so add a new reason only at the end.
var deadReasons = []string{
	"", "refused", "conflict", "expired", "stopped", "unrouted", "too_large", "attempts", "loop", "forbidden",
	"incomplete",
}

// Dead returns the State of a dead letter that has the given reason.
func Dead(reason string) State { return firstDead + State(max(slices.Index(deadReasons, reason), 0)) }

// Settled reports whether the sender may free the message.
func (s State) Settled() bool { return s != Unsaid && s < Pending }

// Held reports whether the receiver has the message, and has not settled it.
func (s State) Held() bool { return s >= Pending && s < NotHeld }

// Missing reports whether the message must be sent again.
func (s State) Missing() bool { return s >= NotHeld }

// Dead reports whether the message is a dead letter, and why. The reason is empty if this release does not know it, as
// may happen when the receiver runs a later release.
func (s State) Dead() (reason string, dead bool) {
	dead = s >= firstDead && s.Held()
	if dead && int(s-firstDead) < len(deadReasons) {
		reason = deadReasons[s-firstDead]
	}
	return reason, dead
}

// A Query asks one receiver for the states of a range of positions on a lane.
type Query struct {
	Receiver string
	Lane     uint64
	Run
	// Digest is a hash of the positions in the range at which, as far as the sender knows, the receiver has an
	// unsettled copy. If the receiver computes the same hash, nothing has changed, and its receipt gives the whole
	// range the state Unsaid.
	Digest uint64
}

// A Receipt gives the states of the messages at a range of a lane's positions, starting at From. The range may include
// positions whose messages were never sent on the lane. The states of those positions mean nothing.
type Receipt struct {
	Lane  uint64
	From  uint64
	Spans []Span
}

// A Span is the part of a Receipt in which all positions have the same state. It begins where the previous span ends,
// and ends just before End.
type Span struct {
	End   uint64
	State State
}

// MaxSpans limits the total number of Span values in all the receipts of one Ack.
const MaxSpans = 4096

// End returns the position after the last one that r covers.
func (r *Receipt) End() uint64 {
	if len(r.Spans) == 0 {
		return r.From
	}
	return r.Spans[len(r.Spans)-1].End
}

// Add extends r up to end, and gives the new positions the state s. It does nothing if
// r already reaches end.
func (r *Receipt) Add(end uint64, s State) {
	switch n := len(r.Spans); {
	case end <= r.End():
	case n > 0 && r.Spans[n-1].State == s:
		r.Spans[n-1].End = end
	default:
		r.Spans = append(r.Spans, Span{end, s})
	}
}

// All yields each range of positions in r, with its state. It skips the ranges for which r gives no state (Unsaid).
func (r *Receipt) All(yield func(Run, State) bool) {
	first := r.From
	for _, s := range r.Spans {
		if s.State != Unsaid && !yield(Run{first, s.End}, s.State) {
			return
		}
		first = s.End
	}
}
