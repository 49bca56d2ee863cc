package loop_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/loop"
)

func TestTasksInterleaveOnlyAtAwaits(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		var order string
		for _, name := range []string{"a", "b"} {
			l.Go(name, func(task *loop.Task) {
				for range 2 {
					order += "(" + name
					time.Sleep(time.Millisecond) // blocks without giving control back to the loop
					order += ")"
					assert.NoError(t, task.Sleep(0))
				}
			})
		}
		runFor(t, l, time.Second)
		assert.Equal(t, "(a)(b)(a)(b)", order)
	})
}

func TestCancelFailsTheCurrentAwaitAndLaterOnes(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		began := time.Now()
		finished := loop.Submit(t.Context(), l.NewPool("net", 1), succeed)
		var took time.Duration
		task := l.Go("victim", func(task *loop.Task) {
			assert.ErrorIs(t, task.Sleep(time.Hour), context.Canceled)
			assert.ErrorIs(t, task.Sleep(time.Hour), context.Canceled)
			assert.ErrorIs(t, new(loop.Signal).Wait(task, 0), context.Canceled)
			_, err := finished.Await(task)
			assert.ErrorIs(t, err, context.Canceled)
			assert.ErrorIs(t, task.Context().Err(), context.Canceled)
			took = time.Since(began)
		})
		l.After(time.Second, "cancel", task.Cancel)
		l.After(2*time.Second, "cancel a finished task", task.Cancel)
		runFor(t, l, time.Minute)
		assert.Equal(t, time.Second, took)
	})
}

func TestNotifyWakesAllWaitersAfterTheCurrentEvent(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		var signal loop.Signal
		var order []string
		signal.Notify() // no task waits yet, so this has no effect
		for _, name := range []string{"a", "b"} {
			l.Go(name, func(task *loop.Task) {
				for signal.Wait(task, 0) == nil {
					order = append(order, name)
				}
			})
		}
		l.After(time.Second, "notify", func() {
			signal.Notify()
			signal.Notify()
			order = append(order, "notified")
		})
		runFor(t, l, time.Minute)
		assert.Equal(t, []string{"notified", "a", "b"}, order)
	})
}

func TestAFinishedWaitCannotDisturbTheNextAwait(t *testing.T) {
	for name, notifyAt := range map[string]time.Duration{
		"notified first": time.Second, "both at once": 2 * time.Second, "limit first": 3 * time.Second,
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, l *loop.Loop) {
				var signal loop.Signal
				var waited, slept time.Duration
				l.Go("waiter", func(task *loop.Task) {
					began := time.Now()
					assert.NoError(t, signal.Wait(task, 2*time.Second))
					waited = time.Since(began)
					assert.NoError(t, task.Sleep(10*time.Second))
					slept = time.Since(began) - waited
				})
				l.After(notifyAt, "notify", signal.Notify)
				runFor(t, l, time.Minute)
				assert.Equal(t, min(notifyAt, 2*time.Second), waited)
				assert.Equal(t, 10*time.Second, slept)
			})
		})
	}
}

func explode(task *loop.Task) {
	panic(fmt.Sprint("boom ", task.Sleep(0)))
}

func TestAPanicEndsTheProcessWithTheTasksStack(t *testing.T) {
	const inChild = "LOOP_TEST_PANIC"
	if os.Getenv(inChild) != "" {
		l := loop.New(loop.Options{})
		l.Go("doomed", explode)
		runFor(t, l, time.Minute)
		return
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), inChild+"=1")
	out, err := cmd.CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), `task "doomed": boom`)
	assert.Contains(t, string(out), "loop_test.explode(")
}

func TestThenRunsOnceAtASignalOrAtItsLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, l *loop.Loop) {
		began := time.Now()
		var signal loop.Signal
		var ran []time.Duration
		for _, limit := range []time.Duration{0, time.Second, 3 * time.Second} {
			signal.Then(l, limit, "then", func() { ran = append(ran, time.Since(began)) })
		}
		l.Every(2*time.Second, "notify", signal.Notify)
		runFor(t, l, time.Minute)
		assert.Equal(t, []time.Duration{time.Second, 2 * time.Second, 2 * time.Second}, ran)
	})
}
