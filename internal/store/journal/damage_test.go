package journal

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/memfs"
)

func edit(t *testing.T, disk *memfs.FS, path string, change func([]byte) []byte) {
	data, err := disk.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, disk.WriteFile(path, change(data)))
}

func spoil(b []byte, text string) []byte {
	b[bytes.Index(b, []byte(text))] ^= 1
	return b
}

// filled returns a disk, and a closed journal on that disk with one note and then n numbered entries.
func filled(t require.TestingT, n int, segmentBytes int64) (*memfs.FS, *Journal) {
	disk := memfs.New()
	j := open(t, disk, segmentBytes)
	require.NoError(t, j.Append(Commit{Notes: Notes{"k": []byte("v")}}))
	write(t, j, numbered(n)...)
	require.NoError(t, j.Close())
	return disk, j
}

// requireUsable checks that j has the wanted bodies, accepts another entry, and still has them all after a power cut.
func requireUsable(t *testing.T, disk *memfs.FS, j *Journal, want []string) {
	require.Equal(t, want, read(t, j))
	write(t, j, "more")
	require.Equal(t, slices.Concat(want, []string{"more"}), read(t, open(t, disk.Crash(memfs.KeepNone), roomy)))
}

func TestATornTailIsCutAtAnyByte(t *testing.T) {
	base := memfs.New()
	j := open(t, base, roomy)
	write(t, j, "earlier")
	start := j.Size()
	require.NoError(t, j.Append(Commit{Entries: entries("a", "b"), Notes: Notes{"k": []byte("v")}}))
	for cut := start; cut <= j.Size(); cut++ {
		for _, zeros := range []int{0, 4096} {
			disk := base.Clone()
			edit(t, disk, j.path(*j.newest()), func(b []byte) []byte { return append(b[:cut], make([]byte, zeros)...) })
			want := []string{"earlier"}
			note := ""
			// Only the marker that follows a synced commit is cut, so the commit itself survives.
			if cut >= j.Size()-headerSize {
				want = []string{"earlier", "a", "b"}
				note = "v"
			}
			reopened := open(t, disk, roomy)
			require.Equal(t, note, string(reopened.Note("k")))
			require.Zero(t, reopened.Damaged())
			requireUsable(t, disk, reopened, want)
		}
	}
}

func TestAFlippedBitCostsOneEntryAtMost(t *testing.T) {
	const n = 7
	base, j := filled(t, n, tiny)
	require.Greater(t, len(j.Segments()), 1)
	for _, s := range j.Segments() {
		for at := range s.Size {
			disk := base.Clone()
			var flawed []byte
			edit(t, disk, j.path(s), func(b []byte) []byte {
				b[at] ^= 1 << (at % 8)
				flawed = b
				return b
			})
			var found []Damage
			onDamage := func(d Damage) { found = append(found, d) }
			reopened, err := Open(Options{FS: disk, Dir: testDir, OnDamage: onDamage})
			require.NoError(t, err)
			got := read(t, reopened)
			inOrder := slices.DeleteFunc(numbered(n), func(body string) bool { return !slices.Contains(got, body) })
			require.Equal(t, got, inOrder)
			require.GreaterOrEqual(t, len(got), n-1)
			require.Equal(t, "v", string(reopened.Note("k")))
			require.Equal(t, j.Head().Position, reopened.Head().Position)
			if len(got) < n {
				require.Equal(t, 1, reopened.Damaged())
			}
			for _, d := range found {
				kept, err := disk.ReadFile(d.KeptIn)
				require.NoError(t, err)
				require.Equal(t, flawed[d.Offset:][:d.Bytes], kept)
				require.True(t, d.Offset <= at && at < d.Offset+d.Bytes)
			}
			requireUsable(t, disk, reopened, got)
		}
	}
}

func TestDamageIsCountedOnceAndOutlivesItsSegment(t *testing.T) {
	disk, j := filled(t, 3, roomy)
	edit(t, disk, j.path(*j.newest()), func(b []byte) []byte { return spoil(b, "message 01") })
	j = open(t, disk, roomy)
	assert.Equal(t, read(t, j), read(t, j))
	require.NoError(t, j.Drop(j.Head().Position))
	assert.Equal(t, 1, j.Damaged())
	assert.Equal(t, 1, open(t, disk.Crash(memfs.KeepNone), roomy).Damaged())
}

func TestDamageIsNoTornWriteAfterAPowerCutTookTheSeal(t *testing.T) {
	disk := memfs.New()
	require.NoError(t, open(t, disk, roomy).Append(Commit{Entries: entries(numbered(3)...)}))
	disk = disk.Crash(memfs.KeepNone)
	j := open(t, disk, roomy)
	edit(t, disk, j.path(*j.newest()), func(b []byte) []byte { return spoil(b, "message 00") })
	j = open(t, disk.Kill(), roomy)
	assert.Equal(t, numbered(3)[1:], read(t, j))
	assert.Equal(t, 1, j.Damaged())
}

func TestAFrameInsideAMessageIsNotBelieved(t *testing.T) {
	disk := memfs.New()
	j := open(t, disk, roomy)
	forged := appendFrame(nil, 0, frame{kind: kindEntry, count: 1, payload: []byte("\x00\x00\x00forged")}, nil)
	write(t, j, "carrier"+string(forged), "after")
	edit(t, disk, j.path(*j.newest()), func(b []byte) []byte { return spoil(b, "carrier") })
	assert.Equal(t, []string{"after"}, read(t, open(t, disk, roomy)))
}

