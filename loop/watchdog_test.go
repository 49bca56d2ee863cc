package loop_test

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/loop"
)

type report struct {
	Task, Pool, Stack string
	Cancelled         bool
}

// watched runs a loop for five minutes of virtual time, and returns what the loop's watchdog has logged.
func watched(t *testing.T, setUp func(*testing.T, *loop.Loop)) (reports []report, stats loop.Stats) {
	var log bytes.Buffer
	synctest.Test(t, func(t *testing.T) {
		l := loop.New(loop.Options{Logger: slog.New(slog.NewJSONHandler(&log, nil))})
		setUp(t, l)
		runFor(t, l, 5*time.Minute)
		stats = l.Stats()
	})
	for line := range bytes.Lines(log.Bytes()) {
		var r report
		require.NoError(t, json.Unmarshal(line, &r))
		reports = append(reports, r)
	}
	return reports, stats
}

func hog() { time.Sleep(10 * time.Second) }

func TestWhateverHoldsTheLoopIsReportedOnceWithItsStack(t *testing.T) {
	for name, setUp := range map[string]func(*testing.T, *loop.Loop){
		"post":  func(_ *testing.T, l *loop.Loop) { l.Post("greedy", hog) },
		"timer": func(_ *testing.T, l *loop.Loop) { l.After(time.Second, "greedy", hog) },
		"task":  func(_ *testing.T, l *loop.Loop) { l.Go("greedy", func(*loop.Task) { hog() }) },
		"resumed task": func(t *testing.T, l *loop.Loop) {
			l.Go("greedy", func(task *loop.Task) {
				assert.NoError(t, task.Sleep(time.Minute))
				hog()
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			reports, stats := watched(t, setUp)
			require.Len(t, reports, 1)
			assert.Equal(t, "greedy", reports[0].Task)
			assert.Contains(t, reports[0].Stack, "loop_test.hog(")
			assert.Equal(t, 1, stats.Stalls)
			assert.Equal(t, 10*time.Second, stats.Busy)
		})
	}
}

func TestAStallBetweenTwoLooksIsStillCounted(t *testing.T) {
	_, stats := watched(t, func(_ *testing.T, l *loop.Loop) {
		l.After(100*time.Millisecond, "brief", func() { time.Sleep(2500 * time.Millisecond) })
	})
	assert.Equal(t, 1, stats.Stalls)
}

func TestASlowJobIsNotStuck(t *testing.T) {
	reports, stats := watched(t, func(t *testing.T, l *loop.Loop) {
		pool := l.NewPool("net", 1)
		for range 3 {
			loop.Submit(t.Context(), pool, work(50*time.Second))
		}
	})
	assert.Empty(t, reports)
	assert.Zero(t, stats.Busy)
}

func TestAJobThatIgnoresItsContextIsReportedOnce(t *testing.T) {
	reports, _ := watched(t, func(t *testing.T, l *loop.Loop) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		t.Cleanup(cancel)
		loop.Submit(ctx, l.NewPool("net", 1), func(context.Context) (int, error) {
			hog()
			return 0, nil
		})
	})
	require.Len(t, reports, 1)
	assert.Equal(t, "net", reports[0].Pool)
	assert.True(t, reports[0].Cancelled)
	assert.Contains(t, reports[0].Stack, "loop_test.hog(")
}

func TestEachJobThatRunsTooLongIsReportedOnce(t *testing.T) {
	reports, _ := watched(t, func(t *testing.T, l *loop.Loop) {
		pool := l.NewPool("net", 1)
		loop.Submit(t.Context(), pool, work(2*time.Minute))
		loop.Submit(t.Context(), pool, work(2*time.Minute))
	})
	require.Len(t, reports, 2)
	assert.False(t, reports[0].Cancelled)
}

func TestALastingJobIsReportedOnlyIfItIgnoresItsEnd(t *testing.T) {
	reports, _ := watched(t, func(t *testing.T, l *loop.Loop) {
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
		t.Cleanup(cancel)
		loop.Submit(loop.Lasting(ctx), l.NewPool("net", 1), func(context.Context) (int, error) {
			time.Sleep(2 * time.Minute)
			return 0, nil
		})
	})
	require.Len(t, reports, 1)
	assert.True(t, reports[0].Cancelled)
}

func TestStatsShowLagDuringAndAfterADelayAndThenRecover(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		l.Post("slow", func() { time.Sleep(1500 * time.Millisecond) })
		l.Post("behind", func() {})
		defer start(t, l)()

		time.Sleep(time.Second)
		stats := l.Stats()
		assert.Equal(t, time.Second, stats.Lag)
		assert.Equal(t, 1, stats.Queued)

		time.Sleep(time.Second)
		assert.Equal(t, 1500*time.Millisecond, l.Stats().Lag)

		time.Sleep(5 * time.Second)
		assert.Equal(t, loop.Stats{Busy: 1500 * time.Millisecond}, l.Stats())
	})
}
