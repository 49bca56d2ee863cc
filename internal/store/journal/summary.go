package journal

import (
	"errors"
	"io/fs"
	"maps"
	"time"

	"github.com/relay/relay/internal/base/wire"
)

// A Summary says what is in a segment. With it, storage can decide whether to free the segment without reading it.
type Summary struct {
	Routes     map[string]Usage // each destination's part of the segment, by the destination's name
	EntryBytes int64            // the bytes of the entries, without the file's other frames, such as notes
	Latest     time.Time        // when the last entry was written, even if a rewrite has freed that entry
	Rewritten  bool
}

// Usage is one destination's part of a segment.
type Usage struct {
	Tally Tally // the destination's records that are still in the segment
	// Stored is how many of Summary.EntryBytes this destination's records use. If a record has several destinations,
	// its bytes are added to each of them.
	Stored int64
	// FreedTo is a position. All the destination's records that Rewrite has removed from the segment lay before it.
	// FreedTo is zero if no record was removed.
	FreedTo uint64
}

func newSummary() *Summary { return &Summary{Routes: map[string]Usage{}} }

// add adds an entry to the summary. If all the entry's records are for a destination, the entry's whole size is added
// to that destination's Stored. If only some records are, a share of the size is added, in proportion to their
// Tally.Weight.
func (s *Summary) add(e *Entry) {
	s.EntryBytes += e.Size()
	s.Latest = e.Time

	var whole, parts uint64
	for i := range e.Routes {
		if r := &e.Routes[i]; len(r.Mask) > 0 {
			parts += r.Tally.Weight()
		} else {
			whole = max(whole, r.Tally.Weight())
		}
	}
	for i := range e.Routes {
		r := &e.Routes[i]
		share := e.Size()
		if len(r.Mask) > 0 {
			share = int64(float64(share) * float64(r.Tally.Weight()) / float64(max(whole, parts, 1)))
		}
		u := s.Routes[r.Destination]
		u.Tally = u.Tally.Plus(r.Tally)
		u.Stored += share
		s.Routes[r.Destination] = u
	}
}

// free records in the summary that a rewrite has removed some of a destination's records. They all lay before the given
// position.
func (s *Summary) free(destination string, to uint64) {
	u := s.Routes[destination]
	u.FreedTo = max(u.FreedTo, to)
	s.Routes[destination] = u
}

// appendFrame appends the last frame of a segment. Its payload is:
//
//	entry bytes, latest (Unix ms), rewritten (0 or 1), number of destinations, and for each:
//	its name, count, bytes, stored bytes, freed to
func (s *Summary) appendFrame(dst []byte, of Segment) []byte {
	rewritten := uint64(0)
	if s.Rewritten {
		rewritten = 1
	}
	b := wire.Uints(nil, uint64(s.EntryBytes), uint64(max(s.Latest.UnixMilli(), 0)), rewritten, uint64(len(s.Routes)))
	for name, u := range s.Routes {
		b = wire.Uints(wire.Bytes(b, name), u.Tally.Count, u.Tally.Bytes, uint64(u.Stored), u.FreedTo)
	}
	return appendTrailed(dst, of, kindSummary, b)
}

func decodeSummary(payload []byte) *Summary {
	s := newSummary()
	r := wire.Reader{Rest: payload}
	s.EntryBytes = int64(r.Uint())
	s.Latest = time.UnixMilli(int64(r.Uint()))
	s.Rewritten = r.Uint() == 1
	for n := r.Uint(); n > 0 && !r.Bad; n-- {
		name := r.Text()
		s.Routes[name] = Usage{Tally{r.Uint(), r.Uint()}, int64(r.Uint()), r.Uint()}
	}
	return s
}

// KnownSummary returns a segment's summary if the summary is in memory. It never blocks. The caller must not change the
// result.
func (j *Journal) KnownSummary(s Segment) (Summary, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	known := j.summaries[s.number]
	if known == nil {
		return Summary{}, false
	}
	summary := *known
	if s.number == j.newest().number {
		summary.Routes = maps.Clone(known.Routes)
	}
	return summary, true
}

// Summary returns a segment's summary. The first call may have to read the segment's last frame, or the whole segment.
func (j *Journal) Summary(s Segment) (Summary, error) {
	if summary, ok := j.KnownSummary(s); ok {
		return summary, nil
	}
	summary, err := j.readSummary(s)
	if err == nil && summary == nil {
		summary, err = j.summarize(s)
	}
	if err != nil {
		return Summary{}, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if i := j.indexOf(s); i >= 0 && j.segments[i] == s && j.summaries[s.number] == nil {
		j.summaries[s.number] = summary
	}
	return *summary, nil
}

// readSummary reads the summary at the end of a segment's file. It returns nil if the file has no such summary.
func (j *Journal) readSummary(s Segment) (*Summary, error) {
	file, r, err := j.openFrames(s, true)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	f, ok, err := r.trailedFrame(r.size, kindSummary)
	if !ok || f.position < s.End {
		return nil, err
	}
	if f.position > s.End {
		return j.narrow(decodeSummary(f.payload), s)
	}
	return decodeSummary(f.payload), nil
}

// narrow corrects a segment's summary (the counts of its contents) after an interrupted rewrite. The rewrite had merged
// later segments into this segment's file, but had not deleted them. So the summary in the file covers too much. narrow
// counts the segment's entries again. From the file's summary it takes only what a scan cannot find out, such as which
// records were freed.
func (j *Journal) narrow(merged *Summary, s Segment) (*Summary, error) {
	summary, err := j.summarize(s)
	if err != nil {
		return nil, err
	}
	summary.Latest = merged.Latest
	summary.Rewritten = merged.Rewritten
	for name, u := range merged.Routes {
		summary.free(name, min(u.FreedTo, s.End))
	}
	return summary, nil
}

func (j *Journal) summarize(s Segment) (*Summary, error) {
	summary := newSummary()
	for e, err := range j.Scan(Place{Position: s.First}, s.End) {
		if err != nil {
			return nil, err
		}
		summary.add(e)
	}
	return summary, nil
}
