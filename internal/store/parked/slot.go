package parked

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

// A slot is the index's data about one parked message. The zero slot means that there is no such message.
type slot struct {
	ref uint64
	standing
	share uint64 // the bytes of the journal that this message accounts for
	// body is where the journal has the latest full copy of the message (a kindPut record). status is where the journal
	// has the message's latest state (a kindPut or kindUpdate record).
	body, status journal.Place
}

// A standing is the facts about a parked message, such as its destination and state, that decide which of the index's
// sorted lists the message is on.
type standing struct {
	destination uint64
	queue       queueID
	state       State
	keyed       bool
	due, since  tick
	home, claim uint64
	size        uint64 // the size of the payload
}

func destinationID(name string) uint64 { return xxhash.Sum64String(name) }

// A queueID is a hash that identifies the queue of the parked messages that share a destination, an origin and a key.
// Producers choose keys, so the hash is cryptographic: nobody can find two keys that share a queue.
type queueID [2]uint64

func queueOf(destination string, k Key) queueID {
	name := make([]byte, 0, 128)
	sum := sha256.Sum256(append(wire.Bytes(wire.Bytes(name, destination), k.Origin), k.Key...))
	return queueID{binary.LittleEndian.Uint64(sum[:]), binary.LittleEndian.Uint64(sum[8:])}
}

// ready returns the index's list that the message joins once no earlier message with its key is parked. It also returns
// the time by which the message is sorted on that list. The time is zero if the message's state has no such list.
func (s *slot) ready() (list, tick) {
	switch s.state {
	case Retrying:
		return retryable, s.due
	case Behind:
		return free, s.since
	default:
		return 0, 0
	}
}

// locate remembers where the journal has the newest record about a parked message. k says whether that record is a full
// copy or an update.
func (s *slot) locate(k kind, at journal.Place) {
	s.status = at
	if k == kindPut {
		s.body = at
	}
}

const slotWords = 16

func (s *slot) row() [slotWords]uint64 {
	return [...]uint64{
		s.ref, s.destination, s.queue[0], s.queue[1], uint64(s.state) | flag(isKeyed, s.keyed),
		s.due, s.since, s.home, s.size<<32 | s.share,
		s.body.Position, s.body.Segment, uint64(s.body.Offset),
		s.status.Position, s.status.Segment, uint64(s.status.Offset), s.claim,
	}
}

func slotOf(row []uint64) slot {
	place := func(w []uint64) journal.Place {
		return journal.Place{Position: w[0], Segment: w[1], Offset: int64(w[2])}
	}
	return slot{
		ref:    row[0],
		share:  uint64(uint32(row[8])),
		body:   place(row[9:]),
		status: place(row[12:]),
		standing: standing{
			destination: row[1],
			queue:       queueID{row[2], row[3]},
			state:       State(row[4] & stateMask),
			keyed:       row[4]&isKeyed != 0,
			due:         row[5],
			since:       row[6],
			home:        row[7],
			claim:       row[15],
			size:        row[8] >> 32,
		},
	}
}
