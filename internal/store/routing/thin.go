package routing

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// Thin returns a copy of an entry with only the records that keep picks. The others are replaced by
// empty envelopes that no route has, so that every record stays at its position. envelopes is the
// entry's content, which Thin overwrites.
func Thin(e *journal.Entry, envelopes []envelope.Envelope, keep func(i int) bool) *journal.Entry {
	thin := *e
	thin.Routes = nil
	for _, old := range e.Routes {
		if !IsDestination(old.Destination) {
			thin.Routes = append(thin.Routes, old)
			continue
		}
		r := old
		kept := false
		r.Mask = make([]byte, (e.Count+7)/8)
		r.Tally = journal.Tally{}
		for i := range envelopes {
			if old.Has(i) && keep(i) {
				r.Mask[i/8] |= 1 << (i % 8)
				r.Tally = r.Tally.Plus(Tally(&envelopes[i]))
				kept = true
			}
		}
		if MetaOf(e).Has(Finished) {
			r.Tally = journal.Tally{}
		}
		r.Before = old.Before.Plus(old.Tally.Minus(r.Tally)) // so the running total after the entry stays the same
		if kept {
			thin.Routes = append(thin.Routes, r)
		}
	}

	var previous envelope.Envelope
	for i := range envelopes {
		if !keep(i) { // a field that repeats the previous record's takes no room
			envelopes[i] = envelope.Envelope{
				Topic:       previous.Topic,
				Origin:      previous.Origin,
				To:          previous.To,
				Time:        previous.Time,
				ContentType: previous.ContentType,
				Trail:       previous.Trail,
			}
		}
		previous = envelopes[i]
	}
	block, n := envelope.PackTightly(envelopes)
	if n < len(envelopes) {
		thin.Body = slices.Clone(e.Body) // the thinned block would not fit, so only the routes change
	} else {
		thin.Body = block
	}
	return &thin
}
