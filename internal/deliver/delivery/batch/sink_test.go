package batch_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/enginetest"
)

// writeTime is how long the fake sink in these tests takes to answer a batch.
const writeTime = 100 * time.Millisecond

// A table is a fake sink that acts like a Postgres table: it is remote, and stores a mark with each row.
type table struct {
	mu          sync.Mutex
	rows        []row
	batches     int // how many batches the table has stored
	down        bool
	refuses     func(id string) bool // nil if the table takes every row
	losesAnswer bool                 // if set, the table stores the next batch, but its answer is lost
}

type row struct {
	id   string
	mark envelope.Mark
}

func (*table) Traits() sink.Traits {
	return sink.Traits{Remote: true, KeepsMark: true, MayLose: true, BatchCount: 1000, BatchBytes: 1 << 20}
}

func (*table) Check(context.Context) error { return nil }
func (*table) Close() error                { return nil }

func (s *table) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	ack, err := s.write(b)
	select {
	case <-time.After(writeTime):
		return ack, err
	case <-ctx.Done():
		return envelope.Ack{}, ctx.Err()
	}
}

func (s *table) write(b *envelope.Batch) (envelope.Ack, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		return envelope.Ack{}, errors.New("the table is down")
	}
	ack := envelope.Ack{Receiver: "table"}
	for _, r := range s.rows {
		if r.mark.Lane == b.To.Lane {
			ack.Previous = r.mark
		}
	}
	ack.Taken = b.Follows(ack.Receiver, ack.Previous)
	if !ack.Taken || b.Empty() {
		return ack, nil
	}
	for i := range b.Records {
		if s.refuses != nil && s.refuses(b.Records[i].ID) {
			return envelope.Ack{}, &sink.Rejection{Index: i, Reason: api.Refused, Err: errors.New("a constraint")}
		}
	}
	s.batches++
	for i := range b.Records {
		s.rows = append(s.rows, row{strings.Clone(b.Records[i].ID), b.Records[i].Mark})
	}
	if s.losesAnswer {
		s.losesAnswer = false
		return envelope.Ack{}, errors.New("the answer was lost")
	}
	return ack, nil
}

func (s *table) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

func (s *table) ids() (ids []string) {
	s.change(func() {
		for _, r := range s.rows {
			ids = append(ids, r.id)
		}
	})
	return ids
}

// withTable runs a test on a delivery engine whose only destination is a fake table. edit may change the destination's
// settings.
func withTable(t *testing.T, edit func(*driver.Spec), test func(*enginetest.Rig, *table)) {
	to := &table{}
	spec := enginetest.Spec("db", to)
	if edit != nil {
		edit(spec)
	}
	options := enginetest.Options{Specs: []*driver.Spec{spec}, Limits: storage.Limits{Retain: time.Hour}}
	enginetest.Run(t, options, func(r *enginetest.Rig) { test(r, to) })
}

func TestMessagesThatComeDuringABatchGoTogetherInTheNext(t *testing.T) {
	withTable(t, nil, func(r *enginetest.Rig, to *table) {
		r.AcceptEach(10, 10)
		assert.EqualValues(t, 10, r.After(time.Second).Delivered)
		assert.Equal(t, r.Sent, to.ids())
		to.change(func() { assert.Equal(t, 2, to.batches) })
	})
}

func TestABacklogOfManyBatchesKeepsItsOrderThroughAnOutage(t *testing.T) {
	withTable(t, nil, func(r *enginetest.Rig, to *table) {
		to.change(func() { to.down = true })
		r.AcceptEach(100, 20<<10)
		d := r.After(time.Minute)
		assert.EqualValues(t, 100, d.Pending)
		assert.Contains(t, d.LastError, "the table is down")

		to.change(func() { to.down = false })
		require.NoError(t, r.Engine.RetryNow(r.T.Context()))
		assert.Zero(t, r.After(10*time.Second).Pending)
		assert.Equal(t, r.Sent, to.ids())
	})
}

func TestALostAnswerCausesNoRepeat(t *testing.T) {
	withTable(t, nil, func(r *enginetest.Rig, to *table) {
		to.change(func() { to.losesAnswer = true })
		r.AcceptEach(3, 10)
		assert.EqualValues(t, 3, r.After(time.Minute).Delivered)
		assert.Equal(t, r.Sent, to.ids())
	})
}

func TestACrashDuringABatchCausesNoRepeat(t *testing.T) {
	withTable(t, nil, func(r *enginetest.Rig, to *table) {
		r.AcceptEach(3, 10)
		require.Equal(t, r.Sent[:1], to.ids())
		r.Kill()
		r.Start()
		assert.EqualValues(t, 3, r.After(time.Minute).Delivered)
		assert.Equal(t, r.Sent, to.ids())
	})
}

