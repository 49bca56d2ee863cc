package envelope

import "slices"

// A State is what has happened to a message at the receiver of a link. The values are
// stored and sent, so they must not change. If the receiver has several destinations,
// a message has the highest of its states at those destinations.
type State uint8

// The states. Delivered, Superseded and Discarded settle a message. From Pending up to
// the last reason for a dead letter, the receiver has an unsettled copy. With NotHeld
// or Lost, the message must be sent again.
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
	Lost    State = 63 // damage destroyed the message, so its claim in dedupe is void
)

// deadReasons are the reasons for a dead letter, in the order of their states. Add only at the end.
var deadReasons = []string{"", "refused", "conflict", "expired", "stopped", "unrouted", "too_large", "attempts", "loop"}

// Dead returns the state of a dead letter.
func Dead(reason string) State { return firstDead + State(max(slices.Index(deadReasons, reason), 0)) }

// Settled reports whether the sender may free the message.
func (s State) Settled() bool { return s != Unsaid && s < Pending }

// Held reports whether the receiver has the message, and has not settled it.
func (s State) Held() bool { return s >= Pending && s < NotHeld }

// Missing reports whether the message must be sent again.
func (s State) Missing() bool { return s >= NotHeld }

// Dead reports whether the message is a dead letter, and why. A later release may know more reasons.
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
	// Digest is a hash of the unsettled copies that the sender believes the receiver
	// has in the range. If the sender is right, the receipt leaves the whole range
	// Unsaid.
	Digest uint64
}

// A Receipt gives the states of a lane's positions, starting at From. A position that
// the lane never carried may have any state.
type Receipt struct {
	Lane  uint64
	From  uint64
	Spans []Span
}

// A Span gives one state to the positions from the end of the previous span up to End.
type Span struct {
	End   uint64
	State State
}

// MaxSpans is the most spans in the receipts of one answer.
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

// All yields each run of positions with its state, and skips the runs that are Unsaid.
func (r *Receipt) All(yield func(Run, State) bool) {
	first := r.From
	for _, s := range r.Spans {
		if s.State != Unsaid && !yield(Run{first, s.End}, s.State) {
			return
		}
		first = s.End
	}
}
