package delivery

import (
	"time"

	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/store/journal"
)

// A lane is a destination's, with its receivers, and whether either has changed since it was saved.
type lane struct {
	ordered.Lane
	changed bool
	fresh   bool // no note has it yet

	ordered.Receivers
	heard   bool
	notedAt time.Time
}

// noteReceiversEvery spares each batch the note of when its receiver was last heard. An old one only
// makes a silence seem longer.
const noteReceiversEvery = 10 * time.Second

func loadLane(j *journal.Journal, destination string) lane {
	note := j.Note(ordered.LaneNote(destination))
	return lane{
		Lane:      ordered.DecodeLane(note),
		changed:   len(note) == 0,
		fresh:     len(note) == 0,
		Receivers: ordered.DecodeReceivers(j.Note(ordered.ReceiversNote(destination))),
	}
}

func (l *lane) unsaved() bool {
	return l.changed || (l.heard && time.Since(l.notedAt) >= noteReceiversEvery)
}

func (l *lane) note(notes journal.Notes, destination string) {
	if l.changed {
		notes[ordered.LaneNote(destination)] = l.Lane.Encode()
		l.changed = false
	}
	if l.unsaved() {
		notes[ordered.ReceiversNote(destination)] = l.Receivers.Encode()
		l.heard = false
		l.notedAt = time.Now()
	}
}
