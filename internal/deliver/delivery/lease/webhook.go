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

// A webhook makes a call for each of its feed's leases. Replies that come during a halt wait
// until the task has seen what the operator's command did.
type webhook struct {
	dest *driver.Destination
	feed *feed
	core *dispatch.Dispatcher // the feed's

	ctx     context.Context // of the calls
	cancel  context.CancelFunc
	onWire  time.Duration // what the latest calls need of the bandwidth
	replies []func()      // that came while it was suspended

	recorder *reply.Recorder // nil until the notes of the last run have been read
	forgotAt time.Time
	limits   atomic.Pointer[retryLimits] // the gate's, for the workers

	noRoom    error // why the latest call was not made
	roomTimer *loop.Timer
	waitsRoom bool // no call starts until that timer fires, or another call ends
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

// Finish stores the outcomes so far, after waiting for the calls if the halt asks for that.
func (w *webhook) Finish(t *loop.Task) {
	w.feed.finish(t, func() {
		for w.feed.draining {
			w.takeReplies()
			if w.core.Leased() == 0 || w.dest.Tasks.Wake.Wait(t, 0) != nil {
				break
			}
		}
	})
	_ = w.forgetReplies(t) // or else the next run does
}

// startCalls starts as many calls as the feed and the bandwidth allow.
func (w *webhook) startCalls() {
	for w.onWire < w.wireRoom() && !w.waitsRoom {
		m := w.feed.lease(time.Now(), false)
		if m == nil {
			return
		}
		w.call(m)
	}
}

// wireRoom bounds the calls that share a bandwidth, or each would starve the others until all timed out.
func (w *webhook) wireRoom() time.Duration { return max(w.dest.Spec.Timeout/4, 1) }

// joinWire counts a call against the bandwidth until it ends, or until it must have been sent, so that
// a slow answer delays no other call.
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

// call makes the call of a lease on a worker, and takes its reply on the loop.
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

// job returns a lease's call, for a worker. After an error, the attempt does not count.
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