func TestAStopWaitsForTheBatchUnderWay(t *testing.T) {
	withTable(t, nil, func(r *enginetest.Rig, to *table) {
		r.AcceptEach(1, 10)
		to.change(func() { to.down = true })
		r.Restart()
		assert.EqualValues(t, 1, r.After(0).Delivered)
	})
}

func TestAPauseLetsOnlyTheBatchUnderWayFinish(t *testing.T) {
	withTable(t, nil, func(r *enginetest.Rig, to *table) {
		r.AcceptEach(2, 10)
		require.NoError(t, r.Engine.SetPaused(r.T.Context(), "db", true))
		d := r.After(time.Minute)
		assert.EqualValues(t, 1, d.Pending)
		assert.Zero(t, d.Failures)

		require.NoError(t, r.Engine.SetPaused(r.T.Context(), "db", false))
		assert.EqualValues(t, 2, r.After(time.Second).Delivered)
		assert.Equal(t, r.Sent, to.ids())
	})
}

func TestAnIdleSinkThatLosesRowsIsSentThemAgain(t *testing.T) {
	withTable(t, nil, func(r *enginetest.Rig, to *table) {
		r.AcceptEach(5, 10)
		r.After(time.Minute)
		to.change(func() { to.rows = slices.Clip(to.rows[:2]) })
		assert.EqualValues(t, 5, r.After(time.Minute).Delivered)
		assert.Equal(t, r.Sent, to.ids())
	})
}

func TestTheWarningOfAnIdleSinkEndsAfterAnOutageThatOutlastsRetention(t *testing.T) {
	withTable(t, func(s *driver.Spec) { s.Checks.Interval = time.Minute }, func(r *enginetest.Rig, to *table) {
		r.AcceptEach(5, 10)
		r.After(time.Second)
		to.change(func() { to.down = true })
		assert.Contains(t, r.After(3*time.Hour).Cause, "the table is down")

		to.change(func() { to.down = false })
		d := r.After(2 * time.Minute)
		assert.Empty(t, d.Cause)
		assert.Empty(t, d.LastError)
	})
}

func TestStatusSaysWhenASinkRefusesEverything(t *testing.T) {
	withTable(t, nil, func(r *enginetest.Rig, to *table) {
		to.change(func() { to.refuses = func(id string) bool { return id != "good" } })
		r.AcceptEach(9, 10)
		assert.False(t, r.After(time.Minute).RefusesEverything, "nine in a row")

		r.AcceptEach(1, 10)
		d := r.After(time.Minute)
		assert.True(t, d.RefusesEverything)
		assert.Contains(t, d.Cause, "The last 10 messages all became dead letters: a constraint")
		assert.Contains(t, d.LastError, "a constraint")

		r.Accept(envelope.Envelope{ID: "good"})
		d = r.After(time.Minute)
		assert.False(t, d.RefusesEverything)
		assert.Empty(t, d.Cause)
	})
}

func TestAMessageThatExpiresDuringAnOutageIsNotSent(t *testing.T) {
	withTable(t, nil, func(r *enginetest.Rig, to *table) {
		to.change(func() { to.down = true })
		r.Accept(envelope.Envelope{ID: "brief", ExpiresIn: time.Second}, envelope.Envelope{ID: "lasting"})
		r.After(time.Minute)
		to.change(func() { to.down = false })
		assert.EqualValues(t, 1, r.After(2*time.Minute).Dead)
		assert.Equal(t, []string{"lasting"}, to.ids())
	})
}

func TestDiscardingAMessageInDoubtRepeatsNoOther(t *testing.T) {
	withTable(t, nil, func(r *enginetest.Rig, to *table) {
		to.change(func() { to.losesAnswer = true })
		r.Accept(envelope.Envelope{}, envelope.Envelope{}, envelope.Envelope{})
		r.After(2 * writeTime)
		result, err := r.Engine.Discard(r.T.Context(), api.Selection{Filter: api.Filter{ID: "m1"}})
		require.NoError(t, err)
		require.Equal(t, 1, result.Count)
		r.AcceptEach(1, 10)
		assert.Zero(t, r.After(time.Minute).Pending)
		assert.Equal(t, r.Sent, to.ids())
	})
}

func TestARateLimitsTheBatches(t *testing.T) {
	withTable(t, func(s *driver.Spec) { s.Rate = 1 }, func(r *enginetest.Rig, _ *table) {
		r.AcceptEach(10, 10)
		assert.EqualValues(t, 5, r.After(4500*time.Millisecond).Delivered)
	})
}
