package delivery

import (
	"time"

	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/store/journal"
)

// A lane is a destination's, with its receivers, and whether either has changed since it was saved.
type lane struct {
	*ordered.Lane
	fresh bool // it was new at the load, and may not be synced yet

	ordered.Receivers
	heard   bool
	notedAt time.Time
}

// noteReceiversEvery spares each batch the note of when its receiver was last heard. An old one only
// makes a silence seem longer.
const noteReceiversEvery = 10 * time.Second

func loadLane(j *journal.Journal, destination string) lane {
	loaded := ordered.LoadLane(j, destination)
	return lane{
		Lane:      loaded,
		fresh:     !loaded.Stored(),
		Receivers: ordered.DecodeReceivers(j.Note(ordered.ReceiversNote(destination))),
	}
}

func (l *lane) unsaved() bool {
	return l.Changed() || (l.heard && time.Since(l.notedAt) >= noteReceiversEvery)
}

func (l *lane) note(notes journal.Notes, destination string) {
	l.Note(notes)
	if l.unsaved() {
		notes[ordered.ReceiversNote(destination)] = l.Receivers.Encode()
		l.heard = false
		l.notedAt = time.Now()
	}
}
