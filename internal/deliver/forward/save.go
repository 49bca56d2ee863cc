package forward

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/storage"
)

// Totals are the numbers that a ledger keeps across restarts.
type Totals struct {
	Delivered  uint64 // how many records were reported as delivered by a receipt
	Superseded uint64 // how many forwarded records were superseded by a newer record of their key
	DroppedTo  uint64 // this node's copies of the forwarded records before this position were dropped, to free space
}

// Encode returns the ledger's totals in the format of its saved note, without the checksum that follows them.
func (t Totals) Encode() []byte { return wire.Uints(nil, t.Delivered, t.Superseded, t.DroppedTo) }

// A seal is a checksum and summary of a ledger's saved sets of positions, which is used to detect damage. The sets are
// saved in many journal notes, and each save writes only the notes that have changed. So damage to an earlier save can
// destroy some of those notes, while the newer cursor survives. The seal is saved with every cursor, and then no longer
// matches the notes.
//
// A ledger's main note has the following uvarints: first the Totals, and then the seal. The seal is missing right after
// a migration from an older storage format.
//
//	delivered, superseded, dropped to
//	checksum, first, forwarded
type seal struct {
	checksum  uint64 // the sum of the hashes of all the notes that hold the ledger's sets of positions
	first     uint64 // none of the ledger's sets has a position before this one
	forwarded uint64 // how many records were forwarded and unsettled
}

// sealedPrefixes are the key prefixes of the journal notes that a ledger's checksum covers.
var sealedPrefixes = []string{
	notekey.Forwarded, notekey.RemoteEnds, notekey.Lost, notekey.Outdated, notekey.Unwanted, notekey.Reopened,
}

func decodeNote(note []byte) (Totals, *seal) {
	r := wire.Reader{Rest: note}
	totals := Totals{Delivered: r.Uint(), Superseded: r.Uint(), DroppedTo: r.Uint()}
	if !r.More() {
		return totals, nil
	}
	return totals, &seal{checksum: r.Uint(), first: r.Uint(), forwarded: r.Uint()}
}

// hashNote returns the amount that one journal note adds to a ledger's checksum. A deleted note adds zero.
func hashNote(key string, value []byte) uint64 {
	if len(value) == 0 {
		return 0
	}
	return positions.Hash(xxhash.Sum64String(key) + xxhash.Sum64(value))
}

func open(q *queue.Queue, dir *storage.Dir) *Ledger {
	j := dir.Messages
	l := &Ledger{queue: q, dir: dir, reporter: dir.Receipts.Reporter(q.Name())}
	l.totals, _ = decodeNote(j.Note(notekey.Ledger + q.Name()))
	l.ends = positions.LoadMap(j, l.prefix(notekey.RemoteEnds))
	l.lost = l.set(notekey.Lost).Load()
	l.outdated = l.set(notekey.Outdated).Load()
	l.unwanted = l.set(notekey.Unwanted).Load()

	l.unsettled = map[ordered.ReceiverLane]*positions.Map{}
	for name, states := range positions.LoadMaps(j, l.prefix(notekey.Forwarded)) {
		text, receiver, _ := strings.Cut(name, ".")
		lane, _ := strconv.ParseUint(text, 16, 64)
		l.unsettled[ordered.ReceiverLane{Receiver: receiver, Lane: lane}] = states
	}

	for _, key := range sealedPrefixes {
		for rest, value := range j.Notes(l.prefix(key)) {
			l.checksum += hashNote(l.prefix(key)+rest, value)
		}
	}
	return l
}

func (l *Ledger) prefix(key string) string { return key + l.queue.Name() + "/" }

func (l *Ledger) set(key string) positions.Set {
	return positions.Set{Journal: l.dir.Messages, Prefix: l.prefix(key)}
}

// Changed reports whether Save has anything to write.
func (l *Ledger) Changed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unsaved()
}

func (l *Ledger) hasOwnChanges() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed
}

func (l *Ledger) unsaved() bool {
	return l.changed || l.queue.Changed() || (l.lane != nil && l.lane.Changed())
}

// Save stores the cursor, the lane, the ledger's state and the caller's notes in the journal's notes (a small key-value
// map). They all reach the disk together, with the journal's next commit. No other function saves a link's cursor.
func (l *Ledger) Save(notes journal.Notes) {
	l.mu.Lock()
	defer l.mu.Unlock()
	j := l.dir.Messages
	if l.closed {
		return
	}
	if !l.unsaved() {
		j.SetNotes(notes)
		return
	}

	if l.lane != nil {
		l.lane.Note(notes)
	}
	for h, states := range l.unsettled {
		states.Flush(notes, j, fmt.Sprintf("%s%x.%s/", l.prefix(notekey.Forwarded), h.Lane, h.Receiver))
		if states.Empty() {
			delete(l.unsettled, h)
		}
	}
	l.ends.Flush(notes, j, l.prefix(notekey.RemoteEnds))
	l.lost.Flush(notes, l.set(notekey.Lost))
	l.outdated.Flush(notes, l.set(notekey.Outdated))
	l.unwanted.Flush(notes, l.set(notekey.Unwanted))

	first := min(l.forgotten(), l.unwanted.First())
	l.queue.SaveWith(notes, func() {
		for key, value := range notes {
			if slices.ContainsFunc(sealedPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
				l.checksum += hashNote(key, value) - hashNote(key, j.Note(key))
			}
		}
		notes[notekey.Ledger+l.queue.Name()] = wire.Uints(l.totals.Encode(), l.checksum, first, l.count(nil))
	})
	l.changed = false
}

// close adds changes to notes that delete the saved state of the ledger and of its lane. After close, Save writes
// nothing.
func (l *Ledger) close(notes journal.Notes) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	notes[notekey.Ledger+l.queue.Name()] = nil
	notes[notekey.Lane+l.queue.Name()] = nil
	for _, key := range sealedPrefixes {
		l.dir.Messages.DeleteAll(notes, l.prefix(key))
	}
}
