package storage

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
)

// A threshold says when a rewrite is worthwhile: with threshold N, the rewrite must free at least 1/N of the segment.
type threshold int64

const (
	atLeisure     threshold = 2
	underPressure threshold = 8
	inFullRing    threshold = 128
)

// A survey is the cached result of reading a segment to count the bytes that are still needed. The result is valid
// until the segment's size changes, or the queues need different records in the segment.
type survey struct {
	inputs uint64 // a hash of the segment's size, and of which of its records the queues need
	needed int64  // the bytes that a rewrite would keep
}

type surveyKey struct {
	segment       uint64
	withoutCopies bool
}

// assess estimates how many bytes of a segment's entries are still needed, and reports whether rewriting the segment
// would free at least 1/t of it. Set newest if s is the segment that is being written. assess reads the segment only if
// the segment's summary is not enough to decide.
func (d *Dir) assess(
	ctx context.Context, s journal.Segment, ns needs, t threshold, newest bool,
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
	// Rewriting the newest segment begins a new segment, with a new snapshot of the journal's state. So the snapshot's
	// bytes do not count as freed.
	if newest {
		size -= d.Messages.RollBytes()
		least = min(d.Limits().segmentBytes()/8, 64<<10)
	}
	worthIt := func(needed int64) bool { return size-needed >= max(size/int64(t), least) }

	var atLeast, atMost int64
	inputs := uint64(s.Size)
	for name, usage := range summary.Routes {
		n := ns.by[name]
		// The estimate of the bytes that a destination's records take may have been rounded down to zero. Count at
		// least one byte for each record, so that needed records never seem to take no space.
		usage.Stored = max(usage.Stored, int64(usage.Tally.Count))
		if n == nil || usage.Stored == 0 {
			continue
		}
		from := min(max(n.from, s.First), s.End)
		kept := n.keeps().Reader().Count(s.First, from)
		if from == s.End && kept == 0 {
			continue
		}
		skipped := n.skips().Reader().Count(s.First, s.End)
		atMost += usage.Stored
		if (from == s.First || uint64(kept) >= usage.Tally.Count) && skipped == 0 {
			atLeast = max(atLeast, usage.Stored)
		}
		inputs += positions.Hash(positions.Hash(positions.Hash(from)+uint64(skipped)) + uint64(kept))
	}
	switch {
	case !worthIt(atLeast):
		return 0, false
	// Trust the upper estimate of the needed bytes only if the segment was never rewritten. A rewrite can make it too
	// low.
	case atMost == 0 || (worthIt(atMost) && !summary.Rewritten):
		return atMost, true
	}

	key := surveyKey{s.Number(), ns.withoutCopies}
	known := d.surveys[key]
	if known.inputs != inputs {
		known = survey{inputs: inputs}
		var unpacker envelope.Unpacker
		for e, err := range d.Messages.Scan(journal.Place{Position: s.First}, s.End) {
			if err != nil || ctx.Err() != nil {
				return 0, false
			}
			known.needed += ns.neededBytes(e, &unpacker)
		}
		d.surveys[key] = known
	}
	return known.needed, worthIt(known.needed)
}
