package folder_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/accept/source/folder"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/testkit/enginetest"
	"github.com/relay/relay/internal/testkit/memfs"
)

const (
	partBytes = 16 << 10
	quietFor  = 2 * time.Second
)

// A slowSink takes one part a second, and remembers the parts.
type slowSink struct {
	mu     sync.Mutex
	parts  []envelope.Part
	ids    []string
	reject func(envelope.Part) string // returns the reason for which a part becomes a dead letter, or ""
}

// taken returns the ids and the parts of the messages that the sink has taken.
func (s *slowSink) taken() ([]string, []envelope.Part) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.ids), slices.Clone(s.parts)
}

func (*slowSink) Traits() sink.Traits         { return sink.Traits{BatchBytes: 1, BatchCount: 1} }
func (*slowSink) Check(context.Context) error { return nil }
func (*slowSink) Close() error                { return nil }

func (s *slowSink) Send(_ context.Context, b *envelope.Batch) (envelope.Ack, error) {
	time.Sleep(time.Second)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, record := range b.Records {
		m := record.Clone()
		part, err := m.Part()
		if s.reject != nil && s.reject(part) != "" {
			return envelope.Ack{}, &sink.Rejection{Reason: s.reject(part), Err: fmt.Errorf("no: %w", err)}
		}
		s.parts = append(s.parts, part)
		s.ids = append(s.ids, m.ID)
	}
	return envelope.Ack{Taken: true}, nil
}

func (s *slowSink) rejecting(reject func(envelope.Part) string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reject = reject
}

// finished returns the files whose last parts have come, in order.
func (s *slowSink) finished() (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, part := range s.parts {
		if part.Last() {
			names = append(names, part.File)
		}
	}
	return names
}

// A rig is a folder source that feeds a slowSink. The folder is on a disk of its own.
type rig struct {
	*enginetest.Rig
	spool  *memfs.FS
	sink   *slowSink
	done   string
	runner *folder.Runner
	stop   func()
}

func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{spool: memfs.New(), sink: &slowSink{}}
		r.Rig = enginetest.Start(t, enginetest.Options{Specs: []*driver.Spec{enginetest.Spec("app", r.sink)}})
		require.NoError(t, r.spool.Mkdir("/spool"))
		r.start()
		defer func() { r.stop() }()
		test(r)
	})
}

func (r *rig) start() {
	r.runner = folder.New(folder.Options{
		Storer:     source.Storer{Name: "camera", Origin: enginetest.Name, Intake: r.Intake},
		FS:         r.spool,
		Path:       "/spool",
		Topic:      "photos",
		Done:       r.done,
		QuietFor:   quietFor,
		PartBytes:  partBytes,
		RetryEvery: time.Second,
		Dir:        r.Dir,
		Reached:    r.Engine.Reached,
		Logger:     slog.New(slog.NewTextHandler(r.T.Output(), nil)),
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.runner.Run(ctx) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
}

func (r *rig) put(name string, parts int) {
	require.NoError(r.T, r.spool.WriteFile("/spool/"+name, []byte(strings.Repeat("x", parts*partBytes))))
	time.Sleep(time.Millisecond)
}

func (r *rig) names(folder string) (names []string) {
	entries, _ := r.spool.ReadDir(folder)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (r *rig) pause(paused bool) { require.NoError(r.T, r.Engine.SetPaused(r.T.Context(), "", paused)) }

func TestSmallFilesGoInOrderAndDoNotWaitForALargeOne(t *testing.T) {
	run(t, func(r *rig) {
		r.put("video", 100)
		r.put("photo", 3)
		r.put("b", 1)
		r.put("a", 0)
		for _, ignored := range []string{".hidden", "x.part", "x.tmp", ".git/x"} {
			r.put(ignored, 1)
		}
		time.Sleep(20 * time.Second)
		assert.Equal(t, []string{"b", "a", "photo"}, r.sink.finished())

		transfer := r.runner.Transfers()[0]
		assert.Equal(t, api.TransferSending, transfer.State)
		assert.InDelta(t, 12*partBytes, transfer.DoneBytes, 3*partBytes)
		accepted := int(r.runner.Status().Accepted)
		ids, _ := r.sink.taken()
		assert.LessOrEqual(t, accepted-len(ids), 2, "it reads only a little ahead")

		time.Sleep(2 * time.Minute)
		assert.Equal(t, []string{".git", ".hidden", "x.part", "x.tmp"}, r.names("/spool"))
	})
}

func TestATransferGoesOnAfterAPowerCut(t *testing.T) {
	run(t, func(r *rig) {
		r.put("video", 20)
		time.Sleep(10 * time.Second)
		r.pause(true)
		time.Sleep(5 * time.Second)
		r.stop()
		r.CutPower()
		r.Start()
		r.start()
		r.pause(false)
		time.Sleep(time.Minute)

		assert.Empty(t, r.names("/spool"))
		assert.EqualValues(t, 20, r.runner.Status().Accepted)
		want := sha256.Sum256([]byte(strings.Repeat("x", 20*partBytes)))
		_, parts := r.sink.taken()
		assert.Equal(t, want[:], parts[len(parts)-1].SHA256)
	})
}

func TestAFileThatStillGrowsWaits(t *testing.T) {
	run(t, func(r *rig) {
		for parts := range 10 {
			r.put("log", parts)
			time.Sleep(quietFor - 500*time.Millisecond)
		}
		assert.Zero(t, r.runner.Status().Accepted)
		assert.Equal(t, "it is still changing", r.runner.Transfers()[0].Cause)
		time.Sleep(time.Minute)
		assert.EqualValues(t, 9, r.runner.Status().Accepted)
	})
}

func TestAFileThatIsReplacedAtAnyMomentIsNotLost(t *testing.T) {
	for call := 1; call < 8; call++ {
		run(t, func(r *rig) {
			r.put("latest", 1)
			// Replace the file at each of the calls with which relay removes it.
			var calls atomic.Int64
			r.spool.SetHook(func(c memfs.Call) error {
				removing := len(r.sink.finished()) == 1 && strings.Contains(c.Path, "latest")
				if removing && calls.Add(1) == int64(call) {
					r.spool.SetHook(nil)
					r.put("latest", 2)
				}
				return nil
			})
			time.Sleep(time.Minute)
			if calls.Load() >= int64(call) {
				assert.Equal(t, []string{"latest", "latest"}, r.sink.finished(), "call %d", call)
			}
			assert.Empty(t, r.names("/spool"))
		})
	}
}

func TestAFileThatACrashHasLeftAsideIsSentAgain(t *testing.T) {
	run(t, func(r *rig) {
		r.put(".relay-leaving.a", 1)
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"a"}, r.sink.finished())
		assert.Empty(t, r.names("/spool"))
	})
}

func TestAnIncompleteFileIsSentAgainUnderNewIDsWithGrowingWaits(t *testing.T) {
	run(t, func(r *rig) {
		r.sink.rejecting(func(p envelope.Part) string { return map[bool]string{true: api.Incomplete}[p.Last()] })
		r.put("photo", 2)
		time.Sleep(10 * time.Minute)
		ids, _ := r.sink.taken()
		assert.Len(t, ids, 9)
		assert.Contains(t, r.runner.Status().Cause, "sends the file again at")

		r.sink.rejecting(nil)
		time.Sleep(10 * time.Minute)
		assert.Empty(t, r.names("/spool"))
		ids, _ = r.sink.taken()
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(ids))), 11)
	})
}

