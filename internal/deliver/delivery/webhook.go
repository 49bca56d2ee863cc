package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/loop"
)

// A webhook makes a call for each of its dispatcher's leases. Replies that come during a halt wait
// until the task has seen what the operator's command did.
type webhook struct {
	*dispatcher
	replyState

	ctx     context.Context // of the calls
	cancel  context.CancelFunc
	onWire  time.Duration // what the latest calls need of the bandwidth
	replies []func()      // that came while it was suspended
}

func newWebhook(o *outlet) *webhook {
	w := &webhook{dispatcher: newDispatcher(o)}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.gateChanged()
	return w
}

func (w *webhook) underWay() int { return w.core.Leased() - len(w.replies) }
func (w *webhook) cancelCalls()  { w.cancel() }

func (w *webhook) describe(d *operate.Destination) {
	w.dispatcher.describe(d)
	d.Dispatcher.NoRoom = w.noRoom
}

func (w *webhook) step(t *loop.Task) error {
	if w.recorder == nil {
		return w.recoverReplies(t)
	}
	if w.suspended {
		err := w.review(t)
		if !w.suspended {
			w.takeReplies()
		}
		return err
	}
	if err := errors.Join(w.work(t, w.dispatch), w.forgetReplies(t)); err != nil {
		return err
	}
	return w.idle(t)
}

// finish stores the outcomes so far, after waiting for the calls if the halt asks for that.
func (w *webhook) finish(t *loop.Task) {
	for w.draining {
		w.takeReplies()
		if w.core.Leased() == 0 || w.wake.Wait(t, 0) != nil {
			break
		}
	}
	w.flush(t)
	_ = w.forgetReplies(t) // or else the next run does
}

// dispatch starts as many calls as the dispatcher and the bandwidth allow.
func (w *webhook) dispatch() {
	for w.onWire < w.wireRoom() && !w.waitsRoom {
		m := w.lease(time.Now())
		if m == nil {
			return
		}
		w.call(m)
	}
}

// wireRoom bounds the calls that share a bandwidth, or each would starve the others until all timed out.
func (w *webhook) wireRoom() time.Duration { return max(w.spec.Timeout/4, 1) }

// joinWire counts a call against the bandwidth until it ends, or until it must have been sent, so that
// a slow answer holds back no other.
func (w *webhook) joinWire(m *dispatch.Message) (leave func()) {
	if w.spec.Bandwidth == 0 {
		return func() {}
	}
	share := sink.TransferTime(len(m.Data)+sink.CallBytes, w.spec.Bandwidth)
	var timer *loop.Timer
	leave = func() {
		timer.Stop()
		w.onWire -= share
		share = 0
	}
	w.onWire += share
	timer = w.Loop.After(max(w.onWire, w.wireRoom()), w.name+"/bandwidth", func() {
		leave()
		w.dispatch()
	})
	return leave
}

func (w *webhook) call(m *dispatch.Message) {
	if w.core.Leased() == 1 {
		w.unanswered = time.Now()
	}
	w.gate.Sending(true)
	leaveWire := w.joinWire(m)
	loop.Submit(w.ctx, w.pool, w.job(m)).Then(func(reply callResult, cancelled error) {
		w.noteRoom(cancelled)
		leaveWire()
		if w.suspended && !w.draining {
			w.replies = append(w.replies, func() { w.answered(m, reply, cancelled) })
			return
		}
		w.answered(m, reply, cancelled)
		w.dispatch()
		if w.core.Leased() == 0 || w.hasWork() {
			w.wake.Notify()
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
		w.core.Release(m)
	} else {
		w.reply(m, reply.Reply, reply.conditions(now))
	}
	w.unanswered = now
	if w.core.Leased() == 0 {
		w.unanswered = time.Time{}
		w.gate.Sending(false)
	}
}
