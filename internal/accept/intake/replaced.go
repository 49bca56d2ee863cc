package intake

import (
	"slices"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/notekey"
)

// A resend names the data directories that have been replaced, so that dedupe does not wait for their claims. The node
// may restart before dedupe has checked the resent messages. Those messages would then wait, and newer messages would
// pass them. So the ids are stored, under the key notekey.Replaced:
//
//	when the last id was added   Unix ms, as a uvarint
//	the ids, oldest first        each behind its length

// maxReplaced is the most ids that are stored.
const maxReplaced = 256

// abandon tells dedupe that some data directories have been replaced. The ids reach the disk with the next commit.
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

// recentlyReplaced returns the stored ids. It returns none after dedupe.Silence, because dedupe has by then noticed
// that those directories are silent.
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
