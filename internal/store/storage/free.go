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

// free deletes the journal's segments that no queue needs. It rewrites a partly needed segment if that frees at least
// 1/t of the segment. It works oldest first, until the function enough returns true. The caller holds d.freeing. After
// an error, the next call tries again.
func (d *Dir) free(ctx context.Context, ns needs, t threshold, enough func() bool) {
	synced := false
	// Sync the queues' saved positions before freeing. Otherwise a crash could move a queue's position back among freed
	// records, and the queue would count those records again. The sync is skipped only if the volume is too full for
	// it.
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
			// The journal does not delete its newest segment if that segment has grown meanwhile. So ask the journal
			// where it now begins, and report only the records before that position as freed.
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

// rewrite rewrites a segment without its unneeded records, and reports whether that succeeded. needed is roughly how
// many bytes will be kept. Set newest if s is the segment that is being written.
//
// It also merges the small segments just before s into the new file, as long as each is at most about twice the size
// gathered so far. For example, 100 KiB are merged with a neighbour of 150 KiB, and then with a neighbour of 400 KiB.
// So there are few files, and a record is copied again only when its file grows by a large factor.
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
	// Filter the segment's records, unless none is needed. Also filter a segment that has grown since its needed bytes
	// were estimated, because its new records are needed.
	if needed > 0 || segments[i].End > ns.head {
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
		d.spendReserve() // Delete the reserve file, so that the next try has more room.
		return false
	}
	d.freed = append(d.freed, Freed{parts[0].Segment.First, parts[len(parts)-1].Segment.End, kept})
	return true
}
