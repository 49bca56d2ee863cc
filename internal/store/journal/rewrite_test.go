package journal

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/testkit/memfs"
)

// threeSegments returns a journal that has one note, three finished segments, and a fourth that is still being written.
// The entries are named after their segments, from "a0" to "d0". Each has two records, so "a0" is at position 0 and
// "d0" at 18.
func threeSegments(t *testing.T, disk vfs.FS) *Journal {
	j := open(t, disk, roomy)
	require.NoError(t, j.Append(Commit{Notes: Notes{"k": []byte("v")}}))
	for _, segment := range []string{"a", "b", "c"} {
		write(t, j, segment+"0", segment+"1", segment+"2")
		require.NoError(t, j.Roll())
	}
	write(t, j, "d0")
	return j
}

// keeping returns instructions for rewriting some segments so that only the entries with the given bodies stay.
func keeping(segments []Segment, bodies ...string) (parts []Part) {
	for _, s := range segments {
		parts = append(parts, Part{s, func(e *Entry) (*Entry, error) {
			if slices.Contains(bodies, string(e.Body)) {
				return e, nil
			}
			return nil, nil
		}})
	}
	return parts
}

// layout lists a journal's entries as text, each in the form BODY@POSITION.
func layout(t *testing.T, j *Journal) string {
	var all []string
	for e, err := range j.Scan(Place{}, j.Head().Position) {
		require.NoError(t, err)
		all = append(all, fmt.Sprintf("%s@%d", e.Body, e.Place.Position))
	}
	return strings.Join(all, " ")
}

func summaryOf(t *testing.T, j *Journal, s Segment) Summary {
	summary, err := j.Summary(s)
	require.NoError(t, err)
	return summary
}

func TestARewriteLeavesHolesThatAreNoDamage(t *testing.T) {
	for name, c := range map[string]struct {
		parts    func([]Segment) []Part
		want     string
		segments int
		usage    Usage // the wanted counts for the first segment after the rewrite, apart from its bytes on disk
	}{
		"one segment": {
			parts:    func(s []Segment) []Part { return keeping(s[:1], "a1") },
			want:     "a1@2 b0@6 b1@8 b2@10 c0@12 c1@14 c2@16 d0@18",
			segments: 4,
			usage:    Usage{Tally: Tally{2, 2}, FreedTo: 6},
		},
		"only its start": {
			parts:    func(s []Segment) []Part { return keeping(s[:1], "a1", "a2") },
			want:     "a1@2 a2@4 b0@6 b1@8 b2@10 c0@12 c1@14 c2@16 d0@18",
			segments: 4,
			usage:    Usage{Tally: Tally{4, 4}, FreedTo: 2},
		},
		"with no filter": {
			parts:    func(s []Segment) []Part { return []Part{{Segment: s[0]}} },
			want:     "b0@6 b1@8 b2@10 c0@12 c1@14 c2@16 d0@18",
			segments: 4,
			usage:    Usage{FreedTo: 6},
		},
		"three into one": {
			parts:    func(s []Segment) []Part { return keeping(s[:3], "a0", "c2") },
			want:     "a0@0 c2@16 d0@18",
			segments: 2,
			usage:    Usage{Tally: Tally{4, 4}, FreedTo: 16},
		},
		"nothing of three": {
			parts:    func(s []Segment) []Part { return keeping(s[:3]) },
			want:     "d0@18",
			segments: 2,
			usage:    Usage{FreedTo: 18},
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := memfs.New()
			j := threeSegments(t, disk)
			head := j.Head()
			size := j.Size()
			require.NoError(t, j.Rewrite(c.parts(j.Segments())))
			assert.Less(t, j.Size(), size)

			for _, j := range []*Journal{j, open(t, disk.Clone(), roomy)} {
				assert.Equal(t, c.want, layout(t, j))
				assert.Len(t, j.Segments(), c.segments)
				assert.Equal(t, head, j.Head())
				assert.Equal(t, []byte("v"), j.Note("k"))
				assert.Zero(t, j.Damaged())
				summary := summaryOf(t, j, j.Segments()[0])
				c.usage.Stored = summary.EntryBytes
				assert.Equal(t, c.usage, summary.Routes["d"])
				assert.True(t, summary.Rewritten)
			}
		})
	}
}

func TestAReaderIsNotMisledByARewrite(t *testing.T) {
	j := threeSegments(t, memfs.New())
	var seen []string
	var hint Place
	for e, err := range j.Scan(Place{}, j.Head().Position) {
		require.NoError(t, err)
		seen = append(seen, string(e.Body))
		if len(seen) == 1 {
			// Remember the file offset of the entry "a1". After the rewrite, that offset is out of date.
			hint = e.End()
			require.NoError(t, j.Rewrite(keeping(j.Segments()[:3], "a1", "b1", "b2", "c0", "c1")))
		}
	}
	want := []string{"a0", "a1", "a2", "b1", "b2", "c0", "c1", "d0"}
	assert.Equal(t, want, seen, "it finishes the file that it has open")
	for hint.Offset = range j.Segments()[0].Size {
		require.Equal(t, []string{"a1", "b1", "b2", "c0", "c1", "d0"}, readFrom(t, j, hint))
	}
	assert.Zero(t, j.Damaged())
}

