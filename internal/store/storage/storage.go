// Package storage owns a data directory: its lock, its journals, and the room that they share.
//
// Invariants:
//   - A record is freed only when no destination needs it, going by cursors that are synced.
//   - Room goes first to undelivered messages. Delivered ones and webhook history are dropped for them,
//     then the copies of forwarded ones, and when nothing is left to give, new messages are refused.
//     Dedupe's claims give way only if that refusal would last until they expire.
//   - Each destination is billed for its own bytes. With several, those that hold much are refused
//     first, so that the others go on.
//   - New messages leave a segment's worth of storage.max_bytes free, in which to park messages and
//     rewrite segments. A small reserve file is given up on a full volume, for the same purpose.
package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// Limits are the settings under storage in the config.
type Limits struct {
	MaxBytes, MinFree int64
	Retain, History   time.Duration
}

func (l Limits) segmentBytes() int64 { return min(l.MaxBytes/16, 16<<20) }

// Options say which directory to open, and how.
type Options struct {
	FS       vfs.FS
	Path     string
	Limits   Limits
	ReadOnly bool
	IndexDir string // of the parked store, on the real filesystem; empty: in the data directory
	Logger   *slog.Logger

	OnCommit func()               // Messages has grown; must not block
	OnSync   func(time.Duration)  // an fsync took this long
	OnDamage func(journal.Damage) // found for the first time
}

// A Dir is an open data directory. It is safe for concurrent use.
type Dir struct {
	Messages  *journal.Journal  // what was accepted, with marks, verdicts and cursors as notes
	ParkedLog *journal.Journal  // the journal of Parked, with the skipped positions as notes
	Claims    *journal.Journal  // the embedded dedupe store
	History   *journal.Journal  // webhook attempts
	Parked    *parked.Store     // nil if the directory is read-only
	Receipts  *receipts.Tracker // in the notes of Messages

	opts     Options
	opened   time.Time
	locks    []io.Closer
	limits   atomic.Pointer[Limits]
	users    atomic.Pointer[Users]
	admitted atomic.Int64 // bytes on their way to the journal
	refusals refusals
	failure  atomic.Pointer[error]
	reserved atomic.Bool
	pins     atomic.Int32
	lateEnds lateEnds
	samples  samples

	freeing   iolock.Mutex
	idle      idleness  // under freeing
	retention retention // under freeing, like the next two
	surveys   map[surveyKey]survey
	freed     []Freed

	copiesDroppedAt map[string]time.Time // by destination; under freeing
}

// Open locks a data directory, making it if need be, and recovers its journals.
func Open(opts Options) (*Dir, error) {
	d := &Dir{opts: opts, opened: time.Now(), retention: retention{}, surveys: map[surveyKey]survey{}}
	d.copiesDroppedAt = map[string]time.Time{}
	d.lateEnds.by = map[string][]lateEnd{}
	d.users.Store(&Users{})
	d.SetLimits(opts.Limits)
	err := d.open()
	if errors.Is(err, vfs.ErrLocked) {
		const text = "data directory %s is in use by another relay: stop that one, or choose another with --data-dir"
		return nil, fmt.Errorf(text, opts.Path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use data directory %s: %w", opts.Path, err)
	}
	return d, nil
}

func (d *Dir) open() (err error) {
	if !d.opts.ReadOnly {
		if err := vfs.MkdirAll(d.opts.FS, d.opts.Path); err != nil {
			return err
		}
	}
	if err := d.lock(); err != nil {
		return err
	}
	open := func(name string, onCommit func(), tags func(*journal.Entry) []byte) (j *journal.Journal) {
		if err == nil {
			j, err = journal.Open(journal.Options{
				FS: d.opts.FS, Dir: d.path(name), ReadOnly: d.opts.ReadOnly,
				SegmentBytes: d.opts.Limits.segmentBytes(), Tags: tags,
				OnCommit: onCommit, OnSync: d.opts.OnSync, OnError: d.failed, OnDamage: d.damaged,
			})
		}
		return j
	}
	d.Messages = open("messages", d.opts.OnCommit, routing.TagsOf)
	d.ParkedLog = open("parked", nil, nil)
	d.Claims = open("claims", nil, nil)
	d.History = open("history", nil, routing.TagsOf)
	if err == nil {
		d.Receipts = receipts.Open(d.Messages)
	}
	if err == nil && !d.opts.ReadOnly {
		d.keepReserve()
		d.ClaimsInDoubt()                           // before any new record, which the damage so far cannot have taken
		d.freed = []Freed{{To: d.Messages.First()}} // in case the last run did not get to its notes
		indexDir := cmp.Or(d.opts.IndexDir, d.path("index"))
		d.Parked, err = parked.Open(parked.Options{Journal: d.ParkedLog, IndexDir: indexDir, Logger: d.opts.Logger})
	}
	if err != nil {
		_ = d.Close()
	}
	return err
}

// lock locks a file, which works everywhere, and the directory, which nobody deletes as stale.
func (d *Dir) lock() error {
	file, err := d.opts.FS.Lock(d.path("lock"))
	if err != nil {
		return err
	}
	d.locks = []io.Closer{file}
	if dir, err := d.opts.FS.Lock(d.opts.Path + "/"); err == nil {
		d.locks = append(d.locks, dir)
	} else if errors.Is(err, vfs.ErrLocked) {
		return errors.Join(err, file.Close())
	}
	return nil
}

func (d *Dir) path(name string) string { return filepath.Join(d.opts.Path, name) }

// Journals returns all the directory's journals.
func (d *Dir) Journals() []*journal.Journal {
	return []*journal.Journal{d.Messages, d.ParkedLog, d.Claims, d.History}
}

// Damaged returns how many damaged ranges have been found.
func (d *Dir) Damaged() (n int) {
	for _, j := range d.Journals() {
		n += j.Damaged()
	}
	return n
}

// A Version differs after any change to a directory's messages, parked messages or notes.
type Version struct {
	head    uint64
	changes uint64
	bytes   int64
	damaged int
}

// Version returns the directory's version. It never blocks.
func (d *Dir) Version() Version {
	return Version{
		head:    d.Messages.Head().Position,
		changes: d.Messages.Changes() + d.ParkedLog.Changes(),
		bytes:   d.Messages.Size(),
		damaged: d.Damaged(),
	}
}

// SetLimits changes the limits of an open directory.
func (d *Dir) SetLimits(limits Limits) {
	if old := d.limits.Swap(&limits); old != nil && old.segmentBytes() != limits.segmentBytes() {
		for _, j := range d.Journals() {
			j.SetSegmentBytes(limits.segmentBytes())
		}
	}
}

// Limits returns the limits in force.
func (d *Dir) Limits() Limits { return *d.limits.Load() }

// Close syncs the journals and gives up the lock.
func (d *Dir) Close() (err error) {
	if d.Parked != nil {
		err = d.Parked.Close()
	}
	for _, j := range d.Journals() {
		if j != nil {
			err = errors.Join(err, j.Close())
		}
	}
	for _, lock := range d.locks {
		err = errors.Join(err, lock.Close())
	}
	return err
}

func (d *Dir) damaged(damage journal.Damage) {
	d.opts.Logger.Error("skipped damage in the journal",
		"segment", damage.Segment, "offset", damage.Offset, "bytes", damage.Bytes, "kept_in", damage.KeptIn)
	if d.opts.OnDamage != nil {
		d.opts.OnDamage(damage)
	}
}
