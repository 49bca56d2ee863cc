package dir

import (
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/testkit/memfs"
)

// A rig is a sink on a disk in memory.
type rig struct {
	*Sink
	t         *testing.T
	disk      *memfs.FS
	position  uint64
	discarded []string // the transfers whose dead letters the sink has discarded
}

func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		r.open(memfs.New())
		defer func() { _ = r.Close() }()
		test(r)
	})
}

func (r *rig) open(disk *memfs.FS) {
	if r.Sink != nil {
		_ = r.Close()
	}
	r.disk = disk
	r.Sink = New(Options{
		FS:      disk,
		Path:    "/out",
		MinFree: func() int64 { return 1000 },
		DiscardDead: func(_ context.Context, l Letters) error {
			r.discarded = append(r.discarded, l.Transfer)
			return nil
		},
	})
	synctest.Wait()
}

// parts cuts a text into messages of two bytes.
func parts(origin, name, transfer, text string) (messages []envelope.Envelope) {
	sum := sha256.Sum256([]byte(text))
	for offset := 0; offset < len(text); offset += 2 {
		p := envelope.Part{File: name, Transfer: transfer, Offset: int64(offset), Size: int64(len(text))}
		if offset+2 >= len(text) {
			p.SHA256 = sum[:]
		}
		data := []byte(text[offset:min(offset+2, len(text))])
		messages = append(messages, envelope.Envelope{ID: p.ID(), Origin: origin, Headers: p.Headers(), Data: data})
	}
	return messages
}

func (r *rig) batch(messages ...envelope.Envelope) *envelope.Batch {
	b := &envelope.Batch{}
	for _, m := range messages {
		r.position++
		b.Records = append(b.Records, envelope.Record{Envelope: m, Mark: envelope.Mark{Lane: 1, Position: r.position}})
	}
	return b
}

func (r *rig) send(messages ...envelope.Envelope) error {
	_, err := r.Send(r.t.Context(), r.batch(messages...))
	synctest.Wait()
	return err
}

func reasonOf(err error) string {
	if rejection, ok := errors.AsType[*sink.Rejection](err); ok {
		return rejection.Reason
	}
	return ""
}

// files returns the content of each file beneath a folder, apart from the hidden folder.
func (r *rig) files(folder string) map[string]string {
	found := map[string]string{}
	entries, err := r.disk.ReadDir(folder)
	if !errors.Is(err, fs.ErrNotExist) {
		require.NoError(r.t, err)
	}
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		if !entry.IsDir() {
			data, err := r.disk.ReadFile(name)
			require.NoError(r.t, err)
			found[name] = string(data)
		} else if entry.Name() != hidden {
			maps.Copy(found, r.files(name))
		}
	}
	return found
}

func TestAFileAppearsWholeWhereverThePowerFails(t *testing.T) {
	const text = "0123456789"
	messages := parts("ship", "a/b.txt", "t", text)
	whole := map[string]string{"/out/ship/a/b.txt": text}
	cut := true
	for call := 1; cut; call++ {
		run(t, func(r *rig) {
			cut = false
			r.disk.SetHook(memfs.FailAt(r.disk.Calls()+call, memfs.ErrPowerCut))
			for some := range slices.Chunk(messages, 2) {
				b := r.batch(some...)
				if _, err := r.Send(r.t.Context(), b); err == nil {
					continue
				}
				cut = true
				r.open(r.disk.Crash(memfs.KeepSome(uint64(call))))
				assert.Subset(t, whole, r.files("/out"), "call %d", call)
				_, err := r.Send(r.t.Context(), b)
				require.NoError(t, err, "call %d", call)
			}
			r.open(r.disk.Crash(memfs.KeepNone))
			assert.Equal(t, whole, r.files("/out"), "call %d", call)
		})
	}
}

func TestAMissingPartMakesTheLastADeadLetterUntilALaterTryArrives(t *testing.T) {
	run(t, func(r *rig) {
		first := parts("ship", "a", "first", "aabbcc")
		assert.Equal(t, api.Incomplete, reasonOf(r.send(first[0], first[2])))
		assert.Empty(t, r.files("/out"))
		assert.Equal(t, api.TransferStuck, r.Transfers()[0].State)

		require.NoError(t, r.send(parts("ship", "a", "second", "aabbcc")...))
		assert.Equal(t, map[string]string{"/out/ship/a": "aabbcc"}, r.files("/out"))
		assert.Equal(t, []string{"first"}, r.discarded)
		assert.Empty(t, r.Transfers())
	})
}

