package file

import (
	"bytes"
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/testkit/memfs"
)

const (
	inbox        = "/srv/app/inbox.ndjson"
	rotatedInbox = "/srv/app/inbox-1.ndjson"
)

func markAt(position int) envelope.Mark {
	return envelope.Mark{Lane: 7, Position: uint64(position), Hash: uint64(position) * 0x9e3779b97f4a7c15}
}

// fileBatch returns the records from one position up to another. Each record's id is its position.
func fileBatch(from, to int) *envelope.Batch {
	b := &envelope.Batch{From: uint64(from), To: markAt(to)}
	for i := from; i < to; i++ {
		e := envelope.Envelope{
			ID:     strconv.Itoa(i),
			Topic:  "t",
			Origin: "o",
			Time:   time.UnixMilli(1e12),
			Data:   bytes.Repeat([]byte("x"), 200),
		}
		b.Records = append(b.Records, envelope.Record{Envelope: e, Mark: markAt(i + 1)})
	}
	return b
}

// deliver acts as a sender does: it sends a batch, and then any part of the batch that the sink still lacks.
func deliver(t testing.TB, f *Sink, from, to int) error {
	ack, err := f.Send(t.Context(), fileBatch(from, to))
	have := int(ack.Previous.Position)
	if err == nil && !ack.Taken {
		require.Equal(t, markAt(have), ack.Previous)
		require.True(t, from < have && have <= to, "mark %d", have)
		_, err = f.Send(t.Context(), fileBatch(have, to))
	}
	return err
}

func markOf(t *testing.T, f *Sink) envelope.Mark {
	ack, err := f.Send(t.Context(), fileBatch(0, 0))
	require.NoError(t, err)
	require.False(t, ack.Taken)
	return ack.Previous
}

func idRange(from, to int) (ids []string) {
	for i := from; i < to; i++ {
		ids = append(ids, strconv.Itoa(i))
	}
	return ids
}

// linesIn returns one string for each line of the given files. For a complete line that the sink wrote, the string is
// the message's id. Any other line is returned unchanged.
func linesIn(disk *memfs.FS, paths ...string) (lines []string) {
	for _, path := range paths {
		data, _ := disk.ReadFile(path)
		for text := range strings.Lines(string(data)) {
			var fields struct{ ID, Mark string }
			if json.Unmarshal([]byte(text), &fields) == nil && fields.Mark != "" && strings.HasSuffix(text, "\n") {
				text = fields.ID
			}
			lines = append(lines, text)
		}
	}
	return lines
}

func editInbox(t *testing.T, disk *memfs.FS, change func([]byte) []byte) {
	data, err := disk.ReadFile(inbox)
	require.NoError(t, err)
	data = change(data)
	f, err := disk.OpenFile(inbox, os.O_WRONLY|os.O_TRUNC)
	require.NoError(t, err)
	_, err = f.Write(data)
	require.NoError(t, err)
	require.NoError(t, f.Close())
}

func TestFileTakesOnlyABatchThatFollowsItsMark(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "inbox.ndjson")
	f := New(vfs.OS{}, path)
	assert.Zero(t, markOf(t, f))
	ack, err := f.Send(t.Context(), fileBatch(0, 2))
	require.NoError(t, err)
	assert.Equal(t, envelope.Ack{Taken: true}, ack)
	require.NoError(t, f.Close())
	assert.ErrorIs(t, deliver(t, f, 2, 3), fs.ErrClosed)

	f = New(vfs.OS{}, path)
	defer f.Close()
	ack, err = f.Send(t.Context(), fileBatch(1, 3))
	require.NoError(t, err)
	assert.Equal(t, envelope.Ack{Previous: markAt(2)}, ack)
	ack, err = f.Send(t.Context(), &envelope.Batch{To: envelope.Mark{Lane: 8}})
	require.NoError(t, err)
	assert.Zero(t, ack, "another lane")
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Regexp(t, `^(\{"id":"\d","topic":"t",.*,"mark":"[\w-]{23,24}"\}\n){2}$`, string(data))
}

func TestFileCutsATornLineOffAFileThatWasThenRotated(t *testing.T) {
	disk := memfs.New()
	f := New(disk, inbox)
	require.NoError(t, deliver(t, f, 0, 2))
	editInbox(t, disk, func(b []byte) []byte { return append(b, `{"id":"m2","to`...) })
	f.markIsNewest = false // put the sink in the state that a failed write leaves
	require.NoError(t, disk.Rename(inbox, rotatedInbox))
	require.NoError(t, deliver(t, f, 0, 4))
	assert.Equal(t, idRange(0, 2), linesIn(disk, rotatedInbox))
	assert.Equal(t, idRange(2, 4), linesIn(disk, inbox))
}

