package lease

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/reply"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/loop"
)

// A webhook is the driver that makes one HTTP call for each message. If a call ends while the destination is stopped
// for an operator's command, its reply is kept. The reply is handled after the task has checked which messages the
// command removed.
type webhook struct {
	dest *driver.Destination
	feed *feed
	core *dispatch.Dispatcher // the same dispatcher as feed.core

	ctx     context.Context // the context of all HTTP calls
	cancel  context.CancelFunc
	onWire  time.Duration // the time needed to transmit the recently started calls at the bandwidth limit
	replies []func()      // one function for each reply that arrived while the task was stopped, to run later

	recorder *reply.Recorder // stores the application's replies; nil until recoverReplies has succeeded
	forgotAt time.Time
	limits   atomic.Pointer[retryLimits] // a copy of the current retry limits, which worker goroutines may read

	noRoom    error // set if the latest call was not made because there was no room to store its reply
	roomTimer *loop.Timer
	waitsRoom bool // if set, there was no room for a reply: no call starts until a timer fires or a call ends
}

func newWebhook(dest *driver.Destination) *webhook {
	f := newFeed(dest)
	w := &webhook{dest: dest, feed: f, core: f.core}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.GateChanged()
	return w
}

func (w *webhook) Asks() bool         { return false }
func (w *webhook) Hurry()             { w.feed.hurry() }
func (w *webhook) Suspend(drain bool) { w.feed.suspend(drain) }
func (w *webhook) UnderWay() int      { return w.core.Leased() - len(w.replies) }
func (w *webhook) CancelCalls()       { w.cancel() }

func (w *webhook) Describe(d *operate.Destination) {
	w.feed.describe(d)
	d.Dispatcher.NoRoom = w.noRoom
}

func (w *webhook) Step(t *loop.Task) error {
	if w.recorder == nil {
		return w.recoverReplies(t)
	}
	if w.feed.suspended {
		err := w.feed.review(t)
		if !w.feed.suspended {
			w.takeReplies()
		}
		return err
	}
	if err := errors.Join(w.feed.work(t, w.startCalls), w.forgetReplies(t)); err != nil {
		return err
	}
	return w.feed.idle(t)
}

// Finish stores the results of the calls that have ended. If the driver may never run again, Finish first waits for the
// running calls.
func (w *webhook) Finish(t *loop.Task) {
	w.feed.finish(t, func() {
		for w.feed.draining {
			w.takeReplies()
			if w.core.Leased() == 0 || w.dest.Tasks.Wake.Wait(t, 0) != nil {
				break
			}
		}
	})
	// Delete the saved call outcomes that are no longer needed. If that fails, the task tries again after its next
	// start.
	_ = w.forgetReplies(t)
}

// startCalls starts HTTP calls until no further message can be leased, or the bandwidth limit allows no more calls.
func (w *webhook) startCalls() {
	for w.onWire < w.wireRoom() && !w.waitsRoom {
		m := w.feed.lease(time.Now(), false)
		if m == nil {
			return
		}
		w.call(m)
	}
}

// wireRoom returns the limit on the total transmission time of concurrent calls under a bandwidth limit: a quarter of
// the timeout. Without this limit, the calls would slow each other down until all of them timed out.
func (w *webhook) wireRoom() time.Duration { return max(w.dest.Spec.Timeout/4, 1) }

// joinWire adds a call's transmission time to the total for the calls that are being sent. The time is subtracted when
// the caller calls leave, or when the request must have been fully sent, whichever is first. So a slow answer delays no
// other call.
func (w *webhook) joinWire(m *dispatch.Message) (leave func()) {
	if w.dest.Spec.Bandwidth == 0 {
		return func() {}
	}
	share := sink.TransferTime(len(m.Content.Data)+sink.CallBytes, w.dest.Spec.Bandwidth)
	var timer *loop.Timer
	leave = func() {
		timer.Stop()
		w.onWire -= share
		share = 0
	}
	w.onWire += share
	timer = w.dest.Node.Loop.After(max(w.onWire, w.wireRoom()), w.dest.Name+"/bandwidth", func() {
		leave()
		w.startCalls()
	})
	return leave
}

// call makes the HTTP call for a leased message on a worker goroutine. The reply is handled on the event loop.
func (w *webhook) call(m *dispatch.Message) {
	if w.core.Leased() == 1 {
		w.dest.Unanswered = time.Now()
	}
	w.dest.Gate.Sending(true)
	leaveWire := w.joinWire(m)
	loop.Submit(w.ctx, w.dest.Tasks.Pool, w.job(m)).Then(func(reply callResult, cancelled error) {
		w.noteRoom(cancelled)
		leaveWire()
		if w.feed.suspended && !w.feed.draining {
			w.replies = append(w.replies, func() { w.answered(m, reply, cancelled) })
			return
		}
		w.answered(m, reply, cancelled)
		w.startCalls()
		if w.core.Leased() == 0 || w.feed.hasWork() {
			w.dest.Tasks.Wake.Notify()
		}
	})
}

// job returns the function that a worker goroutine runs to make the HTTP call for m. If that function returns an error,
// the call does not count as a delivery attempt.
func (w *webhook) job(m *dispatch.Message) func(context.Context) (callResult, error) {
	if w.dest.Spec.Replies.Topic != "" {
		return w.recordedJob(m)
	}
	caller := w.dest.Spec.Caller()
	message := &m.Content.Envelope
	attempt := m.Content.Attempts
	return func(ctx context.Context) (callResult, error) {
		result := callResult{Reply: caller.Call(ctx, message, attempt)}
		if result.Reply.Outcome != sink.Delivered {
			return result, ctx.Err()
		}
		return result, nil
	}
}

func (w *webhook) takeReplies() {
	replies := w.replies
	w.replies = nil
	for _, take := range replies {
		take()
	}
}

func (w *webhook) answered(m *dispatch.Message, reply callResult, cancelled error) {
	now := time.Now()
	if cancelled != nil {
		w.core.Cancel(m)
	} else {
		w.feed.reply(m, reply.Reply, reply.conditions(now))
	}
	w.dest.Unanswered = now
	if w.core.Leased() == 0 {
		w.dest.Unanswered = time.Time{}
		w.dest.Gate.Sending(false)
	}
}
