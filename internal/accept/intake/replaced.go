package intake

import (
	"slices"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/notekey"
)

// When a sender resends messages, its batch names the receivers' data directories that have been replaced. Dedupe then
// does not wait for the claims of those directories. The node stores the directories' ids, in case it restarts before
// dedupe has checked the resent messages. Without the ids, those messages would wait, and newer messages would pass
// them. The note under the key notekey.Replaced has:
//
//	when the last id was added   Unix ms, as a uvarint
//	the ids, oldest first        each as its length and then its bytes

// maxReplaced is the largest number of replaced data directories whose ids are stored.
const maxReplaced = 256

// abandon tells dedupe to stop waiting for the claims of receivers whose data directories have been replaced. ids
// identifies those directories, and the journal's next commit stores them.
func (in *Intake) abandon(ids []string) {
	for _, id := range ids {
		in.hooks.Abandon(id)
		in.noteReplaced(id)
	}
}

func (in *Intake) noteReplaced(id string) {
	in.noting.Lock()
	defer in.noting.Unlock()
	ids := in.recentlyReplaced()
	if slices.Contains(ids, id) {
		return
	}
	ids = append(ids, id)
	note := wire.Uints(nil, uint64(time.Now().UnixMilli()))
	for _, id := range ids[max(len(ids)-maxReplaced, 0):] {
		note = wire.Bytes(note, id)
	}
	in.dir.Messages.SetNote(notekey.Replaced, note)
}

// recentlyReplaced returns the stored ids of the data directories that have been replaced. It returns nothing if the
// last id was added longer ago than dedupe.Silence. By then dedupe has itself noticed that those directories are gone.
func (in *Intake) recentlyReplaced() (ids []string) {
	r := wire.Reader{Rest: in.dir.Messages.Note(notekey.Replaced)}
	if age := time.Since(time.UnixMilli(int64(r.Uint()))); age.Abs() > dedupe.Silence {
		return nil
	}
	for r.More() {
		ids = append(ids, r.Text())
	}
	return ids
}
