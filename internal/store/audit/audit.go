// Package audit keeps the list of who changed what on a node, in a journal of its own.
//
// Each record of the journal is one api.AuditEntry, as JSON. While a request runs, its entry is a note (see
// notekey.Begun). One commit then adds the record and deletes the note. So a note that Open finds belongs to a request
// that a crash interrupted.
//
// The audit never makes a request fail, because an operator must be able to discard messages on a full disk. An entry
// that cannot be written waits in memory, and Tidy tries again.
package audit

import (
	"encoding/json"
	"errors"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// maxUnwritten is the most entries that wait in memory. Beyond that, the oldest is dropped.
const maxUnwritten = 1000

// Limits say how much of the audit is kept.
type Limits struct {
	Age   time.Duration // zero keeps nothing
	Bytes int64
}

// segmentBytes returns the size of the journal's files. The audit shrinks by one file at a time.
func (l Limits) segmentBytes() int64 { return min(l.Bytes/4, 1<<20) }

// Options configure a Log.
type Options struct {
	Journal journal.Options
	Limits  func() Limits
	// VolumeFull reports whether the volume has almost no room left.
	VolumeFull func() bool
}

// A Log is the audit of one data directory. It is safe for concurrent use.
type Log struct {
	opts Options
	// journal is nil until the audit's folder exists. The first entry makes the folder, so that a node can start on a
	// full disk.
	journal atomic.Pointer[journal.Journal]
	waiting atomic.Int32 // the length of unwritten after the last try to write

	mu        iolock.Mutex // held during each write; guards the fields below
	unwritten []ended      // oldest first
	closed    bool
}

// ended is the entry of a request that has ended.
type ended struct {
	entry api.AuditEntry
	note  string // the key of the note that marks the request as begun
}

// Open opens the audit in the folder opts.Journal.Dir, which need not exist.
func Open(opts Options) (*Log, error) {
	l := &Log{opts: opts}
	_, err := opts.Journal.FS.Stat(opts.Journal.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	}
	j, err := l.openJournal()
	if err != nil {
		return nil, err
	}

	for key, note := range j.Notes(notekey.Begun) {
		interrupted := ended{note: notekey.Begun + key}
		if json.Unmarshal(note, &interrupted.entry) == nil {
			l.unwritten = append(l.unwritten, interrupted)
		}
	}
	slices.SortFunc(l.unwritten, func(a, b ended) int { return a.entry.Time.Compare(b.entry.Time) })
	return l, nil
}

// openJournal returns the journal, and opens it first if necessary. The caller holds l.mu.
func (l *Log) openJournal() (*journal.Journal, error) {
	if l.closed {
		return nil, journal.ErrClosed
	}
	if j := l.journal.Load(); j != nil {
		return j, nil
	}
	opts := l.opts.Journal
	opts.SegmentBytes = l.opts.Limits().segmentBytes()
	j, err := journal.Open(opts)
	if err == nil {
		l.journal.Store(j)
	}
	return j, err
}

// Begin records that a request is about to run. When the request has ended, the caller must call end with the finished
// entry. end returns once that entry is synced. After an error from end, the entry waits in memory.
func (l *Log) Begin(entry api.AuditEntry) (end func(api.AuditEntry) error) {
	if l.opts.Limits().Age == 0 {
		return func(api.AuditEntry) error { return nil }
	}
	note := notekey.Begun + strconv.FormatUint(rand.Uint64(), 16)
	// On a full volume, leave the last room to the request. It may be a discard, which frees more.
	if !l.opts.VolumeFull() {
		entry.Outcome = api.OutcomeInterrupted
		l.mu.Lock()
		// The error is ignored, because the note matters only if the node crashes during the request.
		_ = l.commit(journal.Commit{Notes: journal.Notes{note: encode(entry)}})
		l.mu.Unlock()
	}

	return func(finished api.AuditEntry) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.unwritten = append(l.unwritten, ended{finished, note})
		l.unwritten = l.unwritten[max(0, len(l.unwritten)-maxUnwritten):]
		if l.write() == nil {
			return nil
		}
		// Try once more. A failed write makes the data directory give up the room that it keeps in reserve.
		return l.write()
	}
}

func encode(entry api.AuditEntry) []byte {
	encoded, _ := json.Marshal(entry) // An entry has only text, numbers and the present time, so this cannot fail.
	return encoded
}

// write moves the unwritten entries to the journal. The caller holds l.mu.
func (l *Log) write() error {
	defer func() { l.waiting.Store(int32(len(l.unwritten))) }()
	if len(l.unwritten) == 0 {
		return nil
	}
	c := journal.Commit{Notes: journal.Notes{}}
	for _, e := range l.unwritten {
		c.Entries = append(c.Entries, journal.Entry{Count: 1, Body: encode(e.entry)})
		c.Notes[e.note] = nil
	}
	if err := l.commit(c); err != nil {
		return err
	}
	l.unwritten = nil
	l.trim()
	return nil
}

// commit appends c to the journal, and syncs it. The caller holds l.mu.
func (l *Log) commit(c journal.Commit) error {
	j, err := l.openJournal()
	if err != nil {
		if !errors.Is(err, journal.ErrClosed) && l.opts.Journal.OnError != nil {
			l.opts.Journal.OnError(err)
		}
		return err
	}
	j.SetSegmentBytes(l.opts.Limits().segmentBytes())
	return j.Append(c)
}

// Tidy writes the entries that wait in memory, and deletes the files that are past the limits. Call it about once a
// second.
func (l *Log) Tidy() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.opts.VolumeFull() {
		_ = l.write() // Unwritten reports a failure, and the next call tries again.
	}
	l.trim()
}

// trim deletes the oldest files, until the rest is within the limits. The newest entry goes only because of its age.
// The caller holds l.mu.
func (l *Log) trim() {
	j := l.journal.Load()
	if j == nil {
		return
	}
	limits := l.opts.Limits()
	head := j.Head().Position
	for _, s := range j.Segments() {
		tooOld := time.Since(s.Modified) >= limits.Age
		tooLarge := j.Size() > limits.Bytes && s.End < head
		if (!tooOld && !tooLarge) || j.Drop(s.End) != nil {
			return
		}
	}
}

// Unwritten returns how many entries could not be written, and are only in memory. It never blocks.
func (l *Log) Unwritten() int { return int(l.waiting.Load()) }

// Journal returns the journal that holds the entries, or nil if there is none yet.
func (l *Log) Journal() *journal.Journal { return l.journal.Load() }

// Size returns the bytes in the audit's files. It never blocks.
func (l *Log) Size() int64 {
	if j := l.journal.Load(); j != nil {
		return j.Size()
	}
	return 0
}

// Close tries once more to write the entries that wait in memory, and closes the journal.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.write() // A full disk must not make the stop fail. The node's log has these entries too.
	l.closed = true
	if j := l.journal.Load(); j != nil {
		return j.Close()
	}
	return nil
}
