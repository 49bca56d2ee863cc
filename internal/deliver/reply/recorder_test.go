package reply

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/claimlog"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// A partner is a webhook that gives the same answer to every call.
type partner struct {
	sink.Sink
	answer sink.Reply
	calls  int
}

func (p *partner) Call(context.Context, *envelope.Envelope, int) sink.Reply {
	p.calls++
	return p.answer
}

type rig struct {
	*testing.T
	*Recorder
	path string
}

// restart closes the data directory and opens it again. State that was only in memory, such as the queue's progress, is
// lost.
func (r *rig) restart() {
	if r.Recorder != nil {
		require.NoError(r, r.dir.Close())
	}
	dir, err := storage.Open(storage.Options{
		FS:     vfs.OS{},
		Path:   r.path,
		Limits: storage.Limits{MaxBytes: 1 << 20},
		Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(r, err)
	in := intake.New(dir, intake.Identity{Name: "shop", ID: "id"}, intake.Hooks{})
	table := routing.Table{
		{Destination: "partner", Topics: []string{"*"}},
		{Destination: "app", Topics: []string{"replies"}},
	}
	require.NoError(r, in.Reroute(intake.Routes{Table: table}, func() error { return nil }))
	claims := dedupe.NewEmbedded(claimlog.New(dir.Claims), time.Hour, 1<<20)
	queues := queue.NewSet(dir, deduper.New(claims, "shop", dir.Messages, dir.Receipts), in, nil)
	r.Recorder = NewRecorder(dir, in, queues.Queue("partner"), "shop", "partner")
	require.NoError(r, r.Recover(r.Context()))
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{T: t, path: t.TempDir()}
	r.restart()
	t.Cleanup(func() { assert.NoError(t, r.dir.Close()) })
	require.NoError(t, r.intake.Accept(&envelope.Envelope{ID: "m", Topic: "orders", Origin: "shop"}))
	return r
}

func (r *rig) call(p *partner) sink.Reply {
	c := Call{Message: &envelope.Envelope{ID: "m"}, Place: Place{Home: 1}, Attempt: 1, Slots: 32}
	answer, err := r.Call(r.Context(), Settings{Topic: "replies", Bytes: 8 << 20}, p, c)
	require.NoError(r, err)
	return answer
}

func (r *rig) replies() (entries []journal.Entry) {
	for e, err := range r.dir.Messages.Scan(journal.Place{Position: 1}, r.dir.Messages.Head().Position) {
		require.NoError(r, err)
		entries = append(entries, *e)
	}
	return entries
}

func TestAfterACrashTheNoteAnswersInPlaceOfTheCall(t *testing.T) {
	for name, answer := range map[string]sink.Reply{
		"delivered": {Outcome: sink.Delivered, Status: 201},
		"refused":   {Outcome: sink.Refused, Status: 422, Err: errors.New("no")},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			p := &partner{answer: answer}
			r.call(p)
			for range 2 {
				require.NoError(t, r.Forget(t.Context()))
				r.restart()
				assert.Equal(t, answer, r.call(p))
			}
			assert.Equal(t, 1, p.calls)
			assert.Len(t, r.replies(), 1)

			r.queue.Finish(queue.Passed{Position: 0, Tally: journal.Tally{Count: 1}}, true)
			require.NoError(t, r.Forget(t.Context()))
			r.restart()
			assert.True(t, r.queue.Finished(0), "the queue's record went with the deletion")
			assert.Empty(t, r.dir.Messages.Notes("reply/"))
		})
	}
}

func TestAReplyIsNeverForItsMaker(t *testing.T) {
	r := newRig(t)
	r.call(&partner{answer: sink.Reply{Outcome: sink.Delivered, Status: 200}})
	entry := r.replies()[0]
	assert.Nil(t, entry.Route("partner"))
	assert.NotNil(t, entry.Route("app"))
	lineage := new(routing.LineagesOf(&entry)).At(0, true)
	assert.True(t, lineage.WasRouted("partner"), "so that no edit moves it there")
	assert.Equal(t, []routing.Location{2, 2}, []routing.Location{lineage.Home, lineage.Claim})
}

func TestALargeReplyTakesMoreRoomOrIsCut(t *testing.T) {
	r := newRig(t)
	for _, size := range []int{100 << 10, 2 << 20} {
		content := &sink.Content{Data: make([]byte, size)}
		r.call(&partner{answer: sink.Reply{Outcome: sink.Delivered, Status: 200, Content: content}})
	}
	entries := r.replies()
	assert.EqualValues(t, 100<<10, entries[0].Route("app").Tally.Bytes)
	cut, err := envelope.Block(entries[1].Body).Unpack(nil)
	require.NoError(t, err)
	assert.Contains(t, cut[0].Headers, envelope.Header{Name: "relay-meta-truncated", Value: "true"})
}
