package storage

import (
	"context"
	"maps"
	"time"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
)

// Freed is a range of positions whose records have gone, but for those in Kept, which may be nil.
type Freed struct {
	From, To uint64
	Kept     *positions.Bitmap
}

// Tidy frees what has been kept long enough, and finds out whether a full or failed directory
// works again. It returns what has been freed since the last call, so that notes about those records
// can go too. Call it about once a second. Its errors are the journals' to report.
func (d *Dir) Tidy(ctx context.Context) (freed []Freed) {
	for _, j := range d.Journals() {
		j.CheckNewest()
	}
	d.readSummaries(ctx)
	d.Receipts.Expire()
	d.expire(ctx)
	d.sampleBacklogs(ctx)
	d.checkRoom(ctx)
	d.recoverWrites()

	d.freeing.Lock()
	defer d.freeing.Unlock()
	freed = d.freed
	d.freed = nil
	return freed
}

// readSummaries reads what freeing needs to know of each segment. That may take a while, so it is not done
// under d.freeing, for which producers may wait.
func (d *Dir) readSummaries(ctx context.Context) {
	for _, s := range d.Messages.Segments() {
		if ctx.Err() == nil {
			_, _ = d.Messages.Summary(s)
		}
	}
}

// CompactParked gives back the room of parked messages that are gone, and tries harder while new
// messages are refused. Call it about once a second. It may take long.
func (d *Dir) CompactParked(ctx context.Context) error {
	return d.Parked.Compact(ctx, d.refusals.any.Load)
}

// Pin keeps every message on disk until the function that it returns is called. It waits for a
// rewrite that is under way; that function never blocks.
func (d *Dir) Pin() (unpin func()) {
	d.freeing.Lock()
	defer d.freeing.Unlock()
	d.pins.Add(1)
	return func() { d.pins.Add(-1) }
}

// idleness keeps the work of an idle directory from growing with its backlogs. While nothing changes, only time can
// free a record. So with 1,000 sites that each have a backlog, it is enough to look about once a minute.
type idleness struct {
	version  Version
	calls    int // since the version changed
	backlogs int // at the last look
}

const (
	backlogsPerCall = 16 // how many backlogs an idle directory looks at in one call to Tidy, on average
	eagerCalls      = 5  // how many calls look after a change, since cursors follow it a moment later
)

// due reports whether this call to Tidy must look for records to free.
func (i *idleness) due(version Version) bool {
	if version != i.version {
		i.version = version
		i.calls = 0
	}
	i.calls++
	return i.calls <= eagerCalls || i.calls%(1+i.backlogs/backlogsPerCall) == 0
}

// expire applies Retain and History.
func (d *Dir) expire(ctx context.Context) {
	d.freeing.Lock()
	defer d.freeing.Unlock()
	if !d.idle.due(d.Version()) {
		return
	}
	limits := d.Limits()
	now := time.Now()
	holds := d.holds()
	d.idle.backlogs = len(holds.by)
	segments := d.Messages.Segments()
	for i, s := range segments {
		if summary, _ := d.Messages.KnownSummary(s); summary.Rewritten { // its file is younger than its entries
			segments[i].Modified = summary.Latest
		}
	}
	old := d.olderThan(segments, limits.Retain)
	if holds.by != nil {
		d.retention.keepOnly(holds.by)
		d.lateEnds.keepOnly(holds.by)
		maps.DeleteFunc(d.copiesDroppedAt, func(name string, _ time.Time) bool { return holds.by[name] == nil })
	}
	for name, h := range holds.by {
		h.from = d.retention.released(name, h.from, old, now, limits.Retain, segments)
		d.lateEnds.retain(name, h, limits.Retain)
	}
	if limits.Retain > 0 {
		holds.head = min(holds.head, old)
	}
	d.free(ctx, holds, atLeisure, func() bool { return false })
	for before := d.olderThan(d.History.Segments(), limits.History); d.dropHistory(before); {
		continue
	}
}

// olderThan returns the end of the leading segments that have had no new entry for an age. One that
// is dated in the future, because the clock has gone back, counts from the start of this run.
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
