package storage

import (
	"time"

	"github.com/relay/relay/internal/journal"
)

// A checkpoint says that every message before a position had been delivered by some time.
type checkpoint struct {
	position uint64
	time     time.Time
}

// SetPassed says that no destination needs the messages before a position, and that the notes of
// Messages say so. It never blocks.
func (d *Dir) SetPassed(position uint64) { d.passed.Store(position) }

// Pin keeps every message on disk until the function that it returns is called. It waits for a drop
// that is under way; that function never blocks.
func (d *Dir) Pin() (unpin func()) {
	d.freeing.Lock()
	defer d.freeing.Unlock()
	d.pins.Add(1)
	return func() { d.pins.Add(-1) }
}

// droppable returns the position before which messages may be dropped.
func (d *Dir) droppable() uint64 {
	if d.pins.Load() > 0 {
		return 0
	}
	return d.passed.Load()
}

// dropMessages drops the segments that end by a position, once the cursors that have passed them
// are synced: a cursor that a crash left among dropped messages could verify no mark. Only a volume
// that has no room for that sync does without it.
func (d *Dir) dropMessages(before uint64) {
	segments := d.Messages.Segments()
	if len(segments) == 0 || segments[0].End > before || (len(segments) == 1 && segments[0].First == segments[0].End) {
		return
	}
	if err := d.Messages.Sync(); err == nil || d.volumeFull() {
		_ = d.Messages.Drop(before)
	}
}

func (d *Dir) dropHistory(before uint64) { _ = d.History.Drop(before) }

// Tidy drops what has been kept long enough, and finds out whether a full or failed directory
// works again. Call it about once a second.
func (d *Dir) Tidy() {
	for _, j := range d.Journals() {
		j.CheckNewest()
	}
	d.expire(time.Now())
	d.measureIndex()
	if at, size := d.refusedAt.Load(), d.refused.Load(); at != nil && time.Since(*at) >= refusalStands {
		d.refused.CompareAndSwap(size, min(size, smallWrite))
	}
	need := max(d.refused.Load(), frameBytes)
	if d.makeRoom(need) == nil {
		d.hasRoom()
	} else {
		d.refused.CompareAndSwap(0, need)
	}
	if failure := d.failure.Load(); failure != nil {
		probe := journal.Commit{Notes: journal.Notes{"probe": nil}}
		if d.Messages.Append(probe) != nil || !d.failure.CompareAndSwap(failure, nil) {
			return
		}
		d.opts.Logger.Info("the data directory can be written again")
	}
	d.keepReserve()
}

func (d *Dir) measureIndex() {
	var bytes int64
	files, _ := d.opts.FS.ReadDir(d.path(IndexDir))
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			bytes += info.Size()
		}
	}
	d.indexBytes.Store(bytes)
}

// expire applies Retain and History. Its errors are the journals' to report, and it runs again.
func (d *Dir) expire(now time.Time) {
	d.freeing.Lock()
	defer d.freeing.Unlock()
	limits, passed := d.Limits(), d.passed.Load()

	if d.delivered == nil { // what an earlier run delivered is as old as its segment
		d.delivered = []checkpoint{{min(passed, d.olderThan(d.Messages, limits.Retain)), now.Add(-limits.Retain)}}
	}
	if last := d.delivered[len(d.delivered)-1]; passed != last.position && now.Sub(last.time) >= limits.Retain/64 {
		d.delivered = append(d.delivered, checkpoint{passed, now})
	}
	for len(d.delivered) > 1 && now.Sub(d.delivered[1].time) >= limits.Retain {
		d.delivered = d.delivered[1:]
	}
	d.dropMessages(min(d.droppable(), d.delivered[0].position))
	d.dropHistory(d.olderThan(d.History, limits.History))
}

// olderThan returns the end of the leading segments that have not been written for an age. One that
// is dated in the future, because the clock has gone back, counts from the start of this run.
func (d *Dir) olderThan(j *journal.Journal, age time.Duration) (end uint64) {
	for _, s := range j.Segments() {
		since := time.Since(s.Modified)
		if since < 0 {
			since = time.Since(d.opened)
		}
		if since < age {
			break
		}
		end = s.End
	}
	return end
}
