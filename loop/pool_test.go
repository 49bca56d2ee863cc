package loop_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/loop"
)

func succeed(context.Context) (int, error) { return 1, nil }

// work returns a job that takes d, unless it is cancelled.
func work(d time.Duration) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) {
		select {
		case <-time.After(d):
			return 1, nil
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// submitSeconds submits n jobs that take one second each. As each job completes, it writes the elapsed seconds into the
// returned slice.
func submitSeconds(t *testing.T, p *loop.Pool, n int) []int {
	began := time.Now()
	finished := make([]int, n)
	for i := range n {
		loop.Submit(t.Context(), p, work(time.Second)).Then(func(_ int, err error) {
			assert.NoError(t, err)
			finished[i] = int(time.Since(began).Seconds())
		})
	}
	return finished
}

func TestAPoolRunsAtMostItsSizeAndQueuesTheRest(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		finished := submitSeconds(t, l.NewPool("net", 2), 5)
		synctest.Wait()
		assert.Equal(t, []loop.PoolStats{{Name: "net", Size: 2, Running: 2, Queued: 3}}, l.Stats().Pools)
		runFor(t, l, time.Minute)
		assert.Equal(t, []int{1, 1, 2, 2, 3}, finished)
	})
}

func TestResizeAppliesToQueuedJobsAndInterruptsNone(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		pool := l.NewPool("net", 1)
		finished := submitSeconds(t, pool, 6)
		l.After(0, "grow", func() { pool.Resize(3) })
		l.After(time.Millisecond, "shrink", func() { pool.Resize(1) })
		runFor(t, l, time.Minute)
		assert.Equal(t, []int{1, 1, 1, 2, 3, 4}, finished)
	})
}

func TestAHungPoolStarvesNoOther(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		loop.Submit(t.Context(), l.NewPool("hung", 1), work(time.Hour))
		finished := submitSeconds(t, l.NewPool("fine", 1), 2)
		runFor(t, l, 10*time.Second)
		assert.Equal(t, []int{1, 2}, finished)
	})
}

func TestAClosedPoolFinishesItsJobsAndLeavesTheStats(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		pool := l.NewPool("net", 1)
		finished := submitSeconds(t, pool, 2)
		pool.Close()
		var refused error
		loop.Submit(t.Context(), pool, succeed).Then(func(_ int, err error) { refused = err })
		l.NewPool("net", 4)

		stop := start(t, l)
		synctest.Wait()
		assert.Equal(t, []loop.PoolStats{{Name: "net", Size: 5, Running: 1, Queued: 1}}, l.Stats().Pools)
		time.Sleep(time.Minute)
		assert.Equal(t, []loop.PoolStats{{Name: "net", Size: 4}}, l.Stats().Pools)
		stop()

		assert.Equal(t, []int{1, 2}, finished)
		assert.ErrorIs(t, refused, loop.ErrPoolClosed)
	})
}

func TestAJobEndsWithItsContextAndAQueuedOneNeverStarts(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		pool := l.NewPool("net", 1)
		var errs []error
		record := func(_ int, err error) { errs = append(errs, err) }
		loop.Submit(ctx, pool, work(time.Hour)).Then(record)
		loop.Submit(ctx, pool, succeed).Then(record)
		runFor(t, l, time.Minute)
		assert.Equal(t, []error{context.DeadlineExceeded, context.DeadlineExceeded}, errs)
	})
}

func TestAFutureGivesItsResultToAllWhoAskEarlyOrLate(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		future := loop.Submit(t.Context(), l.NewPool("net", 1), func(context.Context) (string, error) {
			time.Sleep(time.Second)
			return "partial", io.ErrUnexpectedEOF
		})
		results := 0
		record := func(v string, err error) {
			assert.Equal(t, "partial", v)
			assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
			results++
		}
		ask := func() {
			before := results
			future.Then(record)
			l.Go("await", func(task *loop.Task) { record(future.Await(task)) })
			assert.Equal(t, before, results, "a callback ran inside the call that scheduled it")
		}
		ask()
		ask()
		l.After(2*time.Second, "late", ask)
		runFor(t, l, time.Minute)
		assert.Equal(t, 6, results)
	})
}

func BenchmarkSubmitThen(b *testing.B) {
	const concurrency = 32
	l := loop.New(loop.Options{})
	pool := l.NewPool("net", concurrency)
	ctx, stop := context.WithCancel(b.Context())
	defer stop()

	left := b.N
	var next func(int, error)
	next = func(int, error) {
		left--
		if left < 0 {
			stop()
			return
		}
		loop.Submit(ctx, pool, succeed).Then(next)
	}
	b.ReportAllocs()
	for range concurrency {
		next(0, nil)
	}
	assert.NoError(b, l.Run(ctx))
}
