package lease

import (
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/history"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/loop"
)

// A dispatcher drives a dispatch.Dispatcher, for a webhook or an inbox. This file begins and ends
// leases. feed.go is the destination's one task, which fills the window and stores the outcomes.
type dispatcher struct {
	dest *driver.Destination
	core *dispatch.Dispatcher

	paced     *loop.Timer
	suspended bool
	draining  bool
	lastError error

	// The state of the one task. Since that alone reads and changes the destination's backlog, what it
	// reads of a key is never older than what the core knows.
	settling  *dispatch.Settlement // until it is committed
	attempts  history.Batch
	sampler   dispatch.Sampler
	writtenAt time.Time // the history
	sweptAt   time.Time
	lookAgain lookAgain

	hurried bool // an operator has asked for a retry of parked messages
	forced  bool // and they are being retried, even if retry is off
}

func newDispatcher(o *driver.Destination) *dispatcher {
	w := &dispatcher{dest: o}
	w.core = dispatch.New(w.settings(), o.Queue, o.Queue.Position())
	return w
}

func (w *dispatcher) settings() dispatch.Settings {
	return dispatch.Settings{
		Slots: max(w.dest.Spec.Concurrency, 1), HoldKey: w.dest.Spec.HoldKey, Fetched: w.dest.Spec.Traits().Fetched,
		Policy: w.dest.Gate.Policy(), Takes: new(w.dest.Spec.Rule()).Takes,
	}
}

func (w *dispatcher) configure() {
	w.core.Configure(w.settings())
	w.forced = false
	w.lookAgain = lookAgain{}
}

func (w *dispatcher) hurry() { w.hurried = w.dest.Queue.Parked().Count[parked.Retrying] > 0 }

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
	switch open, trial := w.dest.Gate.Open(); {
	case w.suspended:
		return dispatch.Shut
	case open && trial:
		return dispatch.Trial
	case open:
		return dispatch.Open
	case w.dest.Gate.AwaitsTimer():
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
		w.dest.Gate.Failed(r.Err, r.RetryAfter)
	}
}

func (w *dispatcher) allow() bool {
	wait := w.dest.Throttle(1)
	if wait > 0 {
		w.paced.Stop()
		w.paced = w.dest.Node.Loop.After(wait, w.dest.Name+"/rate", w.dest.Tasks.Wake.Notify)
	}
	return wait == 0
}

// reply ends a lease. It completes c from what the gate and the queue know.
func (w *dispatcher) reply(m *dispatch.Message, reply sink.Reply, c dispatch.Conditions) {
	w.record(&m.Message, reply, c.Now)
	if c.MaxAttempts == nil { // else the call's worker has acted on both limits
		c.StopWhen = w.dest.Gate.Stopping()
	}
	if reply.Outcome != sink.Delivered {
		c.Retrying = w.dest.Queue.Parked().Count[parked.Retrying]
	}
	effect := w.core.Reply(m, reply, c)
	if effect.Works {
		w.dest.Gate.Succeeded()
	}
	if effect.Wait > 0 {
		w.dest.Node.Events.RetryDelay(w.dest.Name, effect.Wait)
	}
	w.backOff()
	w.dest.Node.Progressed.Notify()
}

// record counts an attempt, and keeps it for the history.
func (w *dispatcher) record(m *parked.Message, reply sink.Reply, now time.Time) {
	attempt := api.Attempt{Time: now, Status: reply.Status, Reply: reply.Body}
	if reply.Outcome == sink.Delivered {
		w.dest.Delivered(now.Sub(m.Time))
	} else {
		w.dest.Node.Events.Failed(w.dest.Name)
		attempt.Error = reply.Err.Error()
		w.lastError = reply.Err
	}
	if w.dest.Node.Dir.Limits().History == 0 {
		return
	}
	a := history.Attempt{
		Attempt:     attempt,
		Message:     &m.Envelope,
		Destination: w.dest.Name,
		Home:        w.dest.Node.Head.Position,
		Bytes:       len(m.Data),
		Number:      m.Attempts,
	}
	if m.Home != 0 {
		a.Home = m.Home - 1
		a.Exact = true
	}
	w.attempts.Add(&a)
}
