package journal

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"time"

	"github.com/relay/relay/internal/base/wire"
)

// A Summary says what a segment holds, so that nobody has to read it to decide whether to free it.
type Summary struct {
	Routes     map[string]Usage // by destination
	EntryBytes int64            // what its entries take; the rest is notes and seals
	Latest     time.Time        // when its last entry was written, freed or not
	Rewritten  bool
}

// Usage is one destination's part of a segment.
type Usage struct {
	Tally   Tally  // the records that are there
	Stored  int64  // their share of EntryBytes; a record counts for each of its destinations
	FreedTo uint64 // a rewrite has removed some, all before this position; zero: none
}

func newSummary() *Summary { return &Summary{Routes: map[string]Usage{}} }

// add counts an entry. One whose records go different ways is shared out by their weights.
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

// free notes that a destination has lost records before a position.
func (s *Summary) free(destination string, to uint64) {
	u := s.Routes[destination]
	u.FreedTo = max(u.FreedTo, to)
	s.Routes[destination] = u
}

const trailerBytes = 4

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

// appendTrailed appends a frame for the end of a segment. Its payload ends in the length of the whole
// frame, in 4 bytes, by which a reader finds its start.
func appendTrailed(dst []byte, of Segment, k kind, payload []byte) []byte {
	trailer := binary.LittleEndian.AppendUint32(nil, uint32(headerSize+len(payload)+trailerBytes))
	return append(appendFrame(dst, of.salt, frame{kind: k, position: of.End, payload: payload}, trailer), trailer...)
}

// trailedFrame returns the frame that appendTrailed ended at an offset, if it is sound and of a kind.
func (r *frameReader) trailedFrame(end int64, k kind) (f frame, ok bool, err error) {
	if end < headerSize+trailerBytes {
		return f, false, nil
	}
	trailer, err := r.view(end-trailerBytes, trailerBytes)
	if err != nil {
		return f, false, err
	}
	length := int64(binary.LittleEndian.Uint32(trailer))
	if length < headerSize+trailerBytes || length > end {
		return f, false, nil
	}
	f, ok, err = r.frameAt(end - length)
	if !ok || f.kind != k || f.end() != end {
		return f, false, err
	}
	f.payload = f.payload[:len(f.payload)-trailerBytes]
	return f, true, nil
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

// KnownSummary returns a segment's summary if that is in memory. It never blocks, and the caller
// must not change the result.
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

// Summary returns a segment's summary. The first call may have to read its last frame, or all of it.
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
	if i := j.index(s); i >= 0 && j.segments[i] == s && j.summaries[s.number] == nil {
		j.summaries[s.number] = summary
	}
	return *summary, nil
}

// readSummary returns nil for a segment that does not end in its summary.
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

// narrow returns the summary of a segment whose merge was cut short. Its file's own summary covers
// later segments too, but nothing else tells of its holes.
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
