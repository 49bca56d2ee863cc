// Package storage owns a data directory: its lock, its journals, and the room that they share.
//
// Room goes first to undelivered messages. Delivered ones and webhook history give way to them,
// and when nothing is left to give, new messages are refused. A small reserve file is given up on
// a full disk, so that the node can still note its progress and unlink what it has delivered.
package storage

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/vfs"
)

// IndexDir is the folder, in a data directory, of the parked store's index.
const IndexDir = "index"

// Limits are the settings under storage in the config.
type Limits struct {
	MaxBytes, MinFree int64
	Retain, History   time.Duration
}

// Options say which directory to open, and how.
type Options struct {
	FS       vfs.FS
	Path     string
	Limits   Limits
	ReadOnly bool
	Logger   *slog.Logger

	OnCommit func()              // Messages has grown; must not block
	OnSync   func(time.Duration) // an fsync took this long
}

// A Dir is an open data directory. It is safe for concurrent use.
type Dir struct {
	Messages *journal.Journal // what was accepted, with marks, verdicts and cursors as notes
	Parked   *journal.Journal // messages that left the line
	Claims   *journal.Journal // the embedded dedupe store
	History  *journal.Journal // webhook attempts

	// ShedClaims, if set before the first write, drops the oldest claims and reports whether it did.
	ShedClaims func() bool

	opts       Options
	opened     time.Time
	locks      []io.Closer
	limits     atomic.Pointer[Limits]
	passed     atomic.Uint64 // no destination needs a message before this position
	admitted   atomic.Int64  // bytes on their way to the journal
	refused    atomic.Int64  // the size of the last write, if there was no room for it
	refusedAt  atomic.Pointer[time.Time]
	failure    atomic.Pointer[error]
	indexBytes atomic.Int64 // as of the last Tidy
	reserved   atomic.Bool
	pins       atomic.Int32

	freeing   sync.Mutex
	delivered []checkpoint // under freeing
}

// Open locks a data directory, making it if need be, and recovers its journals.
func Open(opts Options) (*Dir, error) {
	d := &Dir{opts: opts, opened: time.Now()}
	d.SetLimits(opts.Limits)
	err := d.open()
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("data directory %s is in use by another relay: stop that one, or choose another with --data-dir", opts.Path)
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
	open := func(name string, onCommit func()) (j *journal.Journal) {
		if err == nil {
			j, err = journal.Open(journal.Options{
				FS: d.opts.FS, Dir: d.path(name), ReadOnly: d.opts.ReadOnly,
				SegmentBytes: min(d.opts.Limits.MaxBytes/16, 16<<20),
				OnCommit:     onCommit, OnSync: d.opts.OnSync, OnError: d.failed, OnDamage: d.damaged,
			})
		}
		return j
	}
	d.Messages, d.Parked = open("messages", d.opts.OnCommit), open("parked", nil)
	d.Claims, d.History = open("claims", nil), open("history", nil)
	if err != nil {
		_ = d.Close()
		return err
	}
	if !d.opts.ReadOnly {
		d.keepReserve()
	}
	return nil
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
	return []*journal.Journal{d.Messages, d.Parked, d.Claims, d.History}
}

// SetLimits changes the limits of an open directory.
func (d *Dir) SetLimits(limits Limits) { d.limits.Store(&limits) }

// Limits returns the limits in force.
func (d *Dir) Limits() Limits { return *d.limits.Load() }

// Close syncs the journals and gives up the lock.
func (d *Dir) Close() (err error) {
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
}

// failed gives up the reserve on any error: systems name a full disk or quota in many ways.
func (d *Dir) failed(err error) {
	if d.failure.Swap(&err) == nil {
		d.opts.Logger.Error("cannot write to the data directory", "error", err)
	}
	if d.reserved.Swap(false) {
		_ = d.opts.FS.Remove(d.path(reserveFile))
	}
}
