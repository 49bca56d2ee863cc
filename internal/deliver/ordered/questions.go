package ordered

import (
	"github.com/relay/relay/envelope"
)

// Done stands in for the position of a lane's next page of receipts, when there are no more pages to ask for.
const Done = ^uint64(0)

// Questions are one request for receipts. They share no memory with the rest of the sender's state, so another
// goroutine may send the request.
type Questions struct {
	// Pages lists the pairs of a receiver and a lane to ask about, each with the position at which its next page of
	// receipts starts. The caller advances these positions as receipts arrive.
	Pages map[ReceiverLane]uint64

	// believes is set if a receiver that says it lacks messages is believed at once, without asking again on new
	// connections.
	believes bool
	denied   map[ReceiverLane]bool // for each lane's receipt, whether it said that the receiver lacks messages
}

// Screen must be called with each receipt before the receipt is applied. A receipt may say that the receiver lacks some
// messages. Until further answers have confirmed that, Screen removes the first such range of messages from the
// receipt, and all later ranges. The receipt may be left empty.
func (q *Questions) Screen(h ReceiverLane, receipt *envelope.Receipt) {
	if q.believes {
		return
	}
	if q.denied == nil {
		q.denied = map[ReceiverLane]bool{}
	}
	q.denied[h] = false
	for i, span := range receipt.Spans {
		if span.State == envelope.NotHeld {
			receipt.Spans = receipt.Spans[:i]
			q.denied[h] = true
			return
		}
	}
}

// These constants say how many answers in a row must say that a receiver lacks messages before the sender believes it.
// The larger number applies if the receiver is known to have clones (running copies of its data directory).
const (
	denialsBelieved       = 8
	denialsBelievedCloned = 32
)

// denials counts the answers at one address which say that a receiver lacks messages that it acknowledged.
//
// A receiver whose data directory was restored from a backup gives such an answer, and its messages must be sent again.
// But a clone gives the same answer. A clone is a copy of a data directory, with the same id. Behind a load balancer,
// each clone lacks the messages that the other clone has, and resending would never end. So before it resends, a Round
// asks again, on new connections.
type denials struct {
	lanes map[ReceiverLane]bool // the lanes on which a receiver says it lacks messages, until that is confirmed
	// answers counts the answers since a receiver first said that it lacks messages. The count starts again when an
	// answer says that the receiver has those messages.
	answers  int
	believed bool
}

func (d *denials) checking() bool { return len(d.lanes) > 0 }

// contradicted reports whether an answer says that the receiver has messages which an earlier answer said it lacks.
// That can only happen if several copies of the receiver's data directory are running.
func (d *denials) contradicted(q *Questions) (cloned bool) {
	for h, denied := range q.denied {
		if d.lanes[h] && !denied {
			cloned = true
			d.answers = 0
		}
	}
	return cloned
}

// add counts an answer. It returns true once enough answers have said that the receiver lacks messages, so that the
// sender now believes it. Set cloned if copies of the receiver's data directory are running: more answers are then
// needed.
func (d *denials) add(q *Questions, cloned bool) (believed bool) {
	if d.lanes == nil {
		d.lanes = map[ReceiverLane]bool{}
	}
	for h, from := range q.Pages {
		denied, answered := q.denied[h]
		if denied {
			d.lanes[h] = true
		} else if answered || from == Done {
			delete(d.lanes, h)
		}
	}
	if !d.checking() {
		return false
	}
	d.answers++
	if d.answers < denialsBelieved || (cloned && d.answers < denialsBelievedCloned) {
		return false
	}
	*d = denials{believed: true}
	return true
}
