package storage

import (
	"cmp"
	"context"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
)

// A threshold is the part of a segment, as one in so many, that a rewrite must free.
type threshold int64

const (
	atLeisure     threshold = 2
	underPressure threshold = 8
)

// holeBytes is about the size of a rewritten segment that holds nothing.
const holeBytes = 256

// free drops and rewrites the segments of Messages that are worth it, oldest first, until there is
// enough room. The caller holds d.freeing. After an error, the next call tries again.
func (d *Dir) free(ctx context.Context, hs holds, t threshold, enough func() bool) {
	synced := false
	// A cursor that a crash left among freed records would count them again. Only a volume that has
	// no room for the sync does without it.
	sync := func() bool {
		synced = synced || d.Messages.Sync() == nil || d.volumeFull()
		return synced
	}
	segments := d.Messages.Segments()
	passed := hs.passed()
	for i, s := range segments {
		newest := i == len(segments)-1
		if s.End > hs.head || hs.by == nil || ctx.Err() != nil {
			break
		}
		if s.End <= passed && (s.First < s.End || !newest) {
			if !sync() || d.Messages.Drop(s.End) != nil {
				return
			}
			// The newest segment stays if it has grown meanwhile, and the notes about its records must stay too.
			d.freed = append(d.freed, Freed{To: d.Messages.First()})
		} else {
			needed, worth := d.assess(ctx, s, hs, t, newest)
			if !worth || !sync() {
				continue
			}
			if !d.rewrite(s, needed, hs, newest) {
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

// A survey is what reading a segment found, which stands for as long as its inputs do.
type survey struct {
	inputs uint64 // a hash of them
	needed int64
}

type surveyKey struct {
	segment       uint64
	withoutCopies bool
}

// assess returns about how many bytes of a segment's entries are needed, and whether a rewrite is
// worth it. It reads the segment only if its summary leaves that open.
func (d *Dir) assess(
	ctx context.Context,
	s journal.Segment,
	hs holds,
	t threshold,
	newest bool,
) (needed int64, worth bool) {
	summary, ok := d.Messages.KnownSummary(s)
	if !ok {
		return 0, false
	}
	size := s.Size - holeBytes
	least := int64(1)
	if summary.Rewritten {
		size = summary.EntryBytes
	}
	if newest { // its notes only move to the next one
		size -= d.Messages.RollBytes()
		least = min(d.Limits().segmentBytes()/8, 64<<10)
	}
	worthIt := func(needed int64) bool { return size-needed >= max(size/int64(t), least) }

	var atLeast, atMost int64
	inputs := uint64(s.Size)
	for name, usage := range summary.Routes {
		h := hs.by[name]
		// A share may round to zero, which would mean that nothing is needed.
		usage.Stored = max(usage.Stored, int64(usage.Tally.Count))
		if h == nil || usage.Stored == 0 {
			continue
		}
		from := min(max(h.from, s.First), s.End)
		kept := h.keeps().Reader().Count(s.First, from)
		if from == s.End && kept == 0 {
			continue
		}
		skipped := h.skips().Reader().Count(s.First, s.End)
		atMost += usage.Stored
		if (from == s.First || uint64(kept) >= usage.Tally.Count) && skipped == 0 {
			atLeast = max(atLeast, usage.Stored)
		}
		inputs += positions.Hash(positions.Hash(positions.Hash(from)+uint64(skipped)) + uint64(kept))
	}
	switch {
	case !worthIt(atLeast):
		return 0, false
	case atMost == 0 || (worthIt(atMost) && !summary.Rewritten): // a rewritten segment's shares may be too small
		return atMost, true
	}
	key := surveyKey{s.Number(), hs.withoutCopies}
	known := d.surveys[key]
	if known.inputs != inputs {
		known = survey{inputs: inputs}
		var unpacker envelope.Unpacker
		for e, err := range d.Messages.Scan(journal.Place{Position: s.First}, s.End) {
			if err != nil || ctx.Err() != nil {
				return 0, false
			}
			known.needed += hs.neededBytes(e, &unpacker)
		}
		d.surveys[key] = known
	}
	return known.needed, worthIt(known.needed)
}

// rewrite rewrites a segment, of which some bytes are needed, and reports whether it could. It takes
// in the small ones before it, each at most twice as large as what it has so far. So files stay
// few, and a record is copied only as often as their size doubles.
func (d *Dir) rewrite(s journal.Segment, needed int64, hs holds, newest bool) bool {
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
	if needed > 0 || segments[i].End > hs.head { // the newest may have grown since
		parts[0].Keep = hs.filter(kept)
	}
	limit := d.Limits().segmentBytes()
	room, _ := d.opts.FS.Free(d.opts.Path)
	for _, before := range slices.Backward(segments[:i]) {
		if before.Size > 2*needed+limit/256+holeBytes || needed+before.Size > min(limit, room)/2 {
			break
		}
		parts = slices.Insert(parts, 0, journal.Part{Segment: before, Keep: hs.filter(kept)})
		needed += before.Size
	}
	return d.replace(parts, kept)
}

func (d *Dir) replace(parts []journal.Part, kept *positions.Bitmap) bool {
	err := d.Messages.Rewrite(parts)
	if err != nil {
		d.opts.Logger.Debug("cannot rewrite a segment", "error", err)
		d.spendReserve() // for the next try
		return false
	}
	d.freed = append(d.freed, Freed{parts[0].Segment.First, parts[len(parts)-1].Segment.End, kept})
	return true
}
