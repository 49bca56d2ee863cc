package loop_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/loop"
)

// inBubble runs test under testing/synctest, with a loop that has not started. The test fails if it deadlocks, or
// leaves a goroutine running.
func inBubble(t *testing.T, test func(*testing.T, *loop.Loop)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, loop.New(loop.Options{})) })
}

// start runs l in the background, and returns a function that shuts it down.
func start(t testing.TB, l *loop.Loop) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { assert.NoError(t, l.Run(ctx)) })
	return func() { cancel(); wg.Wait() }
}

func runFor(t *testing.T, l *loop.Loop, d time.Duration) {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	require.NoError(t, l.Run(ctx))
}

func TestPostsRunOneAtATimeInEachSendersOrder(t *testing.T) {
	const senders, posts = 8, 500
	l := loop.New(loop.Options{})
	stop := start(t, l)

	next := map[int]int{}
	var wg sync.WaitGroup
	for sender := range senders {
		wg.Go(func() {
			for i := range posts {
				l.Post("count", func() {
					assert.Equal(t, i, next[sender])
					next[sender]++
				})
			}
		})
	}
	wg.Wait()
	stop()

	for sender := range senders {
		assert.Equal(t, posts, next[sender])
	}
}

func TestAStoppedLoopDropsPostsAndRefusesCalls(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		stop := start(t, l)
		got, err := loop.Call(t.Context(), l, "answer", func() int { return 42 })
		require.NoError(t, err)
		assert.Equal(t, 42, got)
		stop()

		l.Post("late", func() { t.Error("ran after the loop stopped") })
		_, err = loop.Call(t.Context(), l, "late", func() int { return 1 })
		assert.ErrorIs(t, err, loop.ErrStopped)
		assert.Zero(t, l.Stats().Queued)
	})
}

func TestACallThatGaveUpDoesNotRunLater(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		ran := false
		_, err := loop.Call(ctx, l, "abandoned", func() bool { ran = true; return ran })
		assert.ErrorIs(t, err, context.DeadlineExceeded)

		runFor(t, l, time.Second)
		assert.False(t, ran)
	})
}

func TestShutdownFinishesEveryTaskAndJob(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		ended := map[string]error{}
		pool := l.NewPool("net", 1)
		slowToStop := loop.Submit(context.Background(), pool, func(ctx context.Context) (int, error) {
			<-ctx.Done()
			time.Sleep(time.Second)
			return 0, ctx.Err()
		})
		slowToStop.Then(func(_ int, err error) { ended["running job"] = err })
		loop.Submit(context.Background(), pool, succeed).Then(func(_ int, err error) { ended["queued job"] = err })
		l.Go("await", func(task *loop.Task) { _, ended["await"] = slowToStop.Await(task) })
		l.Go("wait", func(task *loop.Task) { ended["wait"] = new(loop.Signal).Wait(task, 0) })
		l.Go("sleep", func(task *loop.Task) {
			ended["sleep"] = task.Sleep(time.Hour)
			l.Go("late", func(task *loop.Task) { ended["late task"] = task.Sleep(time.Hour) })
			loop.Submit(context.Background(), pool, succeed).Then(func(_ int, err error) { ended["late job"] = err })
		})
		l.After(time.Minute+time.Millisecond, "late", func() { t.Error("a timer fired during shutdown") })

		began := time.Now()
		runFor(t, l, time.Minute)

		assert.Equal(t, time.Minute+time.Second, time.Since(began))
		assert.Len(t, ended, 7)
		for name, err := range ended {
			assert.ErrorIs(t, err, context.Canceled, name)
		}
	})
}

func TestShutdownSeesAJobThatFinishesAtTheSameMoment(t *testing.T) {
	for range 200 {
		inBubble(t, func(t *testing.T, l *loop.Loop) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			completed := false
			loop.Submit(ctx, l.NewPool("net", 1), succeed).Then(func(int, error) { completed = true })
			l.After(0, "stop", func() {
				synctest.Wait()
				cancel()
			})
			require.NoError(t, l.Run(ctx))
			assert.True(t, completed)
		})
	}
}

func TestShutdownEndsACallbackThatAlwaysResubmits(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		pool := l.NewPool("net", 1)
		var last error
		var again func(int, error)
		again = func(_ int, err error) {
			last = err
			loop.Submit(t.Context(), pool, work(time.Second)).Then(again)
		}
		again(0, nil)
		runFor(t, l, time.Minute)
		assert.ErrorIs(t, last, context.Canceled)
	})
}

func TestTimersFireByDeadlineAndThenByAge(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		began := time.Now()
		var fired []string
		after := func(d time.Duration, name string) {
			l.After(d, name, func() { fired = append(fired, name+" "+time.Since(began).String()) })
		}
		after(2*time.Second, "a")
		after(2*time.Second, "b")
		after(2*time.Second, "c")
		after(time.Second, "d")
		after(-time.Second, "e")
		runFor(t, l, time.Minute)
		assert.Equal(t, []string{"e 0s", "d 1s", "a 2s", "b 2s", "c 2s"}, fired)
	})
}

func TestAStoppedTimerNeverFiresEvenIfDue(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		var victim, first *loop.Timer
		victim.Stop()
		first = l.After(time.Second, "first", func() {
			victim.Stop()
			victim.Stop()
			first.Stop()
		})
		victim = l.After(time.Second, "victim", func() { t.Error("a stopped timer fired") })
		bystander := false
		l.After(time.Second, "bystander", func() { bystander = true })
		runFor(t, l, time.Minute)
		assert.True(t, bystander)
	})
}

func TestEverySkipsMissedBeatsAndCanStopItself(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		began := time.Now()
		var beats []int64
		var timer *loop.Timer
		timer = l.Every(100*time.Millisecond, "beat", func() {
			beats = append(beats, time.Since(began).Milliseconds())
			if len(beats) == 4 {
				timer.Stop()
			}
		})
		l.After(150*time.Millisecond, "hog", func() { time.Sleep(400 * time.Millisecond) })
		runFor(t, l, time.Minute)
		assert.Equal(t, []int64{100, 550, 600, 700}, beats)
		assert.Panics(t, func() { l.Every(0, "spin", func() {}) })
	})
}

func TestPostsAndTimersDoNotStarveEachOther(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		var order string
		var post, timer func()
		post = func() {
			order += "p"
			if len(order) < 5 {
				l.Post("post", post)
			}
		}
		timer = func() {
			order += "t"
			if len(order) < 5 {
				l.After(0, "timer", timer)
			}
		}
		l.Post("post", post)
		l.After(0, "timer", timer)
		runFor(t, l, time.Second)
		assert.Equal(t, "ptptpt", order)
	})
}
