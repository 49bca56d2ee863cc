// Package journal is an append-only log in segment files, with group commit.
//
// A journal stores entries and notes. An entry is a run of records at consecutive positions. The notes are a small
// key-value map, whose changes commit atomically with entries. Each segment begins with a snapshot of the notes. So a
// note outlives the segment in which it was set, and Open reads only the newest segment.
//
// Invariants:
//   - Append returns nil only after an fsync that covers the commit. After a failed write or fsync, the segment is
//     never appended to again, and no later fsync is trusted to have stored the earlier bytes.
//   - Records are written in epochs. Each Open, each failure and each EndEpoch begins a new epoch, with a random id.
//     So a position and its epoch identify a record, and all records before it, even if the directory was restored
//     from a backup or cloned.
//   - A segment consists of frames, each with its own checksum. Damage loses only the frames that it hits. The damage
//     is counted, and a copy of the damaged bytes is kept.
//   - A record never changes its position. Dropping and rewriting segments only leave holes.
//
// Commits are written in groups, by one goroutine at a time. That goroutine is said to have "the turn".
//
// A Journal is safe for concurrent use.
package journal

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/base/group"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/vfs"
)

// ErrClosed is the error for a write to a closed or read-only journal.
var ErrClosed = errors.New("journal is closed")

// Options configure a journal. Only FS and Dir are required.
type Options struct {
	FS  vfs.FS
	Dir string
	// SegmentBytes is the file size after which the journal begins a new segment file. Zero means 16 MiB.
	SegmentBytes int64
	// ReadOnly, if set, makes the journal change nothing on disk. Even a half-written last commit is left in place.
	ReadOnly bool

	// Tags computes an entry's Tags, the hashes that Find searches for. It returns nil if it cannot compute them. If
	// this field is nil, Find reads every entry.
	Tags func(*Entry) []byte

	OnCommit func()              // called after new records are committed; must not block
	OnSync   func(time.Duration) // called with the time that an fsync took
	OnError  func(error)         // called when a write or an fsync has failed
	OnDamage func(Damage)        // called when a damaged range is found for the first time
}

// A Commit is a set of entries and of changes to notes, which are written together. If a commit has notes, recovery
// after a crash keeps all of the commit or nothing. If it has no notes, a crash before its fsync may keep only the
// first entries.
type Commit struct {
	Entries []Entry // Append sets each entry's Place, Epoch and Time
	Notes   Notes
	Lazy    bool // if set, Append does not wait for an fsync, so a power cut may undo the commit

	// forget names the destinations whose totals ForgetRoutes deletes. A commit that sets forget has no entries or
	// notes.
	forget []string
}

func (c *Commit) changesAnything() bool { return len(c.Entries)+len(c.Notes)+len(c.forget) > 0 }

// Head is the end of the journal.
type Head struct {
	Position uint64 // the position that the next record will get
	Totals   Totals
}

// A Journal is an open log. Its caller makes sure that no other process writes the directory.
type Journal struct {
	opts        Options // the options; SegmentBytes may change when a segment begins, and is guarded by mu
	foundAtOpen bool    // true if Open found damage
	queue       *group.Queue[*Commit]
	changes     atomic.Uint64 // counts commits and changes to notes; see Changes

	// Only the goroutine that is writing commits uses these fields. The field queue lets one goroutine write at a time.
	file     vfs.File // the newest segment's file; nil if the next write must begin a new segment
	epoch    uint64
	numbered uint64 // the highest segment number ever used
	stray    string // the path of a segment file that roll failed to create fully, and must delete
	padded   int64  // the offset up to which the newest segment may be padded with zeros
	rollAt   int64  // the size of the newest segment at which the next segment is begun
	nextSize int64  // the size limit of the next segment file
	anchored bool   // true if the newest segment has an undamaged snapshot of the journal's state
	synced   Place  // how far the newest segment is known to be on the disk
	unsynced bool   // true if a commit has been written since the last fsync; see Commit.Lazy
	closed   bool
	buffer   []byte

	// files is read-locked to find a segment and open its file, and write-locked to rename or unlink a file. So a
	// reader never opens a rewritten file while it expects the old file. A goroutine that also needs the right to write
	// commits must get that right from queue before it locks files.
	files iolock.RWMutex

	// mu guards the fields below. To change most of them, a goroutine must also have the right to write commits, which
	// queue gives to one goroutine at a time. mu alone is enough for summaries, pending, damage and metDamage.
	mu        sync.Mutex
	state     state
	segments  []Segment
	opening   int64               // the bytes of the frames that begin the newest segment, before any commit
	summaries map[uint64]*Summary // each segment's Summary, by segment number; only the newest one changes
	hints     hints
	tagIndex  index           // the newest segment's index, for the entries that this process wrote
	pending   Notes           // changes from SetNote that no commit has written yet
	damage    map[string]bool // the damaged ranges that are known, by damageKey
	metDamage bool            // true if this process has found damage, whether new or known
}

// Append writes the commit c to the journal. Callers that append at the same time share one fsync.
func (j *Journal) Append(c Commit) error {
	defer j.changes.Add(1)
	return j.queue.Do(&c)
}

// Changes returns a number that grows with each commit, and each time that notes are set.
func (j *Journal) Changes() uint64 { return j.changes.Load() }

// Sync writes all earlier commits and changes to notes to the disk, so that they survive a power cut.
func (j *Journal) Sync() error { return j.Append(Commit{}) }

// ForgetRoutes deletes the named destinations from the Totals, in memory and in later snapshots. It returns once the
// change is synced, together with the notes that were set before the call. After an error, call ForgetRoutes again.
//
// Entries that are already written keep their routes to these destinations, with the old Route.Before. If a name is
// used again, its total starts at zero. So a reader of the reused name must start at a position after this call.
func (j *Journal) ForgetRoutes(names []string) error { return j.Append(Commit{forget: names}) }

// Head returns the end of what has been committed.
func (j *Journal) Head() Head {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state.Head
}

// Epochs returns the journal's recent epochs. An epoch is a range of records that one process wrote without a failure.
func (j *Journal) Epochs() Epochs {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.state.epochs)
}

// EndEpoch ends the current Epoch, so that later records get a new epoch id. It returns the position of the first
// record that will have the new id.
func (j *Journal) EndEpoch() (next uint64) {
	j.queue.Alone(func() {
		j.epoch = newEpoch()
		next = j.state.Position
	})
	return next
}

// Close syncs and closes the journal. A closed journal can still be read.
func (j *Journal) Close() error {
	if j.opts.ReadOnly {
		return nil
	}
	err := j.Sync()
	j.queue.Alone(func() {
		j.closed = true
		j.closeFile()
	})
	return err
}
