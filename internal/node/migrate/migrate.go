// Package migrate brings a data directory of an older format up to date.
//
// Format 3 reads the frames, entries and blocks of formats 1 and 2 as they are, so no message is copied. The journal
// renames its own segments when it opens them. So this package converts only notes, which are the small
// key-value records that the journal keeps beside the messages.
//
// The new notes replace the old ones in a single frame, with the journal's next commit. Until then each start
// converts them again. So a power cut at any step loses nothing, and a node can start on a full volume.
package migrate

import (
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/storage"
)

// Dir converts what an open directory still has in an older format.
func Dir(dir *storage.Dir) error {
	notes := journal.Notes{}
	if err := fromFormat1(dir, notes); err != nil {
		return err
	}
	fromFormat2(dir, notes)
	dir.Messages.SetNotes(notes)
	return nil
}
