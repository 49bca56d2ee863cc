package journal

// A Tally counts messages and their payloads' bytes. Running tallies give the size of a backlog
// without reading it.
type Tally struct{ Count, Bytes uint64 }

// Plus returns t + u.
func (t Tally) Plus(u Tally) Tally { return Tally{t.Count + u.Count, t.Bytes + u.Bytes} }

// Minus returns t - u, or zero where u is larger.
func (t Tally) Minus(u Tally) Tally {
	return Tally{t.Count - min(t.Count, u.Count), t.Bytes - min(t.Bytes, u.Bytes)}
}

// Weight estimates the bytes of t's messages before compression: the payloads, plus 32 bytes each for the other fields.
func (t Tally) Weight() uint64 { return t.Bytes + 32*t.Count }
