package receipts

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

// markPrefix and a lane in hex are the key of a note: the position and hash of the lane's mark,
// its Since and Sender, and Moved in Unix minutes.
const markPrefix = "mark/"

// A Mark is how far this node has taken a lane.
type Mark struct {
	envelope.Mark
	Since  uint64    // as in envelope.Ack
	Sender uint64    // as in envelope.Batch.Node; zero if it does not say
	Moved  time.Time // when it took the last batch
}

// Note returns the note that makes m its lane's mark. Commit it with the batch.
func (m *Mark) Note() (key string, value []byte) {
	return markPrefix + hex(
			m.Lane,
		), wire.Uints(
			nil,
			m.Position,
			m.Hash,
			m.Since,
			m.Sender,
			uint64(max(m.Moved.Unix(), 0)/60),
		)
}

func decodeMark(lane uint64, note []byte) Mark {
	if len(note) == 0 {
		return Mark{}
	}
	r := wire.Reader{Rest: note}
	return Mark{
		envelope.Mark{Lane: lane, Position: r.Uint(), Hash: r.Uint()},
		r.Uint(),
		r.Uint(),
		time.Unix(int64(r.Uint())*60, 0),
	}
}

// Mark returns a lane's mark, or the zero one.
func (t *Tracker) Mark(lane uint64) Mark {
	return decodeMark(lane, t.journal.Note(markPrefix+hex(lane)))
}

func (t *Tracker) marks() map[uint64]Mark {
	marks := map[uint64]Mark{}
	for name, note := range t.journal.Notes(markPrefix) {
		marks[parseHex(name)] = decodeMark(parseHex(name), note)
	}
	return marks
}