func TestWrongBytesAreNeverShown(t *testing.T) {
	run(t, func(r *rig) {
		messages := parts("ship", "a", "t", "aabbcc")
		messages[1].Data = []byte("XX")
		assert.Equal(t, api.Incomplete, reasonOf(r.send(messages...)))
		assert.Empty(t, r.files("/out"))
	})
}

func TestOriginsAreKeptApart(t *testing.T) {
	run(t, func(r *rig) {
		one := parts("one", "a", "t", "1111")
		two := parts("two", "a", "t", "2222")
		require.NoError(t, r.send(one[0], two[0]))
		assert.Len(t, r.Transfers(), 2)
		require.NoError(t, r.send(two[1], one[1]))
		assert.Equal(t, map[string]string{"/out/one/a": "1111", "/out/two/a": "2222"}, r.files("/out"))
	})
}

func TestAnUnsafeNameIsRefused(t *testing.T) {
	run(t, func(r *rig) {
		for _, name := range []string{"../x", "/x", "a/../../x"} {
			assert.Equal(t, api.Refused, reasonOf(r.send(parts("ship", name, "t", "xx")...)), name)
			assert.Equal(t, api.Refused, reasonOf(r.send(envelope.Envelope{ID: name, Origin: "ship"})), name)
		}
		for _, origin := range []string{"..", hidden} {
			assert.Equal(t, api.Refused, reasonOf(r.send(envelope.Envelope{ID: "x", Origin: origin})), origin)
		}
		assert.Empty(t, r.files("/"))
	})
}

func TestAFullDiskIsTheFoldersFaultAndNotTheFiles(t *testing.T) {
	run(t, func(r *rig) {
		r.disk.SetCapacity(1001)
		messages := parts("ship", "a", "t", "aabb")
		err := r.send(messages...)
		require.ErrorContains(t, err, "storage.min_free")
		assert.Empty(t, reasonOf(err))

		r.disk.SetCapacity(1 << 20)
		require.NoError(t, r.send(messages...))
		assert.Equal(t, map[string]string{"/out/ship/a": "aabb"}, r.files("/out"))
	})
}

func TestATryGoesAfterThirtyDaysWithNoNewPart(t *testing.T) {
	run(t, func(r *rig) {
		require.NoError(t, r.send(parts("ship", "a", "t", "aabb")[0]))
		time.Sleep(keepUnfinished - 2*tidyEvery)
		assert.Len(t, r.Transfers(), 1)
		time.Sleep(4 * tidyEvery)
		assert.Empty(t, r.Transfers())
		assert.Zero(t, r.disk.Used())
	})
}

func TestTwoFilesThatAreSentUnderOneNameAtOnceBothArrive(t *testing.T) {
	run(t, func(r *rig) {
		slow := parts("ship", "a", "slow", "aabb")
		require.NoError(t, r.send(slow[0], parts("ship", "a", "abandoned", "ddee")[0]))
		time.Sleep(time.Hour)
		require.NoError(t, r.send(parts("ship", "a", "quick", "cc")...))
		time.Sleep(3 * tidyEvery)
		require.NoError(t, r.send(slow[1]))
		assert.ElementsMatch(t, []string{"aabb", "cc"}, slices.Collect(maps.Values(r.files("/out"))))
		assert.Empty(t, r.Transfers())

		time.Sleep(keepOvertaken + 2*tidyEvery)
		assert.EqualValues(t, len("aabbcc"), r.disk.Used())
	})
}

func TestAFileThatCannotFitStopsNoOther(t *testing.T) {
	run(t, func(r *rig) {
		r.disk.SetCapacity(5000)
		err := r.send(parts("ship", "large", "t", strings.Repeat("x", 10_000))[0])
		assert.Equal(t, api.Incomplete, reasonOf(err))
		assert.ErrorContains(t, err, "would not fit")
		require.NoError(t, r.send(parts("ship", "small", "t", "aabb")...))
		assert.Equal(t, map[string]string{"/out/ship/small": "aabb"}, r.files("/out"))
	})
}

func TestOtherContentUnderAFinishedTransferIsNotCalledDelivered(t *testing.T) {
	run(t, func(r *rig) {
		require.NoError(t, r.send(parts("ship", "a", "t", "aabb")...))
		require.NoError(t, r.send(parts("ship", "a", "t", "aabb")...))
		assert.Equal(t, api.Incomplete, reasonOf(r.send(parts("ship", "a", "t", "ccdd")...)))
	})
}
