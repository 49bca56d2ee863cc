package envelope

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/relay/relay/internal/base/wire"
)

// A Trail holds the facts that nodes record on a message as they pass it on. Sinks do not show these facts to the
// application.
type Trail struct {
	// Via lists the ids of the nodes that the message has left, in eight bytes each. A receiver adds its sender's id
	// only if the receiver will forward the message further. So most received blocks can be stored without being
	// encoded again.
	Via string
	// Skew is how far this node's clock is ahead of the origin's. It is kept only for a message with
	// a delay or an expiry, and for a message with a key that this node forwards.
	Skew time.Duration
	// Sunk is true if a node that the message passed earlier also routed it to a sink.
	Sunk bool
	// Lost is true if damage destroyed an earlier copy of the message at a receiver. Dedupe then lets this copy
	// through.
	Lost bool
	// Late is true if the message was a dead letter at an earlier node. Newer messages may therefore have been
	// delivered before this one.
	Late bool
}

// MaxHops is the most links that a message may cross.
const MaxHops = 64

const hopBytes = 8

// Hops returns how many nodes are listed in t.Via, as nodes that the message has left.
func (t *Trail) Hops() int { return len(t.Via) / hopBytes }

// First returns the id of the first node that the message has left, as it is stored in t.Via. It returns "" if the
// message has left no node.
func (t *Trail) First() string { return t.Via[:min(len(t.Via), hopBytes)] }

// Left records that the message has left a node, by adding the node's id to t.Via.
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
