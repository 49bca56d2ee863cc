package ordered

import (
	"github.com/relay/relay/envelope"
)

// Done takes the place of a page's position when there are no more pages to ask for.
const Done = ^uint64(0)

// Questions are one request for receipts. They share no memory with their round, so another goroutine may ask them.
type Questions struct {
	// Pages says what to ask about, and gives the position at which each next page of receipts starts. The caller
	// advances these positions as receipts arrive.
	Pages map[ReceiverLane]uint64

	believes bool                  // the round believes a receiver that denies having messages
	denied   map[ReceiverLane]bool // for each receipt, whether Screen has cut it
}

// Screen must be called with each receipt before the receipt is applied. If the receiver denies having some messages,
// Screen cuts the receipt before them, unless the round already believes such denials. The receipt may be left with no
// spans.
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

// How many answers in a row must deny having some messages before the sender believes the denial. The larger number
// applies if the receiver is known to have clones.
const (
	denialsBelieved       = 8
	denialsBelievedCloned = 32
)

// denials counts the answers at one address which say that a receiver lacks messages that it acknowledged.
//
// A receiver whose directory was restored says that, and its messages must be sent again. But a clone says the same. A
// clone is a copy of a directory, with the same id. Behind a load balancer, each clone denies the messages that the
// other clone has, and resending would never end. So a round first asks again, on new connections.
type denials struct {
	lanes    map[ReceiverLane]bool // what has been denied, and is still being checked
	answers  int                   // how many answers since the first denial, or since the last contradiction
	believed bool
}

func (d *denials) checking() bool { return len(d.lanes) > 0 }

// contradicted reports whether an answer has messages that an earlier answer denied. That can only happen with clones.
func (d *denials) contradicted(q *Questions) (cloned bool) {
	for h, denied := range q.denied {
		if d.lanes[h] && !denied {
			cloned = true
			d.answers = 0
		}
	}
	return cloned
}

// add counts an answer, and reports whether the denials are believed from now on.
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