func TestNotesComeFromOlderSegmentsWhenBothSnapshotsAreDamaged(t *testing.T) {
	disk, j := filled(t, 7, tiny)
	edit(t, disk, j.path(*j.newest()), func(b []byte) []byte { return spoil(spoil(b, magic), magic) })
	reopened := open(t, disk, tiny)
	assert.Equal(t, numbered(7), read(t, reopened))
	assert.Equal(t, j.Head(), reopened.Head())
	assert.Equal(t, 1, reopened.Damaged())
	require.NoError(t, reopened.Drop(j.newest().First))
	assert.Equal(t, "v", string(open(t, disk.Crash(memfs.KeepNone), tiny).Note("k")))
}

func TestARuinedSegmentCostsOnlyItsOwnEntries(t *testing.T) {
	const n = 16
	base, j := filled(t, n, tiny)
	middle := j.Segments()[1]
	newest := *j.newest()
	for name, c := range map[string]struct {
		segment Segment
		content []byte // the new bytes of the segment's file; nil removes the file
	}{
		"middle missing":     {middle, nil},
		"middle emptied":     {middle, []byte{}},
		"middle overwritten": {middle, []byte(strings.Repeat(magic, 500))},
		"newest emptied":     {newest, []byte{}},
		"newest zeroed":      {newest, make([]byte, newest.Size)},
	} {
		t.Run(name, func(t *testing.T) {
			disk := base.Clone()
			require.NoError(t, disk.Remove(j.path(c.segment)))
			if c.content != nil {
				require.NoError(t, disk.WriteFile(j.path(c.segment), c.content))
			}
			reopened := open(t, disk, tiny)
			assert.Equal(t, "v", string(reopened.Note("k")))
			requireUsable(t, disk, reopened, slices.Delete(numbered(n), int(c.segment.First/2), int(c.segment.End/2)))
			assert.Equal(t, 1, reopened.Damaged())
		})
	}
}

func TestATruncatedOldSegmentKeepsItsStart(t *testing.T) {
	disk, j := filled(t, 16, tiny)
	s := j.Segments()[1]
	edit(t, disk, j.path(s), func(b []byte) []byte { return b[:bytes.LastIndex(b, []byte("message"))] })
	j = open(t, disk, tiny)
	requireUsable(t, disk, j, slices.Delete(numbered(16), int(s.End/2)-1, int(s.End/2)))
	assert.Equal(t, 1, j.Damaged())
}

func TestASegmentRemovedUnderTheWriterIsCountedAndLeft(t *testing.T) {
	disk := memfs.New()
	j := open(t, disk, roomy)
	write(t, j, "gone")
	require.NoError(t, disk.Remove(j.path(*j.newest())))
	requireUsable(t, disk, j, []string{})
	assert.Equal(t, 1, j.Damaged())
}

// FuzzSegment opens a segment that is arbitrary bytes, followed by an arbitrary frame whose checksums are right.
func FuzzSegment(f *testing.F) {
	disk, j := filled(f, 3, roomy)
	sound, err := disk.ReadFile(j.path(*j.newest()))
	require.NoError(f, err)
	const salt = 1
	s := Segment{number: 1, salt: salt}
	var resalted []byte
	r := frameReader{file: bytes.NewReader(sound), salt: j.newest().salt, size: int64(len(sound))}
	for r.offset < r.size {
		fr, err := r.next()
		require.NoError(f, err)
		resalted = appendFrame(resalted, salt, fr, nil)
		f.Add(resalted, fr.payload, byte(fr.kind), uint16(fr.count))
	}
	f.Add([]byte{}, []byte("0"), byte(kindSnapshot), uint16(11))
	f.Fuzz(func(t *testing.T, bare, payload []byte, k byte, count uint16) {
		disk := memfs.New()
		last := frame{kind: kind(k), position: 6, count: uint32(count), payload: payload}
		content := appendFrame(slices.Clone(bare), salt, last, nil)
		require.NoError(t, disk.WriteFile(j.path(s), content))
		j := open(t, disk, roomy)
		head := j.Head().Position
		read(t, j)
		write(t, j, "more")
		reopened := open(t, disk.Crash(memfs.KeepNone), roomy)
		require.Equal(t, []string{"more"}, readFrom(t, reopened, Place{Position: head}))
	})
}

func TestAnUpgradeDoesNotCountKnownDamageAgain(t *testing.T) {
	disk, j := filled(t, 3, roomy)
	edit(t, disk, j.path(*j.newest()), func(b []byte) []byte { return spoil(b, "message 01") })
	require.Equal(t, 1, open(t, disk, roomy).Damaged())

	for _, dir := range []string{testDir, j.damageDir()} {
		files, err := disk.ReadDir(dir)
		require.NoError(t, err)
		for _, file := range files {
			if older := strings.Replace(file.Name(), fmt.Sprint(".j", Format), ".j2", 1); older != file.Name() {
				require.NoError(t, disk.Rename(dir+"/"+file.Name(), dir+"/"+older))
			}
		}
	}
	assert.Equal(t, 1, open(t, disk, roomy).Damaged())
}
