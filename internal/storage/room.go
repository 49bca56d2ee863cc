package storage

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/vfs"
)

// ErrTooLarge is the error for a commit that would not fit in an empty directory.
var ErrTooLarge = errors.New("larger than storage.max_bytes allows")

const (
	reserveFile = "reserve"
	frameBytes  = 256 // more than the journal adds to an entry with a few routes

	// A refusal makes the directory count as full for refusalStands. After that it does only if it
	// has no room for smallWrite, or senders that wait for health would never offer less.
	refusalStands = 3 * time.Second
	smallWrite    = 128 << 10
)

// Admit appends new messages if there is room for them, or can be made.
func (d *Dir) Admit(c journal.Commit) error {
	var need int64
	for i := range c.Entries {
		need += int64(len(c.Entries[i].Body)) + frameBytes
	}
	if limit := d.Limits().MaxBytes; need > limit-limit/8 {
		return fmt.Errorf("%s after compression is %w (%s)", size(need), ErrTooLarge, size(limit))
	}
	defer d.admitted.Add(-need)
	if d.shortfall(d.admitted.Add(need)) != nil {
		if short := d.makeRoom(d.admitted.Load()); short != nil {
			if d.refusedAt.Store(new(time.Now())); d.refused.Swap(need) == 0 {
				d.opts.Logger.Warn("refusing new messages", "cause", short)
			}
			return short
		}
	}
	d.hasRoom()
	return d.Messages.Append(c)
}

func (d *Dir) hasRoom() {
	if d.refused.Load() != 0 && d.refused.Swap(0) != 0 {
		d.opts.Logger.Info("there is room for new messages again")
	}
}

// A shortage is the error for a directory that has no room.
type shortage struct {
	bytes int64
	cause string
}

func (s *shortage) Error() string { return "storage is full: " + s.cause }

// shortfall says what stands in the way of writing need more bytes, if anything does.
func (d *Dir) shortfall(need int64) *shortage {
	limits, used := d.Limits(), d.size()
	if over := used + need - limits.MaxBytes; over > 0 {
		return &shortage{over, fmt.Sprintf("%s of storage.max_bytes (%s) is in use; deliver or discard the backlog and dead letters, or raise the limit", size(used), size(limits.MaxBytes))}
	}
	keep := limits.MinFree
	if !d.reserved.Load() {
		keep += 2 * d.reserveBytes()
	}
	if free, err := d.opts.FS.Free(d.opts.Path); err == nil && free-need < keep {
		return &shortage{keep + need - free, fmt.Sprintf("the volume has %s free and storage.min_free is %s; free some space", size(free), size(limits.MinFree))}
	}
	return nil
}

// makeRoom drops what may give way, a segment at a time, until need more bytes fit.
func (d *Dir) makeRoom(need int64) *shortage {
	d.freeing.Lock()
	defer d.freeing.Unlock()
	for {
		short := d.shortfall(need)
		if short == nil {
			return nil
		}
		if !dropOldest(d.Messages, d.droppable(), d.dropMessages) && !dropOldest(d.History, math.MaxUint64, d.dropHistory) && !d.shedClaims(short) {
			return short
		}
	}
}

// dropOldest drops j's oldest segment if it ends by a position, and reports whether it did.
func dropOldest(j *journal.Journal, before uint64, drop func(before uint64)) bool {
	segments := j.Segments()
	if len(segments) == 0 || segments[0].End > before {
		return false
	}
	drop(segments[0].End)
	return j.Segments()[0] != segments[0]
}

// shedClaims shortens the dedupe window, but only where an idle node could otherwise accept
// nothing until the window had passed.
func (d *Dir) shedClaims(short *shortage) bool {
	idle := d.passed.Load() >= d.Messages.Head().Position
	return d.ShedClaims != nil && idle && d.Claims.Size() > max(short.bytes, d.Parked.Size()) && d.ShedClaims()
}

func (d *Dir) size() (bytes int64) {
	for _, j := range d.Journals() {
		bytes += j.Size()
	}
	return bytes + d.indexBytes.Load()
}

func (d *Dir) reserveBytes() int64 { return min(max(d.Limits().MaxBytes/64, 16<<10), 1<<20) }

// volumeFull reports whether a write may have failed for want of space.
func (d *Dir) volumeFull() bool {
	free, err := d.opts.FS.Free(d.opts.Path)
	return err == nil && free < d.reserveBytes()
}

func (d *Dir) keepReserve() {
	if d.reserved.Load() {
		return
	}
	name := d.path(reserveFile)
	_, err := d.opts.FS.Stat(name)
	if free, _ := d.opts.FS.Free(d.opts.Path); err != nil && free >= 2*d.reserveBytes() {
		err = vfs.WriteFile(d.opts.FS, name, make([]byte, d.reserveBytes()))
	}
	d.reserved.Store(err == nil)
}

// Health returns the reason why the directory cannot take messages, or nil.
func (d *Dir) Health() error {
	if short := d.full(); short != nil {
		return short
	}
	if err := d.failure.Load(); err != nil {
		return fmt.Errorf("cannot write to the data directory: %w", *err)
	}
	return nil
}

func (d *Dir) full() *shortage {
	if need := d.refused.Load(); need != 0 {
		return d.shortfall(need)
	}
	return nil
}

// Status describes the directory.
func (d *Dir) Status() api.Storage {
	s := api.Storage{Bytes: d.size(), MaxBytes: d.Limits().MaxBytes, Full: d.full() != nil}
	s.FreeBytes, _ = d.opts.FS.Free(d.opts.Path)
	for _, j := range d.Journals() {
		s.Damaged += j.Damaged()
	}
	if err := d.Health(); err != nil {
		s.Error = err.Error()
	}
	return s
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
