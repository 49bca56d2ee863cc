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

// forgetEvery is how often a busy webhook clears the journal's notes of which messages already have a stored reply.
const forgetEvery = 100 * time.Millisecond

// retryLimits are the settings that decide whether a failed call is the last attempt for its message.
type retryLimits struct {
	stopWhen    bool
	maxAttempts int
}

// A callResult is the result of one webhook call. If the worker goroutine used retry limits to decide whether to store
// a reply, the result includes those limits. The dispatcher must use the same limits. Otherwise the message could end
// with no stored reply, or with two.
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
	w.limits.Store(&retryLimits{w.dest.Gate.Stopping(), w.dest.Gate.Policy().MaxAttempts})
}

// Configure applies the destination's current settings. It also refreshes the retry limits, because nothing else tells
// the driver of a retry policy that changes while the destination is stopped.
func (w *webhook) Configure() {
	w.feed.configure()
	w.GateChanged()
}

// recoverReplies sets up the storing of the application's replies as new messages, and loads the saved state about
// those replies. It must succeed before the webhook's first HTTP call.
func (w *webhook) recoverReplies(t *loop.Task) error {
	recorder := reply.NewRecorder(w.dest.Node.Dir, w.dest.Node.Intake, w.dest.Queue, w.dest.Node.Name, w.dest.Name)
	err := w.dest.Tasks.Do(t, recorder.Recover)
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
	return w.dest.Tasks.Complete(t, w.recorder.Forget)
}

// noteRoom checks the error of a finished call. If the error says that there was no room to store a reply, noteRoom
// delays the next calls.
func (w *webhook) noteRoom(err error) {
	w.roomTimer.Stop()
	w.noRoom = nil
	w.waitsRoom = errors.Is(err, reply.ErrNoRoom)
	if w.waitsRoom {
		w.noRoom = err
		w.roomTimer = w.dest.Node.Loop.After(w.dest.Spec.Checks.Interval, w.dest.Name+"/room", func() {
			w.waitsRoom = false
			w.dest.Tasks.Wake.Notify()
		})
	}
}

// recordedJob returns the function that makes the HTTP call for a message, at a webhook that stores the application's
// replies as new messages.
func (w *webhook) recordedJob(m *dispatch.Message) func(context.Context) (callResult, error) {
	caller := w.dest.Spec.Caller()
	recorder := w.recorder
	settings := w.dest.Spec.Replies
	c := reply.Call{
		Message: &m.Content.Envelope,
		Lineage: m.Content.Lineage,
		Place:   reply.Place{Home: m.Content.Home, Ref: m.Content.Ref, Position: m.Position()},
		Attempt: m.Content.Attempts,
		Slots:   w.dest.Spec.Concurrency,
	}
	return func(ctx context.Context) (result callResult, err error) {
		c.Last = func() bool {
			result.limits = w.limits.Load()
			return result.limits.stopWhen || dispatch.Exhausted(c.Attempt, result.limits.maxAttempts)
		}
		result.Reply, err = recorder.Call(ctx, settings, caller, c)
		return result, err
	}
}
