package positions

import (
	"github.com/relay/relay/envelope"
)

// A Digest is a hash of a sequence of runs (ranges of positions) and their states. The two ends of a link compare
// digests to learn whether they agree on the states of messages.
type Digest uint64

// Add mixes a range of positions and its state into the hash.
func (d *Digest) Add(r envelope.Run, s envelope.State) {
	*d = Digest(Hash(Hash(Hash(uint64(*d)+r.First)+r.End) + uint64(s)))
}

// Hash returns a 64-bit hash of a position. The sum of such hashes serves as a checksum for a set of positions.
func Hash(position uint64) uint64 {
	x := (position + 1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	return x ^ x>>32
}
