// Package migrate brings a data directory of an older format up to date.
//
// Format 3, the current format, can read the stored messages of formats 1 and 2 unchanged (their frames, entries and
// blocks), so no message is copied. The journal renames its own segment files when it opens them. So this package
// converts only notes, which are the small key-value records that the journal keeps beside the messages.
//
// The new notes replace the old notes atomically, in a single frame of the journal's next commit. Until that commit,
// each start converts the old notes again. So a power cut at any step loses nothing, and a node can start on a full
// volume.
//
// Because no message is copied, the code that reads messages must still accept two things that format 1 did not store.
// A parked or requeued message may lack its first position (see routing.Nowhere), and a webhook attempt may have only
// an estimate of that position (see history.Attempt.Exact).
package migrate

import (
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/storage"
)

// Dir converts any data in an older format that the open data directory dir still has to the current format.
func Dir(dir *storage.Dir) error {
	notes := journal.Notes{}
	if err := fromFormat1(dir, notes); err != nil {
		return err
	}
	fromFormat2(dir, notes)
	dir.Messages.SetNotes(notes)
	return nil
}
