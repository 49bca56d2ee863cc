package inbox

import (
	"encoding/base64"
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
)

// A Lease names one fetch of one message. It also names the message itself, so that an ack still
// counts after the lease has run out, or the node has crashed.
//
// As text it is these, little-endian, in URL base64:
//
//	id     8 bytes
//	home   8 bytes
//	name   8 bytes
//	check  3 bytes of a hash of the above and of the destination's name
type Lease struct {
	ID uint64
	Subject
}

// A Subject identifies the message that a lease is for: where the message is stored, and a hash of its origin, topic
// and id.
type Subject struct {
	Home uint64 // where the message was first stored, as the number of a routing.Location
	name uint64
}

// SubjectOf returns the Subject that identifies the message e. The second argument is the position at which the message
// was first stored on this node.
func SubjectOf(e *envelope.Envelope, home uint64) Subject {
	var space [256]byte
	name := e.AppendName(space[:0])
	// A replay gets a different hash from the original message. So a repeated ack of the original does not finish the
	// replay.
	if e.Replay {
		name = append(name, 1)
	}
	return Subject{home, xxhash.Sum64(name)}
}

const (
	leaseBytes = 27
	leaseText  = leaseBytes / 3 * 4
)

func (l Lease) append(dst []byte, destination string) []byte {
	b := l.encode(destination)
	return base64.RawURLEncoding.AppendEncode(dst, b[:])
}

func (l Lease) encode(destination string) [leaseBytes]byte {
	var space [128]byte
	b := space[:0]
	for _, n := range [...]uint64{l.ID, l.Home, l.name} {
		b = binary.LittleEndian.AppendUint64(b, n)
	}
	return [leaseBytes]byte(binary.LittleEndian.AppendUint64(b, xxhash.Sum64(append(b, destination...))))
}

func parseLease(text, destination string) (l Lease, ok bool) {
	var b [leaseBytes]byte
	if len(text) != leaseText {
		return l, false
	}
	if n, err := base64.RawURLEncoding.Decode(b[:], []byte(text)); err != nil || n != leaseBytes {
		return l, false
	}
	l = Lease{
		binary.LittleEndian.Uint64(b[:]),
		Subject{binary.LittleEndian.Uint64(b[8:]), binary.LittleEndian.Uint64(b[16:])},
	}
	return l, l.encode(destination) == b
}