func TestAFailureAtAnyCallOfARewriteKeepsEachNeededEntryOnce(t *testing.T) {
	needed := []string{"a1", "b0", "c2", "d0"}
	check := func(t *testing.T, j *Journal) {
		got := read(t, j)
		require.Subset(t, got, needed)
		require.IsIncreasing(t, got)
		require.Equal(t, []byte("v"), j.Note("k"))
		require.Zero(t, j.Damaged())
		for _, s := range j.Segments() {
			var there uint64
			for e := range j.Scan(Place{Position: s.First}, s.End) {
				there += uint64(e.Count)
			}
			summary := summaryOf(t, j, s)
			require.Equal(t, there, summary.Routes["d"].Tally.Count, "a summary counts what a scan finds")
			holes := there < s.End-s.First
			require.Equal(t, holes, summary.Rewritten && summary.Routes["d"].FreedTo > s.First, "and tells of holes")
		}
	}
	for _, fault := range []error{memfs.ErrPowerCut, memfs.ErrIO, memfs.ErrShortWrite} {
		n := 1
		reached := true
		for ; reached; n++ {
			t.Run(fmt.Sprint(fault, "/", n), func(t *testing.T) {
				disk := memfs.New()
				j := threeSegments(t, disk)
				at := disk.Calls() + n
				disk.SetHook(memfs.FailAt(at, fault))
				_ = j.Rewrite(keeping(j.Segments()[:3], needed...))
				reached = disk.Calls() >= at
				disk.SetHook(nil)
				if fault != memfs.ErrPowerCut { //nolint:errorlint // the fault is never wrapped
					check(t, j)
				}
				keeps := []memfs.Keep{
					memfs.KeepNone, memfs.KeepAll, memfs.KeepSome(1), memfs.KeepSome(2), memfs.KeepSome(3),
				}
				for _, keep := range keeps {
					next := disk.Crash(keep)
					j := open(t, next, roomy)
					check(t, j)
					segments := j.Segments()
					require.NoError(t, j.Rewrite(keeping(segments[:len(segments)-1], needed...)))
					require.Equal(t, "a1@2 b0@6 c2@16 d0@18", layout(t, j), "a second rewrite finishes the job")
					files, err := next.ReadDir(testDir)
					require.NoError(t, err)
					require.Len(t, files, 2)
				}
			})
		}
	}
}

func TestARewriteNeedsRoomOnlyForWhatItKeeps(t *testing.T) {
	disk := memfs.New()
	j := open(t, disk, roomy)
	write(t, j, "needed", strings.Repeat("x", 64<<10))
	require.NoError(t, j.Roll())
	used := disk.Used()

	disk.SetCapacity(used + 50)
	require.ErrorIs(t, j.Rewrite(keeping(j.Segments()[:1], "needed")), memfs.ErrNoSpace)
	assert.Len(t, read(t, j), 2)
	assert.Equal(t, used, disk.Used(), "the unfinished file is gone")

	disk.SetCapacity(used + 256)
	require.NoError(t, j.Rewrite(keeping(j.Segments()[:1], "needed")))
	assert.Equal(t, []string{"needed"}, read(t, j))
	assert.Less(t, disk.Used(), int64(1<<10))
}

func TestASummarySharesOutAnEntryByWeightAndIsMadeAgainIfItIsLost(t *testing.T) {
	disk := memfs.New()
	j := open(t, disk, roomy)
	mixed := []Entry{{Count: 2, Body: make([]byte, 4000), Routes: []Route{
		{Destination: "both", Tally: Tally{2, 3936}},
		{Destination: "small", Mask: []byte{0b01}, Tally: Tally{1, 968}},
		{Destination: "large", Mask: []byte{0b10}, Tally: Tally{1, 2968}},
	}}}
	require.NoError(t, j.Append(Commit{Entries: mixed}))
	end := j.Segments()[0].Size
	require.NoError(t, j.Roll())
	size := mixed[0].Size()
	s := j.Segments()[0]
	want := map[string]Usage{
		"both":  {Tally{2, 3936}, size, 0},
		"small": {Tally{1, 968}, size / 4, 0},
		"large": {Tally{1, 2968}, size * 3 / 4, 0},
	}
	assert.Equal(t, want, summaryOf(t, j, s).Routes)

	whole, err := disk.ReadFile(j.path(s))
	require.NoError(t, err)
	for cut := end; cut <= s.Size; cut++ {
		backup := disk.Clone()
		require.NoError(t, backup.WriteFile(j.path(s), whole[:cut]))
		j := open(t, backup, roomy)
		require.Equal(t, want, summaryOf(t, j, j.Segments()[0]).Routes)
		require.Zero(t, j.Damaged())
	}
}

// staleListing is a file system whose directory listings give old file sizes, as NTFS may.
type staleListing struct{ vfs.FS }

type staleEntry struct{ fs.DirEntry }

type staleInfo struct{ fs.FileInfo }

func (s staleListing) ReadDir(name string) ([]fs.DirEntry, error) {
	files, err := s.FS.ReadDir(name)
	for i := range files {
		files[i] = staleEntry{files[i]}
	}
	return files, err
}

func (e staleEntry) Info() (fs.FileInfo, error) {
	info, err := e.DirEntry.Info()
	return staleInfo{info}, err
}

func (i staleInfo) Size() int64 { return i.FileInfo.Size() / 3 }

func TestStaleSizesInADirectoryListingCutNothing(t *testing.T) {
	disk := memfs.New()
	j := threeSegments(t, disk)
	write(t, j, numbered(20)...)
	want := read(t, j)
	size := j.Size()

	j = open(t, staleListing{disk.Kill()}, roomy)
	assert.Equal(t, want, read(t, j))
	assert.Equal(t, size, j.Size(), "all of it counts toward the cap")
	assert.Zero(t, j.Damaged())
}
