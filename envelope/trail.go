package envelope

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/relay/relay/internal/base/wire"
)

// A Trail is what relays note on a message as it travels. No sink shows it.
type Trail struct {
	// Via lists the nodes that the message has left, in eight bytes each. A receiver
	// adds its sender only if it will forward the message itself, so most blocks are
	// stored unchanged.
	Via string
	// Skew is how far this node's clock is ahead of the origin's. It is kept only for a message with
	// a delay or an expiry.
	Skew time.Duration
	// Sunk means that an earlier node on the message's way had a sink for it.
	Sunk bool
	// Lost says that a receiver lost an earlier copy to damage, so dedupe lets this one through.
	Lost bool
	// Late means that the message was a dead letter at an earlier node, so newer
	// messages may have passed it.
	Late bool
}

// MaxHops is the most links that a message may cross.
const MaxHops = 64

const hopBytes = 8

// Hops returns how many nodes are in Via.
func (t *Trail) Hops() int { return len(t.Via) / hopBytes }

// Left notes that the message has left a node.
func (t *Trail) Left(node uint64) { t.Via += string(binary.LittleEndian.AppendUint64(nil, node)) }

// HasLeft reports whether the message has been at a node before.
func (t *Trail) HasLeft(node uint64) bool {
	for hop := range slices.Chunk([]byte(t.Via), hopBytes) {
		if binary.LittleEndian.Uint64(hop) == node {
			return true
		}
	}
	return false
}

func (t *Trail) appendTrail(dst []byte) []byte {
	dst = wire.Uints(dst, flag(1, t.Sunk)|flag(2, t.Lost)|flag(4, t.Late))
	dst = wire.Bytes(dst, t.Via)
	return binary.AppendVarint(dst, t.Skew.Milliseconds())
}

func readTrail(r *wire.Reader) Trail {
	flags := r.UpTo(7)
	t := Trail{
		Sunk: flags&1 != 0,
		Lost: flags&2 != 0,
		Late: flags&4 != 0,
		Via:  r.View(),
		Skew: time.Duration(r.Int()) * time.Millisecond,
	}
	if len(t.Via)%hopBytes != 0 {
		t.Via = ""
		r.Bad = true
	}
	return t
}
