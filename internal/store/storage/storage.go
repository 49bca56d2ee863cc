// Package storage manages a data directory: its lock, its journals, and the disk space ("room") that they share.
//
// Invariants:
//   - A record is freed only when no destination needs it, according to the queues' positions that are synced to disk.
//   - Undelivered messages come first. To make room for them, delivered messages and webhook history are dropped,
//     and then the copies of forwarded messages. When nothing is left to drop, new messages are refused.
//     Dedupe's claims are dropped only if that refusal would last until the claims expire.
//   - The bytes of each destination are counted separately. With several destinations, messages for a
//     destination that uses much room are refused first, so that the other destinations keep working.
//   - New messages leave one segment's worth of storage.max_bytes free, in which to park messages and rewrite
//     segments. For the same purpose, a small reserve file is deleted when the volume is full. Only a batch from a
//     deadlocked ring of relays may use half of that segment; see Dir.AdmitFromLink.
package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/audit"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/state"
	"github.com/relay/relay/internal/store/tickets"
)

// Limits are the settings of the config's storage section.
type Limits struct {
	MaxBytes, MinFree int64
	Retain, History   time.Duration
}

func (l Limits) segmentBytes() int64 { return min(l.MaxBytes/16, 16<<20) }

// parkedSegmentBytes returns the size of the parked store's segments. To free a segment, that store may have to copy
// all of it, and it does so when parking has already used half of the spare room. So these segments are half the size.
func (l Limits) parkedSegmentBytes() int64 { return min(l.MaxBytes/32, 16<<20) }

// Options say which directory to open, and how.
type Options struct {
	FS       vfs.FS
	Path     string
	Limits   Limits
	ReadOnly bool
	IndexDir string // where the parked store's index goes, on the real file system; empty means inside Path
	Logger   *slog.Logger

	// UpgradeParked, if set, is called with the journal of parked messages, before the parked store reads that journal.
	// It converts the notes that an older format of the data directory has left there.
	UpgradeParked func(*journal.Journal)

	OnCommit func()               // called when the journal of messages has grown; must not block
	OnSync   func(time.Duration)  // called with the time that an fsync took
	OnDamage func(journal.Damage) // called when a damaged range is found for the first time
}

// A Dir is an open data directory. It is safe for concurrent use.
type Dir struct {
	// Messages is the journal of accepted messages. Its notes (a small key-value map) hold the marks, dedupe's
	// decisions, and how far each queue has come.
	Messages *journal.Journal
	// ParkedLog is the journal that holds the parked messages. Its notes say which records of the journal of messages
	// have left their queues, because they were parked or discarded.
	ParkedLog *journal.Journal
	Claims    *journal.Journal // the claims of the embedded dedupe store
	History   *journal.Journal // the calls to webhooks, and the replays and discards; see package history
	Audit     *audit.Log       // who changed what
	Parked    *parked.Store    // the parked messages; nil if the directory is read-only
	// Receipts tracks the delivery states of messages that came from other nodes. It stores the states in the notes of
	// the journal of messages.
	Receipts *receipts.Tracker
	Tickets  *tickets.Store // which item of a source each message came from; nil if the directory is read-only
	Guard    *state.Guard   // the newest value of each key that this node has taken as a site

	opts     Options
	opened   time.Time
	locks    []io.Closer
	limits   atomic.Pointer[Limits]
	users    atomic.Pointer[Users]
	admitted atomic.Int64 // the bytes reserved for requests that are accepted, but not yet in the journal
	refusals refusals
	failure  atomic.Pointer[error] // the error of the last failed write, until writes work again
	reserved atomic.Bool           // true if the file of zeros that reserves disk space exists
	pins     atomic.Int32          // how many callers now forbid the freeing of any record
	lateEnds lateEnds
	samples  samples

	// freeing is locked while disk space is being freed. It guards the fields below.
	freeing    iolock.Mutex
	idle       idleness
	retention  retention
	surveys    map[surveyKey]survey
	uncachedTo uint64  // the segments before this position have been dropped from the system's cache
	freed      []Freed // the ranges of freed records that the next call to Tidy will return
}

