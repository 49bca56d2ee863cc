package migrate

import (
	"strconv"
	"strings"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// In format 2, this prefix and a queue's name are the key of one note for both its cursor and its ledger. The note
// is these uvarints, of which the last four may be missing:
//
//	position, routed, delayed (count, bytes), skip hash, finished (count, bytes), delivered, duplicates
//	the number of tried records, and for each: its distance from the cursor, and its attempts
//	reopened to, dropped to, superseded, own (count, bytes), miscounted, a digest of the forwarded positions
const format2Queue = "queue/"

// In format 2, each run of aliases has a note. An alias says that a sender's message is a repeat of the message at a
// position in this journal. The key is this prefix and "ACCOUNT/LANE.FIRST", where the lane and the run's first
// position in the lane are in hex. The value is two uvarints: the run's length, and the journal position that the run's
// first message is an alias of.
const format2Alias = "alias/"

// fromFormat2 converts a directory's notes of format 2. It adds the new notes to notes, with a nil value that deletes
// each old note.
func fromFormat2(dir *storage.Dir, notes journal.Notes) {
	j := dir.Messages
	for name, note := range j.Notes(format2Queue) {
		notes[format2Queue+name] = nil
		// If the queue has a new note already, damage has brought the old note back, and the new note is the truth.
		if len(j.Note(notekey.Cursor+name)) == 0 {
			convertQueue(j, name, note, notes)
		}
	}

	// The receipts tracker writes the new aliases before the old notes are deleted, so a crash in between loses no
	// alias.
	byAccount := map[string][]receipts.Alias{}
	for key, note := range j.Notes(format2Alias) {
		account, aliases := decodeAliases(key, note)
		byAccount[account] = append(byAccount[account], aliases...)
		notes[format2Alias+key] = nil
	}
	for account, aliases := range byAccount {
		dir.Receipts.ImportAliases(account, aliases)
	}
}

func convertQueue(j *journal.Journal, name string, note []byte, notes journal.Notes) {
	r := wire.Reader{Rest: note}
	tally := func() journal.Tally { return journal.Tally{Count: r.Uint(), Bytes: r.Uint()} }
	p := queue.Progress{Attempts: map[uint64]int{}}

	p.Cursor.Position = r.Uint()
	p.Cursor.Routed = r.Uint()
	p.Cursor.Delayed = tally()
	p.Cursor.SkipHash = r.Uint()
	p.Finished = tally()
	p.Delivered = r.Uint()
	p.Duplicates = r.Uint()
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		position := p.Cursor.Position + r.Uint()
		p.Attempts[position] = int(r.Uint())
	}

	p.ReopenedTo = r.Uint()
	totals := forward.Totals{DroppedTo: r.Uint(), Superseded: r.Uint()}
	p.Cursor.Own = tally()
	p.Miscounted = r.Uint() == 1

	// Only a queue that forwards to another relay or to a site needs a ledger. Such a queue has receivers, or totals.
	if len(j.Note(notekey.Receivers+name)) > 0 || totals != (forward.Totals{}) {
		totals.Delivered = p.Delivered
		p.Delivered = 0
		notes[notekey.Ledger+name] = totals.Encode()
	}
	p.Note(notes, j, name, nil)
}

func decodeAliases(key string, note []byte) (account string, aliases []receipts.Alias) {
	account, name, _ := strings.Cut(key, "/")
	laneText, firstText, _ := strings.Cut(name, ".")
	lane, _ := strconv.ParseUint(laneText, 16, 64)
	first, _ := strconv.ParseUint(firstText, 16, 64)

	r := wire.Reader{Rest: note}
	length := r.Uint()
	follows := r.Uint()
	for i := range length {
		source := routing.Source{Lane: lane, Position: first + i}
		aliases = append(aliases, receipts.Alias{Source: source, Position: follows + i})
	}
	return account, aliases
}
