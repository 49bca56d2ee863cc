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

// format2Queue is the key prefix of the note (a key-value record in the journal) that stores a queue's state in format
// 2. The key is this prefix and the queue's name. The note holds what is now split between queue.Progress and
// forward.Totals; those types explain the fields. The value is these uvarints, of which the last four may be missing:
//
//	position, routed, delayed (count, bytes), skip hash, finished (count, bytes), delivered, duplicates
//	the number of tried records, and for each: its distance from the cursor, and its attempts
//	reopened to, dropped to, superseded, own (count, bytes), miscounted, a digest of the forwarded positions
const format2Queue = "queue/"

// format2Alias is the key prefix of the notes that store aliases in format 2. An alias says that a sender's message is
// a repeat of the message at some position in this journal; see receipts.Alias. One note covers a run of aliases with
// consecutive positions.
//
// The key is this prefix and "ACCOUNT/LANE.FIRST". LANE is the sender's lane, and FIRST is the run's first position in
// that lane, both in hex. The value is two uvarints: the run's length, and the journal position of the message that the
// run's first message repeats.
const format2Alias = "alias/"

// fromFormat2 converts the notes (key-value records in the journal) that a data directory has in format 2. It adds the
// changes to the map notes: each new note, and a nil value for each old note to delete.
func fromFormat2(dir *storage.Dir, notes journal.Notes) {
	j := dir.Messages
	for name, note := range j.Notes(format2Queue) {
		notes[format2Queue+name] = nil
		// Convert the old note only if the queue has no note in the new format. If it has both, damage to the journal
		// has brought back the deleted old note, and the new note is the correct one.
		if len(j.Note(notekey.Cursor+name)) == 0 {
			convertQueue(j, name, note, notes)
		}
	}

	// Convert the aliases (see receipts.Alias). dir.Receipts writes them in the new format before their old notes are
	// deleted, so a crash between the two steps loses no alias.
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

	// Only a queue that forwards to another relay or to a site needs a ledger, which tracks forwarded messages (see
	// forward.Ledger). Such a queue is recognised by a stored list of receivers, or by totals that are not zero.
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