// Open locks a data directory and recovers its journals. It creates the directory if it does not exist.
func Open(opts Options) (*Dir, error) {
	d := &Dir{opts: opts, opened: time.Now(), retention: retention{}, surveys: map[surveyKey]survey{}}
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
	if err := d.checkOwner(os.Geteuid()); err != nil {
		return err
	}
	if err := d.lock(); err != nil {
		return err
	}

	open := func(name string, segment int64, onCommit func(), tags func(*journal.Entry) []byte) (j *journal.Journal) {
		if err == nil {
			j, err = journal.Open(journal.Options{
				FS:           d.opts.FS,
				Dir:          d.path(name),
				ReadOnly:     d.opts.ReadOnly,
				SegmentBytes: segment,
				Tags:         tags,
				OnCommit:     onCommit,
				OnSync:       d.opts.OnSync,
				OnError:      d.failed,
				OnDamage:     d.damaged,
			})
		}
		return j
	}
	limits := d.opts.Limits
	d.Messages = open("messages", limits.segmentBytes(), d.opts.OnCommit, routing.TagsOf)
	d.ParkedLog = open("parked", limits.parkedSegmentBytes(), nil, nil)
	d.Claims = open("claims", limits.segmentBytes(), nil, nil)
	d.History = open("history", limits.segmentBytes(), nil, routing.TagsOf)
	if err == nil {
		d.Receipts = receipts.Open(d.Messages)
		d.Audit, err = d.openAudit()
	}
	if err == nil {
		err = d.openGuard()
	}

	if err == nil && !d.opts.ReadOnly {
		d.Tickets, err = tickets.Open(d.opts.FS, d.path("sources"), d.Messages)
	}
	if err == nil && !d.opts.ReadOnly {
		d.keepReserve()
		// If there is new damage, this call marks the dedupe claims of all records so far as not trusted. It must run
		// before any new record is written, so that the claims of new records stay trusted.
		d.ClaimsInDoubt()
		// The previous process may have freed records, and stopped before it deleted the journal's notes about them. So
		// report everything before the first record as freed again.
		d.freed = []Freed{{To: d.Messages.First()}}
		if d.opts.UpgradeParked != nil {
			d.opts.UpgradeParked(d.ParkedLog)
		}
		indexDir := cmp.Or(d.opts.IndexDir, d.path("index"))
		d.Parked, err = parked.Open(parked.Options{Journal: d.ParkedLog, IndexDir: indexDir, Logger: d.opts.Logger})
	}
	if err != nil {
		_ = d.Close()
	}
	return err
}

// lock locks both the file "lock" and the directory itself. A lock on a file works on every system. The lock on the
// directory still holds if someone deletes the lock file because it seems stale.
func (d *Dir) lock() error {
	file, err := d.opts.FS.Lock(d.path("lock"))
	if err != nil {
		return err
	}
	d.locks = []io.Closer{file}
	dir, err := d.opts.FS.Lock(d.opts.Path + "/")
	if err == nil {
		d.locks = append(d.locks, dir)
	} else if errors.Is(err, vfs.ErrLocked) {
		return errors.Join(err, file.Close())
	}
	return nil
}

func (d *Dir) path(name string) string { return filepath.Join(d.opts.Path, name) }

// Journals returns all the directory's journals, except the one that Audit manages.
func (d *Dir) Journals() []*journal.Journal {
	journals := []*journal.Journal{d.Messages, d.ParkedLog, d.Claims, d.History}
	if log := d.GuardLog(); log != nil {
		journals = append(journals, log)
	}
	return journals
}

// SetLimits changes the limits of an open directory.
func (d *Dir) SetLimits(limits Limits) {
	old := d.limits.Swap(&limits)
	if old != nil && old.MaxBytes != limits.MaxBytes {
		d.Messages.SetSegmentBytes(limits.segmentBytes())
		d.ParkedLog.SetSegmentBytes(limits.parkedSegmentBytes())
		d.Claims.SetSegmentBytes(limits.segmentBytes())
		d.History.SetSegmentBytes(limits.segmentBytes())
	}
}

// Limits returns the limits in force.
func (d *Dir) Limits() Limits { return *d.limits.Load() }

// Close syncs the journals and gives up the lock.
func (d *Dir) Close() (err error) {
	if d.Parked != nil {
		err = d.Parked.Close()
	}
	if d.Audit != nil {
		err = errors.Join(err, d.Audit.Close())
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
