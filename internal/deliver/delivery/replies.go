package delivery

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/deliver/reply"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/loop"
)

// forgetEvery is how often the notes of replies are cleared while calls are under way.
const forgetEvery = 100 * time.Millisecond

// replyState drives a webhook's reply.Recorder.
type replyState struct {
	recorder *reply.Recorder // nil until the notes of the last run have been read
	forgotAt time.Time
	limits   atomic.Pointer[retryLimits] // the gate's, for the workers

	noRoom    error // why the latest call was not made
	roomTimer *loop.Timer
	waitsRoom bool // no call starts until that timer fires, or another call ends
}

// retryLimits say whether a failed call ends its message.
type retryLimits struct {
	stopWhen    bool
	maxAttempts int
}

// A callResult is what came of a call. If its worker has used some limits to decide whether to store a
// reply, the dispatcher must use the same, or the message would end with no reply, or with two.
type callResult struct {
	sink.Reply
	limits *retryLimits
}

func (r callResult) conditions(now time.Time) dispatch.Conditions {
	if r.limits == nil {
		return dispatch.Conditions{Now: now}
	}
	return dispatch.Conditions{Now: now, StopWhen: r.limits.stopWhen, MaxAttempts: &r.limits.maxAttempts}
}

func (w *webhook) gateChanged() {
	w.limits.Store(&retryLimits{w.gate.Stopping(), w.gate.Policy().MaxAttempts})
}

// configure also covers a change of policy during a halt, of which gateChanged may not hear.
func (w *webhook) configure() {
	w.dispatcher.configure()
	w.gateChanged()
}

// recoverReplies must succeed before the first call.
func (w *webhook) recoverReplies(t *loop.Task) error {
	recorder := reply.NewRecorder(w.Dir, w.Intake, w.queue, w.Name, w.name)
	err := w.do(t, recorder.Recover)
	if err == nil {
		w.recorder = recorder
	}
	return err
}

func (w *webhook) forgetReplies(t *loop.Task) error {
	if w.recorder == nil || !w.recorder.Noted() || w.core.Leased() > 0 && time.Since(w.forgotAt) < forgetEvery {
		return nil
	}
	w.forgotAt = time.Now()
	return w.complete(t, w.recorder.Forget)
}

// job returns a lease's call, for a worker. After an error, the attempt does not count.
func (w *webhook) job(m *dispatch.Message) func(context.Context) (callResult, error) {
	caller := w.spec.caller()
	attempt := m.Attempts
	if w.spec.Replies.Topic == "" {
		return func(ctx context.Context) (callResult, error) {
			answer := callResult{Reply: caller.Call(ctx, &m.Envelope, attempt)}
			if answer.Outcome != sink.Delivered {
				return answer, ctx.Err()
			}
			return answer, nil
		}
	}
	recorder := w.recorder
	settings := w.spec.Replies
	c := reply.Call{
		Message: &m.Envelope, Place: reply.Place{Home: m.Home, Ref: m.Ref, Position: m.Position()},
		Attempt: attempt, Slots: w.spec.Concurrency,
	}
	return func(ctx context.Context) (result callResult, err error) {
		c.Last = func() bool {
			result.limits = w.limits.Load()
			return result.limits.stopWhen || dispatch.Exhausted(attempt, result.limits.maxAttempts)
		}
		result.Reply, err = recorder.Call(ctx, settings, caller, c)
		return result, err
	}
}

// noteRoom takes a job's error, and holds back the next calls if it found no room.
func (w *webhook) noteRoom(err error) {
	w.roomTimer.Stop()
	w.noRoom = nil
	w.waitsRoom = errors.Is(err, reply.ErrNoRoom)
	if w.waitsRoom {
		w.noRoom = err
		w.roomTimer = w.Loop.After(w.spec.Checks.Interval, w.name+"/room", func() {
			w.waitsRoom = false
			w.wake.Notify()
		})
	}
}