func TestFileFollowsRotation(t *testing.T) {
	rename := func(t *testing.T, disk *memfs.FS) { require.NoError(t, disk.Rename(inbox, rotatedInbox)) }
	truncate := func(t *testing.T, disk *memfs.FS) { editInbox(t, disk, func([]byte) []byte { return nil }) }
	for name, c := range map[string]struct {
		rotate  func(*testing.T, *memfs.FS)
		restart bool
	}{
		"rename":            {rename, false},
		"rename while down": {rename, true},
		"truncate":          {truncate, false},
		"delete":            {func(t *testing.T, disk *memfs.FS) { require.NoError(t, disk.Remove(inbox)) }, false},
		"copy and truncate while down": {func(t *testing.T, disk *memfs.FS) {
			editInbox(t, disk, func(b []byte) []byte {
				require.NoError(t, disk.WriteFile(inbox+".1", b))
				require.NoError(t, disk.WriteFile(inbox+".2", b[:bytes.IndexByte(b, '\n')+1]))
				return nil
			})
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			const bystander, text = "/srv/app/inbox-notes", `{"id":"not ours`
			disk := memfs.New()
			require.NoError(t, disk.WriteFile(bystander, []byte(text)))
			f := New(disk, inbox)
			require.NoError(t, deliver(t, f, 0, 2))
			c.rotate(t, disk)
			if c.restart {
				f = New(disk, inbox)
			}
			require.NoError(t, deliver(t, f, 0, 4))
			assert.Equal(t, idRange(2, 4), linesIn(disk.Crash(memfs.KeepNone), inbox))
			assert.Equal(t, []string{text}, linesIn(disk.Kill(), bystander))
		})
	}
}

func TestFileCutsItsOwnHalfLineAtAnyByte(t *testing.T) {
	b := fileBatch(1, 2)
	b.Records[0].ContentType = "application/json"
	b.Records[0].Data = []byte(`{"a":1,"mark":"BwAAAAAAAAAAAAAAAAAAAGM"}`)
	second := appendMarkedLine(nil, &b.Records[0], true)
	for cut := range second {
		disk := memfs.New()
		require.NoError(t, deliver(t, New(disk, inbox), 0, 1))
		editInbox(t, disk, func(b []byte) []byte { return append(b, second[:cut]...) })
		require.NoError(t, deliver(t, New(disk, inbox), 0, 3))
		require.Equal(t, idRange(0, 3), linesIn(disk, inbox), "cut at %d", cut)
	}
}

func TestFileKeepsOthersText(t *testing.T) {
	for _, text := range []string{"half a note", "a note\n", `{"id":"theirs"}`, "bin\x00ary", "\n"} {
		disk := memfs.New()
		f := New(disk, inbox)
		require.NoError(t, deliver(t, f, 0, 1))
		editInbox(t, disk, func(b []byte) []byte { return append(b, text...) })
		require.NoError(t, deliver(t, f, 1, 2))
		editInbox(t, disk, func(b []byte) []byte { return append(b, text...) })
		require.NoError(t, deliver(t, New(disk, inbox), 1, 3))
		ended := strings.TrimSuffix(text, "\n") + "\n"
		assert.Equal(t, []string{"0", ended, "1", ended, "2"}, linesIn(disk, inbox))
	}
}

func TestFileLosesNothingOfOthersWhoAppendToIt(t *testing.T) {
	const batches, size = 100, 100
	path := filepath.Join(t.TempDir(), "inbox")
	var writers sync.WaitGroup
	for lane := range uint64(2) {
		writers.Go(func() {
			f := New(vfs.OS{}, path)
			defer f.Close()
			for i := range batches {
				b := fileBatch(i*size, (i+1)*size)
				b.To.Lane += lane
				for k := range b.Records {
					b.Records[k].Mark.Lane += lane
				}
				_, err := f.Send(t.Context(), b)
				assert.NoError(t, err)
			}
		})
	}
	writers.Wait()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, 2*batches*size, bytes.Count(text, []byte("\n")))
}

func TestFileKeepsALineThatIsAppendedWhileItIsRepaired(t *testing.T) {
	disk := memfs.New()
	require.NoError(t, deliver(t, New(disk, inbox), 0, 2))
	tail, err := readTail(disk, inbox, markAt(0).Lane)
	require.NoError(t, err)
	editInbox(t, disk, func(text []byte) []byte { return append(text, "theirs\n"...) })
	_, err = tail.repair(disk)
	require.NoError(t, err)
	assert.Equal(t, []string{"0", "1", "theirs\n"}, linesIn(disk, inbox))
}

