package delivery

import (
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/history"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/loop"
)

// A leaser is a driver that hands out single messages: a webhook or an inbox. Its leases outlast a
// halt, so a reload or an operator's command repeats none.
type leaser interface {
	driver
	// configure puts the outlet's spec and the gate's policy in force.
	configure()
	// hurry ends the timers of the parked messages.
	hurry()
	// suspend starts no more leases, until the next step. With drain, there may be no next step.
	suspend(drain bool)
	// underWay returns how many workers its calls take, and cancelCalls ends those.
	underWay() int
	cancelCalls()
}

func newLeaser(o *outlet) leaser {
	if o.spec.traits().Fetched {
		return newInbox(o)
	}
	return newWebhook(o)
}

// A dispatcher drives a dispatch.Dispatcher, for a webhook or an inbox. This file begins and ends
// leases. feed.go is the destination's one task, which fills the window and stores the outcomes.
type dispatcher struct {
	*outlet
	core *dispatch.Dispatcher
	feed

	paced     *loop.Timer
	suspended bool
	draining  bool
	lastError error
}

func newDispatcher(o *outlet) *dispatcher {
	w := &dispatcher{outlet: o}
	w.core = dispatch.New(w.settings(), o.queue, o.queue.Position())
	return w
}

func (w *dispatcher) settings() dispatch.Settings {
	return dispatch.Settings{
		Slots: max(w.spec.Concurrency, 1), HoldKey: w.spec.HoldKey, Fetched: w.spec.traits().Fetched,
		Policy: w.gate.Policy(), Takes: new(w.spec.rule()).Takes,
	}
}

func (w *dispatcher) configure() {
	w.core.Configure(w.settings())
	w.forced = false
	w.lookAgain = lookAgain{}
}

func (w *dispatcher) hurry()       { w.hurried = w.queue.Parked().Count[parked.Retrying] > 0 }
func (w *dispatcher) asks() bool   { return false }
func (w *dispatcher) gateChanged() {}

func (w *dispatcher) describe(d *operate.Destination) {
	d.Oldest = w.core.Oldest()
	d.Dispatcher = &operate.Dispatcher{Calling: w.core.Leased(), LastError: w.lastError, Streak: w.core.Streak()}
	d.Dispatcher.Refusal, d.Dispatcher.Refusals = w.core.RefusesAll()
}

func (w *dispatcher) suspend(drain bool) {
	w.suspended = true
	w.draining = drain
	w.paced.Stop()
}

func (w *dispatcher) gateState() dispatch.Gate {
	switch open, trial := w.gate.Open(); {
	case w.suspended:
		return dispatch.Shut
	case open && trial:
		return dispatch.Trial
	case open:
		return dispatch.Open
	case w.gate.AwaitsTimer():
		return dispatch.TimerRuns
	}
	return dispatch.Shut
}

// lease returns the next message that the core, the gate and the rate allow, or nil.
func (w *dispatcher) lease(now time.Time) *dispatch.Message {
	w.backOff()
	m := w.core.Lease(now, w.gateState(), w.allow)
	if m == nil {
		w.backOff()
	}
	return m
}

func (w *dispatcher) backOff() {
	if r, ok := w.core.BackOff(); ok {
		w.gate.Failed(r.Err, r.RetryAfter)
	}
}

func (w *dispatcher) allow() bool {
	wait := w.throttle(1)
	if wait > 0 {
		w.paced.Stop()
		w.paced = w.Loop.After(wait, w.name+"/rate", w.wake.Notify)
	}
	return wait == 0
}

// reply ends a lease. It completes c from what the gate and the queue know.
func (w *dispatcher) reply(m *dispatch.Message, reply sink.Reply, c dispatch.Conditions) {
	w.record(&m.Message, reply, c.Now)
	if c.MaxAttempts == nil { // else the call's worker has acted on both limits
		c.StopWhen = w.gate.Stopping()
	}
	if reply.Outcome != sink.Delivered {
		c.Retrying = w.queue.Parked().Count[parked.Retrying]
	}
	effect := w.core.Reply(m, reply, c)
	if effect.Works {
		w.gate.Succeeded()
	}
	if effect.Wait > 0 {
		w.Events.RetryDelay(w.name, effect.Wait)
	}
	w.backOff()
	w.progressed.Notify()
}

// record counts an attempt, and keeps it for the history.
func (w *dispatcher) record(m *parked.Message, reply sink.Reply, now time.Time) {
	attempt := api.Attempt{Time: now, Status: reply.Status, Reply: reply.Body}
	if reply.Outcome == sink.Delivered {
		w.delivered(now.Sub(m.Time))
	} else {
		w.Events.Failed(w.name)
		attempt.Error = reply.Err.Error()
		w.lastError = reply.Err
	}
	if w.Dir.Limits().History == 0 {
		return
	}
	a := history.Attempt{
		Attempt:     attempt,
		Message:     &m.Envelope,
		Destination: w.name,
		Home:        w.head.Position,
		Bytes:       len(m.Data),
		Number:      m.Attempts,
	}
	if m.Home != 0 {
		a.Home = m.Home - 1
		a.Exact = true
	}
	w.attempts.Add(&a)
}
