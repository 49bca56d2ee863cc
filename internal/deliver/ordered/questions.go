package ordered

import (
	"github.com/relay/relay/envelope"
)

// Done is the position of the page after a holding's last.
const Done = ^uint64(0)

// Questions are one request for receipts. They share nothing with their round, so another goroutine may ask them.
type Questions struct {
	// Pages has the holdings to ask about, each with the position of its next page. The asker moves them on.
	Pages map[Holding]uint64

	believes bool
	denied   map[Holding]bool // for each receipt, whether Screen has cut it
}

// Screen must be given each receipt before it is applied. It cuts the receipt where the receiver says that it does
// not have the messages, unless the round has come to believe that. The receipt may then have no spans.
func (q *Questions) Screen(h Holding, receipt *envelope.Receipt) {
	if q.believes {
		return
	}
	if q.denied == nil {
		q.denied = map[Holding]bool{}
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

// How many answers in a row must deny having some messages before that is believed.
const (
	denialsBelieved       = 8
	denialsBelievedCloned = 32
)

// denials are the answers at one address which say that a receiver lacks what it acknowledged.
//
// A restored directory says that, and its messages must be sent again. But so does a clone: a copy of a directory,
// which has the same id. Behind a load balancer each clone denies what the other has, and a resend would never end.
// So a round first asks again, on fresh connections.
type denials struct {
	holdings map[Holding]bool // that are denied, and are being checked
	answers  int              // since the first denial, or the last contradiction
	believed bool
}

func (d *denials) checking() bool { return len(d.holdings) > 0 }

// contradicted reports whether an answer has what an earlier one denied. Only a clone's can.
func (d *denials) contradicted(q *Questions) (cloned bool) {
	for h, denied := range q.denied {
		if d.holdings[h] && !denied {
			cloned = true
			d.answers = 0
		}
	}
	return cloned
}

// add takes in an answer, and reports whether the denials have now come to be believed.
func (d *denials) add(q *Questions, cloned bool) (believed bool) {
	if d.holdings == nil {
		d.holdings = map[Holding]bool{}
	}
	for h, from := range q.Pages {
		denied, answered := q.denied[h]
		if denied {
			d.holdings[h] = true
		} else if answered || from == Done {
			delete(d.holdings, h)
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