func TestADeadPartStopsOnlyItsFileUntilItIsReplayed(t *testing.T) {
	run(t, func(r *rig) {
		r.sink.rejecting(func(p envelope.Part) string { return map[string]string{"bad": api.Refused}[p.File] })
		r.put("bad", 30)
		r.put("good", 3)
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"bad"}, r.names("/spool"))
		assert.Contains(t, r.runner.Status().Cause, `"bad" is stuck: a part is a dead letter (refused)`)
		assert.Less(t, r.runner.Status().Accepted, uint64(7))

		r.sink.rejecting(nil)
		_, err := r.Engine.ReplayDead(r.T.Context(), api.Selection{All: true})
		require.NoError(t, err)
		time.Sleep(time.Minute)
		assert.Empty(t, r.names("/spool"))
	})
}

func TestAfterADiscardedPartTheFileStays(t *testing.T) {
	run(t, func(r *rig) {
		r.pause(true)
		r.put("a", 1)
		time.Sleep(time.Minute)
		_, err := r.Engine.Discard(r.T.Context(), api.Selection{All: true})
		require.NoError(t, err)
		r.pause(false)
		for range 2 {
			time.Sleep(time.Minute)
			assert.Equal(t, []string{"a"}, r.names("/spool"))
			assert.Contains(t, r.runner.Status().Cause, "a part was discarded")
			r.stop()
			r.Restart()
			r.start()
		}

		r.put("a", 1)
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"a"}, r.sink.finished())
	})
}

func TestAFileThatCannotBeReadOrRemovedStopsNoOther(t *testing.T) {
	run(t, func(r *rig) {
		for _, name := range []string{"unreadable", "fixed", "good"} {
			r.put(name, 1)
		}
		r.spool.SetHook(func(c memfs.Call) error {
			unreadable := c.Op == memfs.OpRead && strings.Contains(c.Path, "unreadable")
			if unreadable || c.Op == memfs.OpRemove && strings.Contains(c.Path, "fixed") {
				return fs.ErrPermission
			}
			return nil
		})
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"fixed", "good"}, r.sink.finished())
		assert.Equal(t, 2, r.runner.Status().Stuck)

		r.spool.SetHook(nil)
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"fixed", "good", "unreadable"}, r.sink.finished())
		assert.Empty(t, r.names("/spool"))
	})
}

func TestDeliveredFilesAreMovedAndNoneIsOverwritten(t *testing.T) {
	for name, refusal := range map[string]error{"same volume": nil, "other volume": vfs.ErrOtherVolume} {
		run(t, func(r *rig) {
			r.stop()
			r.done = "/sent"
			r.start()
			r.spool.SetHook(func(c memfs.Call) error {
				if c.Op == memfs.OpRename && strings.Contains(c.Path, ".relay-leaving.") {
					return refusal
				}
				return nil
			})
			for parts := range 2 {
				r.put("day/a.jpg", parts+1)
				time.Sleep(time.Minute)
			}
			assert.Empty(t, r.names("/spool/day"), name)
			assert.Len(t, r.names("/sent/day"), 2, name)
		})
	}
}

func TestOnlyOneRelayReadsAFolder(t *testing.T) {
	run(t, func(r *rig) {
		r.stop()
		lock, err := r.spool.Lock(vfs.FolderLock("/spool"))
		require.NoError(t, err)
		r.start()
		r.put("a", 1)
		time.Sleep(time.Minute)
		assert.Equal(t, "standby", r.runner.Status().State)

		require.NoError(t, lock.Close())
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"a"}, r.sink.finished())
	})
}