func TestFileTrustsNoMarkBehindAHole(t *testing.T) {
	disk := memfs.New()
	f := New(disk, inbox)
	require.NoError(t, deliver(t, f, 0, 2))
	require.NoError(t, deliver(t, f, 2, 6))
	editInbox(t, disk, func(b []byte) []byte {
		clear(b[bytes.Index(b, []byte(`{"id":"3"`))+50:][:20])
		return append(b, "a note"...)
	})
	f = New(disk, inbox)
	assert.Equal(t, markAt(3), markOf(t, f))
	require.NoError(t, deliver(t, f, 2, 6))
	assert.Equal(t, []string{"0", "1", "2", "a note\n", "3", "4", "5"}, linesIn(disk, inbox))
}

func TestFileLeavesZerosBeforeItsLastRunAlone(t *testing.T) {
	disk := memfs.New()
	require.NoError(t, deliver(t, New(disk, inbox), 0, 2))
	editInbox(t, disk, func(b []byte) []byte { return append([]byte("\x00\x00\n"), b...) })
	require.NoError(t, deliver(t, New(disk, inbox), 2, 3))
	assert.Equal(t, []string{"\x00\x00\n", "0", "1", "2"}, linesIn(disk, inbox))
}

func TestFileFindsAHoleAtTheStartOfAHugeLine(t *testing.T) {
	disk := memfs.New()
	require.NoError(t, deliver(t, New(disk, inbox), 0, 1))
	editInbox(t, disk, func(b []byte) []byte {
		return slices.Concat(b, make([]byte, searchBytes+1), appendMarkedLine(nil, &fileBatch(1, 2).Records[0], true))
	})
	assert.Equal(t, markAt(1), markOf(t, New(disk, inbox)))
	assert.Equal(t, idRange(0, 1), linesIn(disk, inbox))
}

func TestFileRecoveryReadsOnlyATail(t *testing.T) {
	disk := memfs.New()
	foreign := bytes.Repeat([]byte(strings.Repeat("x", 4095)+"\n"), 3*searchBytes/2/4096)
	require.NoError(t, disk.WriteFile(inbox, foreign))
	require.NoError(t, deliver(t, New(disk, inbox), 0, 2))
	assert.Less(t, disk.Calls(), searchBytes/windowBytes*5/4, "with no mark to find")
	before := disk.Calls()
	assert.Equal(t, markAt(2), markOf(t, New(disk, inbox)))
	assert.Less(t, disk.Calls()-before, 25)
}

func TestFileRefusesWhatIsNotARegularFile(t *testing.T) {
	assert.ErrorContains(t, deliver(t, New(vfs.OS{}, t.TempDir()), 0, 1), "not a regular file")
	assert.ErrorContains(t, deliver(t, New(vfs.OS{}, os.DevNull), 0, 1), "not a regular file")
}

func TestFileThatHangsHoldsUpNeitherCloseNorAnotherSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := memfs.New()
		release := make(chan struct{})
		disk.SetHook(func(c memfs.Call) error {
			if c.Op == memfs.OpWrite {
				<-release
			}
			return nil
		})
		f := New(disk, inbox)
		go func() { assert.NoError(t, deliver(t, f, 0, 2)) }()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := f.Send(ctx, fileBatch(0, 2))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NoError(t, f.Close())
		close(release)
		synctest.Wait()
		assert.Equal(t, idRange(0, 2), linesIn(disk, inbox))
		require.NoError(t, disk.Remove(inbox))
		assert.Zero(t, disk.Used(), "the file is still open")
	})
}

// FuzzFileTail appends arbitrary bytes to a sink's file. It checks that the sink can still write, and keeps the lines
// that it wrote earlier.
func FuzzFileTail(f *testing.F) {
	for _, seed := range []string{"", "\x00\x00", `{"id":"`, "a\n\x00\nb", `,"mark":"AAAA"}` + "\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, end []byte) {
		disk := memfs.New()
		require.NoError(t, deliver(t, New(disk, inbox), 0, 1))
		editInbox(t, disk, func(b []byte) []byte { return append(b, end...) })
		require.NoError(t, deliver(t, New(disk, inbox), 1, 2))
		lines := linesIn(disk, inbox)
		require.Equal(t, idRange(0, 2), []string{lines[0], lines[len(lines)-1]})
	})
}

func BenchmarkFile(b *testing.B) {
	f := New(vfs.OS{}, filepath.Join(b.TempDir(), "inbox"))
	batch := fileBatch(0, 4000)
	defer f.Close()
	b.ReportAllocs()
	for b.Loop() {
		ack, err := f.Send(b.Context(), batch)
		require.True(b, err == nil && ack.Taken)
		batch.From = batch.To.Position
		batch.To.Position += 4000
	}
	b.ReportMetric(float64(b.N*4000)/b.Elapsed().Seconds(), "msg/s")
}
