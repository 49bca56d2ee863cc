package storage

import (
	"cmp"
	"context"
	"slices"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
)

// holeBytes is about the size of a rewritten segment that has no entries.
const holeBytes = 256

// free drops the segments of Messages that nobody needs, and rewrites those that pass the threshold. It works oldest
// first, until enough returns true. The caller holds d.freeing. After an error, the next call tries again.
func (d *Dir) free(ctx context.Context, ns needs, t threshold, enough func() bool) {
	synced := false
	// Sync the cursors before freeing. Otherwise a crash could put a cursor back among freed records, and the queue
	// would count those records again. The sync is skipped only if the volume is too full for it.
	sync := func() bool {
		synced = synced || d.Messages.Sync() == nil || d.volumeFull()
		return synced
	}

	segments := d.Messages.Segments()
	first := ns.firstNeeded()
	for i, s := range segments {
		newest := i == len(segments)-1
		if s.End > ns.head || ns.by == nil || ctx.Err() != nil {
			break
		}
		if s.End <= first && (s.First < s.End || !newest) {
			if !sync() || d.Messages.Drop(s.End) != nil {
				return
			}
			// The newest segment stays if it has grown meanwhile, and the notes about its records must stay too.
			d.freed = append(d.freed, Freed{To: d.Messages.First()})
		} else {
			needed, worth := d.assess(ctx, s, ns, t, newest)
			if !worth || !sync() {
				continue
			}
			if !d.rewrite(s, needed, ns, newest) {
				continue
			}
		}
		if enough() {
			break
		}
	}

	for key := range d.surveys {
		if _, there := slices.BinarySearchFunc(segments, key.segment, bySegmentNumber); !there {
			delete(d.surveys, key)
		}
	}
}

func bySegmentNumber(s journal.Segment, number uint64) int { return cmp.Compare(s.Number(), number) }

// rewrite rewrites a segment that has about needed bytes to keep, and reports whether that succeeded.
//
// It also merges in the small segments just before, as long as each is at most about twice the size gathered so far.
// For example, 100 KiB take in a neighbour of 150 KiB, and then a neighbour of 400 KiB. So there are few files, and a
// record is copied again only when its file grows by a large factor.
func (d *Dir) rewrite(s journal.Segment, needed int64, ns needs, newest bool) bool {
	if newest && d.Messages.Roll() != nil {
		return false
	}
	segments := d.Messages.Segments()
	i, found := slices.BinarySearchFunc(segments, s.Number(), bySegmentNumber)
	if !found {
		return false
	}

	kept := &positions.Bitmap{}
	parts := []journal.Part{{Segment: segments[i]}}
	if needed > 0 || segments[i].End > ns.head { // The newest segment may have grown since it was assessed.
		parts[0].Keep = ns.filter(kept)
	}

	limit := d.Limits().segmentBytes()
	room, _ := d.opts.FS.Free(d.opts.Path)
	for _, before := range slices.Backward(segments[:i]) {
		if before.Size > 2*needed+limit/256+holeBytes || needed+before.Size > min(limit, room)/2 {
			break
		}
		parts = slices.Insert(parts, 0, journal.Part{Segment: before, Keep: ns.filter(kept)})
		needed += before.Size
	}
	return d.replace(parts, kept)
}

func (d *Dir) replace(parts []journal.Part, kept *positions.Bitmap) bool {
	err := d.Messages.Rewrite(parts)
	if err != nil {
		d.opts.Logger.Debug("cannot rewrite a segment", "error", err)
		d.spendReserve() // The next try then has more room.
		return false
	}
	d.freed = append(d.freed, Freed{parts[0].Segment.First, parts[len(parts)-1].Segment.End, kept})
	return true
}
