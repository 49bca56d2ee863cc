package lease

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/deliver/reply"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/loop"
)

// forgetEvery is how often the notes of replies are cleared while calls are under way.
const forgetEvery = 100 * time.Millisecond

// retryLimits say whether a failed call ends its message.
type retryLimits struct {
	stopWhen    bool
	maxAttempts int
}

// A callResult is what came of a call. If its worker has used some limits to decide whether to store a
// reply, the dispatcher must use the same, or the message would end with no reply, or with two.
type callResult struct {
	Reply  sink.Reply
	limits *retryLimits
}

func (r callResult) conditions(now time.Time) dispatch.Conditions {
	if r.limits == nil {
		return dispatch.Conditions{Now: now}
	}
	return dispatch.Conditions{Now: now, StopWhen: r.limits.stopWhen, MaxAttempts: &r.limits.maxAttempts}
}

func (w *webhook) GateChanged() {
	w.limits.Store(&retryLimits{w.dispatcher.dest.Gate.Stopping(), w.dispatcher.dest.Gate.Policy().MaxAttempts})
}

// Configure also covers a change of policy during a halt, of which gateChanged may not hear.
func (w *webhook) Configure() {
	w.dispatcher.configure()
	w.GateChanged()
}

// recoverReplies must succeed before the first call.
func (w *webhook) recoverReplies(t *loop.Task) error {
	recorder := reply.NewRecorder(w.dispatcher.dest.Node.Dir, w.dispatcher.dest.Node.Intake, w.dispatcher.dest.Queue, w.dispatcher.dest.Node.Name, w.dispatcher.dest.Name)
	err := w.dispatcher.dest.Tasks.Do(t, recorder.Recover)
	if err == nil {
		w.recorder = recorder
	}
	return err
}

func (w *webhook) forgetReplies(t *loop.Task) error {
	if w.recorder == nil || !w.recorder.Noted() || w.dispatcher.core.Leased() > 0 && time.Since(w.forgotAt) < forgetEvery {
		return nil
	}
	w.forgotAt = time.Now()
	return w.dispatcher.dest.Tasks.Complete(t, w.recorder.Forget)
}

// job returns a lease's call, for a worker. After an error, the attempt does not count.
func (w *webhook) job(m *dispatch.Message) func(context.Context) (callResult, error) {
	caller := w.dispatcher.dest.Spec.Caller()
	attempt := m.Attempts
	if w.dispatcher.dest.Spec.Replies.Topic == "" {
		return func(ctx context.Context) (callResult, error) {
			answer := callResult{Reply: caller.Call(ctx, &m.Envelope, attempt)}
			if answer.Reply.Outcome != sink.Delivered {
				return answer, ctx.Err()
			}
			return answer, nil
		}
	}
	recorder := w.recorder
	settings := w.dispatcher.dest.Spec.Replies
	c := reply.Call{
		Lineage: m.Lineage,
		Message: &m.Envelope, Place: reply.Place{Home: m.Home, Ref: m.Ref, Position: m.Position()},
		Attempt: attempt, Slots: w.dispatcher.dest.Spec.Concurrency,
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
		w.roomTimer = w.dispatcher.dest.Node.Loop.After(w.dispatcher.dest.Spec.Checks.Interval, w.dispatcher.dest.Name+"/room", func() {
			w.waitsRoom = false
			w.dispatcher.dest.Tasks.Wake.Notify()
		})
	}
}
