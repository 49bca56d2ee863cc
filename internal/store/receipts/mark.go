package receipts

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/notekey"
)

// A Mark records up to which position this node has received a lane's messages.
type Mark struct {
	envelope.Mark
	Since  uint64    // this node has received the lane without a gap from this position on
	Sender uint64    // identifies the sender's data directory; zero if the sender gave no id
	Moved  time.Time // when this node received the lane's latest batch
	// Local is set if the lane belongs to one of this node's own sources, such as an outbox table, and not to a link.
	Local bool
}

// Note returns the key and value that store m in the journal as its lane's mark. Commit them together with the batch
// that moved the mark. The value is these uvarints: the mark's position and hash, Since, Sender, Moved in Unix
// minutes, and then 1 if Local is set.
func (m *Mark) Note() (key string, value []byte) {
	minutes := uint64(max(m.Moved.Unix(), 0) / 60)
	value = wire.Uints(nil, m.Position, m.Hash, m.Since, m.Sender, minutes)
	if m.Local {
		value = wire.Uints(value, 1)
	}
	return notekey.Mark + hex(m.Lane), value
}

func decodeMark(lane uint64, note []byte) Mark {
	if len(note) == 0 {
		return Mark{}
	}
	r := wire.Reader{Rest: note}
	return Mark{
		Mark:   envelope.Mark{Lane: lane, Position: r.Uint(), Hash: r.Uint()},
		Since:  r.Uint(),
		Sender: r.Uint(),
		Moved:  time.Unix(int64(r.Uint())*60, 0),
		Local:  r.Uint() == 1,
	}
}

// Mark returns a lane's mark, or the zero Mark if the lane is not known.
func (t *Tracker) Mark(lane uint64) Mark {
	return decodeMark(lane, t.journal.Note(notekey.Mark+hex(lane)))
}

func (t *Tracker) marks() map[uint64]Mark {
	marks := map[uint64]Mark{}
	for name, note := range t.journal.Notes(notekey.Mark) {
		marks[parseHex(name)] = decodeMark(parseHex(name), note)
	}
	return marks
}
