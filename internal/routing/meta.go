package routing

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/wire"
)

// A Flag says something of all the records in an entry. The values are stored.
type Flag uint64

// The flags.
const (
	Expiring  Flag = 1 << iota // at least one has an expiry
	Returned                   // they left the line and came back, so dedupe has judged them
	Served                     // their delay is over
	Copied                     // they repeat delivered messages, at an operator's request
	Delivered                  // while they were parked; they are here to be looked up
	Duplicate                  // found to be so while they were parked; likewise

	// Settled records are on nobody's way.
	Settled = Delivered | Duplicate
)

// Meta is what an entry says of its records: its flags, then its attempts, as uvarints.
type Meta struct {
	Flags    Flag
	Attempts int // that it took to deliver each of them, if Delivered
}

// MetaOf returns an entry's meta.
func MetaOf(e *journal.Entry) Meta {
	r := wire.Reader{Rest: e.Meta}
	return Meta{Flag(r.Uint()), int(r.Uint())}
}

// Has reports whether any of the flags is set.
func (m Meta) Has(flags Flag) bool { return m.Flags&flags != 0 }

func (m Meta) encode(envelopes []envelope.Envelope) []byte {
	for i := range envelopes {
		if envelopes[i].ExpiresIn > 0 {
			m.Flags |= Expiring
		}
	}
	if m == (Meta{}) {
		return nil
	}
	return wire.Uints(nil, uint64(m.Flags), uint64(m.Attempts))
}
