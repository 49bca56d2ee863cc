package state

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// A guard saves a row for each value that the site takes. A later row of a key replaces an earlier one. The newest rows
// are in the note notekey.Newest, so they are committed with their messages and cost no sync of their own. Once that
// note has noteBytes, its rows move to the log, a journal whose entries hold rows too. Numbers are little-endian:
//
//	bucket 2, hash 8                the key
//	at 8, skew 4, origin 2, path 2  the stamp
//	id 4, lane 2, until 2
const (
	rowBytes   = 34
	noteBytes  = 2 << 10
	entryBytes = 2048 * rowBytes
	// spareRows is how many rows the log may have, beyond twice its keys, before it is rewritten.
	spareRows = 4096
)

func appendRow(dst []byte, k key, v taken) []byte {
	order := binary.LittleEndian
	dst = order.AppendUint64(order.AppendUint16(dst, k.bucket), k.hash)
	dst = order.AppendUint32(order.AppendUint64(dst, uint64(v.at)), uint32(v.skew))
	dst = order.AppendUint16(order.AppendUint16(dst, v.origin), v.path)
	return order.AppendUint16(order.AppendUint16(order.AppendUint32(dst, v.id), v.lane), v.until)
}

func (g *Guard) loadRows(rows []byte) {
	order := binary.LittleEndian
	for ; len(rows) >= rowBytes; rows = rows[rowBytes:] {
		k := key{bucket: order.Uint16(rows) % buckets, hash: order.Uint64(rows[2:])}
		s := stamp{
			at:     int64(order.Uint64(rows[10:])),
			skew:   int32(order.Uint32(rows[18:])),
			origin: order.Uint16(rows[22:]),
			path:   order.Uint16(rows[24:]),
		}
		g.newest.put(k, taken{
			stamp: s,
			id:    order.Uint32(rows[26:]),
			lane:  order.Uint16(rows[30:]),
			until: order.Uint16(rows[32:]),
		})
	}
}

// OpenGuard returns the guard of a data directory. messages is the directory's journal of messages. openLog opens the
// guard's own journal, and creates it if needed. hasLog says whether that journal exists already.
func OpenGuard(messages *journal.Journal, openLog func() (*journal.Journal, error), hasLog bool) (*Guard, error) {
	g := &Guard{messages: messages, openLog: openLog}
	if hasLog {
		log, err := g.needLog()
		if err != nil {
			return g, err
		}
		for e, err := range log.Scan(journal.Place{}, log.Head().Position) {
			if err != nil {
				return g, err
			}
			g.loadRows(e.Body)
			g.logged += len(e.Body) / rowBytes
		}
	}
	g.loadRows(messages.Note(notekey.Newest))
	g.forgetOld()
	return g, nil
}

// Log returns the guard's journal, or nil if it has none yet. The caller closes it.
func (g *Guard) Log() *journal.Journal { return g.log.Load() }

func (g *Guard) needLog() (*journal.Journal, error) {
	if log := g.log.Load(); log != nil {
		return log, nil
	}
	log, err := g.openLog()
	if err == nil {
		g.log.Store(log)
	}
	return log, err
}

// forgetOld forgets the keys that were deleted, or have expired, more than KeepDeletes ago.
func (g *Guard) forgetOld() {
	today := dayOf(time.Now())
	g.mu.Lock()
	defer g.mu.Unlock()
	g.newest.removeIf(func(v taken) bool { return v.until != 0 && v.until <= today })
	g.compacted = g.newest.count
}

// moveNote moves the rows of the note to the log, if the note is large enough. The caller holds g.checking.
func (g *Guard) moveNote() error {
	rows := g.messages.Note(notekey.Newest)
	if len(rows) < noteBytes {
		return nil
	}
	log, err := g.needLog()
	if err != nil {
		return err
	}
	if err := g.appendRows(log, rows); err != nil {
		return err
	}
	// If a power cut undoes this commit, the note has rows that the log has too. That does no harm.
	if err := g.messages.Append(journal.Commit{Notes: journal.Notes{notekey.Newest: nil}, Lazy: true}); err != nil {
		return err
	}
	if g.logged > 2*g.compacted+spareRows {
		_ = g.compact(log) // After an error the log is only longer than it needs to be.
	}
	return nil
}

func (g *Guard) appendRows(log *journal.Journal, rows []byte) error {
	var commit journal.Commit
	for body := range slices.Chunk(rows, entryBytes) {
		commit.Entries = append(commit.Entries, journal.Entry{Count: 1, Body: body})
	}
	err := log.Append(commit)
	if err == nil {
		g.logged += len(rows) / rowBytes
	}
	return err
}

// compact writes one row for each key to the end of the log, and deletes the earlier rows. It does so only if at least
// a third of the log's rows are not needed. The caller holds g.checking.
func (g *Guard) compact(log *journal.Journal) error {
	g.forgetOld()
	if 3*g.newest.count > 2*g.logged {
		return nil
	}
	if err := log.Roll(); err != nil {
		return err
	}
	start := log.Head().Position
	var rows []byte
	for k, v := range g.newest.all() {
		rows = appendRow(rows, k, v)
		if len(rows) < 16*entryBytes {
			continue
		}
		if err := g.appendRows(log, rows); err != nil {
			return err
		}
		rows = rows[:0]
	}
	if err := g.appendRows(log, rows); err != nil {
		return err
	}
	g.logged = g.newest.count
	return log.Drop(start)
}
