package storage

import (
	"context"
	"time"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
)

// Freed is a range of positions whose records have been freed, except for the positions in Kept. Kept may be nil.
type Freed struct {
	From, To uint64
	Kept     *positions.Bitmap
}

// Tidy frees the records that have been retained long enough. If the directory was full or a write has failed, Tidy
// tests whether the directory works again. Call it about once a second.
//
// It returns the ranges that were freed since the last call, so that the caller can delete the journal's notes about
// those records. It returns no error, because the journals report their own errors.
func (d *Dir) Tidy(ctx context.Context) (freed []Freed) {
	for _, j := range d.Journals() {
		j.CheckNewest()
	}
	d.readSummaries(ctx)
	d.Receipts.Expire()
	d.expire(ctx)
	d.Audit.Tidy()
	d.sampleBacklogs(ctx)
	d.checkRoom(ctx)
	d.recoverWrites()

	d.freeing.Lock()
	defer d.freeing.Unlock()
	freed = d.freed
	d.freed = nil
	return freed
}

// readSummaries loads each segment's journal.Summary, which is needed to decide whether to free the segment. Loading
// may be slow, so it is done without the lock d.freeing. Otherwise producers that need that lock would have to wait.
func (d *Dir) readSummaries(ctx context.Context) {
	for _, s := range d.Messages.Segments() {
		if ctx.Err() == nil {
			_, _ = d.Messages.Summary(s)
		}
	}
}

// CompactParked frees the disk space of messages that are no longer parked. While new messages are being refused, it
// frees even small amounts. Call it about once a second. A call may take a long time.
func (d *Dir) CompactParked(ctx context.Context) error {
	return d.Parked.Compact(ctx, d.refusals.any.Load)
}

// Pin keeps every message on disk until unpin is called. If a segment is being rewritten to free space, Pin waits for
// that to finish. unpin never blocks.
func (d *Dir) Pin() (unpin func()) {
	d.freeing.Lock()
	defer d.freeing.Unlock()
	d.pins.Add(1)
	return func() { d.pins.Add(-1) }
}

// expire frees the messages that are older than Limits.Retain, and the history that is older than Limits.History.
func (d *Dir) expire(ctx context.Context) {
	d.freeing.Lock()
	defer d.freeing.Unlock()
	if !d.idle.due(d.Version()) {
		return
	}
	limits := d.Limits()
	now := time.Now()
	ns := d.needs()
	d.idle.backlogs = len(ns.by)
	segments := d.Messages.Segments()
	for i, s := range segments {
		// A rewritten file is newer than its entries, so use the time of its last entry.
		if summary, _ := d.Messages.KnownSummary(s); summary.Rewritten {
			segments[i].Modified = summary.Latest
		}
	}

	d.uncache(segments, ns)

	old := d.olderThan(segments, limits.Retain)
	if ns.by != nil {
		d.retention.keepOnly(ns.by)
		d.lateEnds.keepOnly(ns.by)
	}
	for name, n := range ns.by {
		n.from = d.retention.retainedFrom(name, n.from, old, now, limits.Retain, segments)
		d.lateEnds.retain(name, n, limits.Retain)
	}
	if limits.Retain > 0 {
		ns.head = min(ns.head, old)
	}
	d.free(ctx, ns, atLeisure, func() bool { return false })

	before := d.olderThan(d.History.Segments(), limits.History)
	for d.dropHistory(before) {
		continue
	}
}

// uncache drops from the system's cache the segments that are no longer needed, and so are only retained.
// Otherwise an hour's delivered messages would push everything else out of memory. The caller holds d.freeing.
func (d *Dir) uncache(segments []journal.Segment, ns needs) {
	finished := segments[:max(len(segments)-1, 0)]
	if ns.by == nil || len(finished) == 0 || finished[len(finished)-1].End <= d.uncachedTo {
		return
	}
	before := ns.firstNeeded()
	for _, s := range finished {
		if d.uncachedTo < s.End && s.End <= before {
			d.Messages.Uncache(s)
			d.uncachedTo = s.End
		}
	}
}

// olderThan returns a position. Every segment before that position has had no new entry for at least the duration age.
// If the clock has gone back, a segment may be dated in the future. Its age then counts from when the directory was
// opened.
func (d *Dir) olderThan(segments []journal.Segment, age time.Duration) (end uint64) {
	for _, s := range segments {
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
