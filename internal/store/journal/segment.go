package journal

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"
)

// Format is the version of the files that this package writes. The version is at the end of each segment's file name,
// where damage to the file's bytes cannot change it. A segment of an older format is valid in this format too.
const Format = 3

const nameFormat = "%010d-%016x-%08x.j%d" // number, first position, salt, format

// A Segment is one file of the journal.
type Segment struct {
	First, End uint64 // the segment has the positions from First up to, but not including, End
	Size       int64
	Modified   time.Time // when the last entry was written

	number uint64
	salt   uint32
	format int
}

// Number identifies s among all the segments that its journal has ever had. A rewritten segment keeps its number.
func (s Segment) Number() uint64 { return s.number }

func (s Segment) name() string { return fmt.Sprintf(nameFormat, s.number, s.First, s.salt, s.format) }

func (j *Journal) path(s Segment) string { return filepath.Join(j.opts.Dir, s.name()) }

// Segments returns the journal's files, oldest first.
func (j *Journal) Segments() []Segment {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.segments)
}

// First returns the position at which the oldest segment begins. All earlier records are gone.
func (j *Journal) First() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.segments) == 0 {
		return j.state.Position
	}
	return j.segments[0].First
}

// Size returns the bytes in the journal's files, plus the newest segment's index, which is not written yet.
func (j *Journal) Size() (size int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for i := range j.segments {
		size += j.segments[i].Size
	}
	return size + j.indexBytes()
}

func (j *Journal) indexOf(s Segment) int {
	return slices.IndexFunc(j.segments, func(t Segment) bool { return t.number == s.number })
}

func (j *Journal) newest() *Segment { return &j.segments[len(j.segments)-1] }
