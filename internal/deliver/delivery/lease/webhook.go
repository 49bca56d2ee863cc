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

// A webhook makes a call for each of its dispatcher's leases. Replies that come during a halt wait
// until the task has seen what the operator's command did.
type webhook struct {
	dispatcher *dispatcher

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

func newWebhook(o *driver.Destination) *webhook {
	w := &webhook{dispatcher: newDispatcher(o)}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.GateChanged()
	return w
}

func (w *webhook) Asks() bool         { return false }
func (w *webhook) Hurry()             { w.dispatcher.hurry() }
func (w *webhook) Suspend(drain bool) { w.dispatcher.suspend(drain) }
func (w *webhook) UnderWay() int      { return w.dispatcher.core.Leased() - len(w.replies) }
func (w *webhook) CancelCalls()       { w.cancel() }

func (w *webhook) Describe(d *operate.Destination) {
	w.dispatcher.describe(d)
	d.Dispatcher.NoRoom = w.noRoom
}

func (w *webhook) Step(t *loop.Task) error {
	if w.recorder == nil {
		return w.recoverReplies(t)
	}
	if w.dispatcher.suspended {
		err := w.dispatcher.review(t)
		if !w.dispatcher.suspended {
			w.takeReplies()
		}
		return err
	}
	if err := errors.Join(w.dispatcher.work(t, w.dispatch), w.forgetReplies(t)); err != nil {
		return err
	}
	return w.dispatcher.idle(t)
}

// Finish stores the outcomes so far, after waiting for the calls if the halt asks for that.
func (w *webhook) Finish(t *loop.Task) {
	for w.dispatcher.draining {
		w.takeReplies()
		if w.dispatcher.core.Leased() == 0 || w.dispatcher.dest.Tasks.Wake.Wait(t, 0) != nil {
			break
		}
	}
	w.dispatcher.flush(t)
	_ = w.forgetReplies(t) // or else the next run does
}

// dispatch starts as many calls as the dispatcher and the bandwidth allow.
func (w *webhook) dispatch() {
	for w.onWire < w.wireRoom() && !w.waitsRoom {
		m := w.dispatcher.lease(time.Now())
		if m == nil {
			return
		}
		w.call(m)
	}
}

// wireRoom bounds the calls that share a bandwidth, or each would starve the others until all timed out.
func (w *webhook) wireRoom() time.Duration { return max(w.dispatcher.dest.Spec.Timeout/4, 1) }

// joinWire counts a call against the bandwidth until it ends, or until it must have been sent, so that
// a slow answer holds back no other.
func (w *webhook) joinWire(m *dispatch.Message) (leave func()) {
	if w.dispatcher.dest.Spec.Bandwidth == 0 {
		return func() {}
	}
	share := sink.TransferTime(len(m.Data)+sink.CallBytes, w.dispatcher.dest.Spec.Bandwidth)
	var timer *loop.Timer
	leave = func() {
		timer.Stop()
		w.onWire -= share
		share = 0
	}
	w.onWire += share
	timer = w.dispatcher.dest.Node.Loop.After(max(w.onWire, w.wireRoom()), w.dispatcher.dest.Name+"/bandwidth", func() {
		leave()
		w.dispatch()
	})
	return leave
}

func (w *webhook) call(m *dispatch.Message) {
	if w.dispatcher.core.Leased() == 1 {
		w.dispatcher.dest.Unanswered = time.Now()
	}
	w.dispatcher.dest.Gate.Sending(true)
	leaveWire := w.joinWire(m)
	loop.Submit(w.ctx, w.dispatcher.dest.Tasks.Pool, w.job(m)).Then(func(reply callResult, cancelled error) {
		w.noteRoom(cancelled)
		leaveWire()
		if w.dispatcher.suspended && !w.dispatcher.draining {
			w.replies = append(w.replies, func() { w.answered(m, reply, cancelled) })
			return
		}
		w.answered(m, reply, cancelled)
		w.dispatch()
		if w.dispatcher.core.Leased() == 0 || w.dispatcher.hasWork() {
			w.dispatcher.dest.Tasks.Wake.Notify()
		}
	})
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
		w.dispatcher.core.Release(m)
	} else {
		w.dispatcher.reply(m, reply.Reply, reply.conditions(now))
	}
	w.dispatcher.dest.Unanswered = now
	if w.dispatcher.core.Leased() == 0 {
		w.dispatcher.dest.Unanswered = time.Time{}
		w.dispatcher.dest.Gate.Sending(false)
	}
}
