// Package journal is an append-only log in segment files, with group commit.
//
// It holds entries, each a run of records at consecutive positions, and notes: a small map whose
// changes commit atomically with entries. Each segment begins with a snapshot of the notes, so
// they outlive the segment that brought them, and opening reads the newest segment only.
//
// Invariants:
//   - Append returns nil only after the fsync that covers it. A segment whose write or fsync
//     failed is never appended to again, and no later fsync is trusted with bytes written before.
//   - Each opening, failure and EndEpoch begins a random epoch. A position and its epoch therefore
//     identify a record, and all history before it, even among restored and cloned directories.
//   - Damage costs only the frames that it hit. It is counted and its bytes are kept.
//   - A record never changes its position. Dropping and rewriting segments only leave holes.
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
	FS           vfs.FS
	Dir          string
	SegmentBytes int64 // a segment past this size is ended; zero: 16 MiB
	ReadOnly     bool  // change nothing on disk, not even a torn tail

	// Tags returns an entry's Tags, or nil if it cannot tell. Without it, Find reads everything.
	Tags func(*Entry) []byte

	OnCommit func()              // the head has moved; must not block
	OnSync   func(time.Duration) // how long an fsync took
	OnError  func(error)         // a write or an fsync failed
	OnDamage func(Damage)        // found for the first time
}

// A Commit is entries and notes. If it has notes, recovery keeps all of it or none; if not,
// recovery from a crash before its fsync may keep a prefix.
type Commit struct {
	Entries []Entry // Append fills in where each one went
	Notes   Notes
	Lazy    bool // do not wait for an fsync: a power cut may undo it

	forget []string // the routes of ForgetRoutes; such a commit has nothing else
}

func (c *Commit) changesAnything() bool { return len(c.Entries)+len(c.Notes)+len(c.forget) > 0 }

// Head is the end of the journal.
type Head struct {
	Position uint64 // of the next record
	Totals   Totals
}

// A Journal is an open log. Its caller makes sure that no other process writes the directory.
type Journal struct {
	opts        Options // a roll may change SegmentBytes, under mu
	foundAtOpen bool    // damage, by recovery
	queue       *group.Queue[*Commit]
	changes     atomic.Uint64 // see Changes

	// Owned by whoever has the queue's turn.
	file     vfs.File // the newest segment; nil if the next write must begin another
	epoch    uint64
	numbered uint64 // the highest segment number ever used
	padded   int64  // the newest segment may hold zeros up to here
	rollAt   int64
	nextSize int64 // the SegmentBytes of the next segment
	anchored bool  // the newest segment has a sound snapshot
	synced   Place // how far the newest segment is known to be on the disk
	unsynced bool  // a lazy commit lies past that
	closed   bool
	buffer   []byte

	// files is read-held to find a segment and open it, and held to rename or unlink one. So a
	// reader never takes a file for what it was before a rewrite. It comes after the turn.
	files iolock.RWMutex

	// mu guards the rest. A writer also holds the turn, except to change summaries, pending, damage or metDamage.
	mu        sync.Mutex
	state     state
	segments  []Segment
	opening   int64               // the bytes with which the newest segment began
	summaries map[uint64]*Summary // by segment number; only the newest one's changes
	hints     hints
	tags      index // of the newest segment, from where this process began to write
	pending   Notes
	damage    map[string]bool // by damageKey
	metDamage bool
}

// Append writes c, sharing an fsync with other callers.
func (j *Journal) Append(c Commit) error {
	defer j.changes.Add(1)
	return j.queue.Do(&c)
}

// Changes returns a number that grows with each commit, and each time that notes are set.
func (j *Journal) Changes() uint64 { return j.changes.Load() }

// Sync makes everything written or noted so far survive a power cut.
func (j *Journal) Sync() error { return j.Append(Commit{}) }

// ForgetRoutes drops the totals of some routes, from memory and from later snapshots. It returns once that is
// synced, together with the notes that were set before the call. After an error, call it again.
//
// The entries that are already written keep those routes, and their old Before. If a name is used again, its
// total starts at zero, so its reader must start at a position after this call.
func (j *Journal) ForgetRoutes(names []string) error { return j.Append(Commit{forget: names}) }

// Head returns the end of what has been committed.
func (j *Journal) Head() Head {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state.Head
}

// Epochs returns the journal's recent epochs.
func (j *Journal) Epochs() Epochs {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.state.epochs)
}

// EndEpoch gives the records from now on a new epoch, and returns their first position.
func (j *Journal) EndEpoch() (next uint64) {
	j.queue.Alone(func() {
		j.epoch = newEpoch()
		next = j.state.Position
	})
	return next
}

// Close syncs and closes the journal. It can still be read.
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
