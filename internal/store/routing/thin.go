package routing

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// Thin returns a copy of a journal entry that has only the records for which keep returns true. Each other record is
// replaced by an empty envelope that goes to no destination, so that every record stays at its position. envelopes must
// be the entry's unpacked messages, and Thin overwrites them.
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
		// Count the removed records as part of earlier entries, so that the route's running total after this entry
		// stays the same.
		r.Before = old.Before.Plus(old.Tally.Minus(r.Tally))
		if kept {
			thin.Routes = append(thin.Routes, r)
		}
	}

	var previous envelope.Envelope
	for i := range envelopes {
		// Replace a removed record with an empty envelope. It repeats some fields of the previous record, because a
		// repeated value takes no room in a block.
		if !keep(i) {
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
		thin.Body = slices.Clone(e.Body) // the new body would not fit in one block, so keep the old body
	} else {
		thin.Body = block
	}
	return &thin
}
