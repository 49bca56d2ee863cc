package journal

// A Tally counts messages and the bytes of their payloads. The difference between two running tallies gives the size of
// a backlog, without reading the backlog.
type Tally struct{ Count, Bytes uint64 }

// Plus adds two counts of messages and bytes.
func (t Tally) Plus(u Tally) Tally { return Tally{t.Count + u.Count, t.Bytes + u.Bytes} }

// Minus subtracts one count of messages and bytes from another. A number that would be negative is zero.
func (t Tally) Minus(u Tally) Tally {
	return Tally{t.Count - min(t.Count, u.Count), t.Bytes - min(t.Bytes, u.Bytes)}
}

// Weight estimates the bytes of t's messages before compression: the payloads, plus 32 bytes each for the other fields.
func (t Tally) Weight() uint64 { return t.Bytes + 32*t.Count }
