package receipts

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/notekey"
)

// A Mark is how far this node has taken a lane.
type Mark struct {
	envelope.Mark
	Since  uint64    // the position from which this node has taken the lane with no gap
	Sender uint64    // names the sender's data directory; zero if the sender does not say
	Moved  time.Time // when this node took the lane's last batch
}

// Note returns the note that makes m its lane's mark. Commit it with the batch. Its value is these uvarints:
// the mark's position and hash, Since, Sender, and Moved in Unix minutes.
func (m *Mark) Note() (key string, value []byte) {
	minutes := uint64(max(m.Moved.Unix(), 0) / 60)
	return notekey.Mark + hex(m.Lane), wire.Uints(nil, m.Position, m.Hash, m.Since, m.Sender, minutes)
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
