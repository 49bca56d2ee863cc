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
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/loop"
)

// A feed supplies a webhook or an inbox with messages, through a dispatch.Dispatcher. The messages that the dispatcher
// holds in memory are called its window.
//
// This file begins and ends leases. The destination's single task stores the results of deliveries (feed_task.go), and
// loads messages into the window (feed_load.go).
type feed struct {
	dest *driver.Destination
	core *dispatch.Dispatcher

	paced *loop.Timer // wakes the task when the rate limit allows the next lease
	// suspended blocks new leases. It is set when the destination's tasks are told to stop. It is cleared once they
	// have started again, and have checked which messages an operator removed meanwhile.
	suspended bool
	// outdated is set when the task stops. An operator may then discard messages that are still in memory, so those
	// messages must be checked before the next lease.
	outdated  bool
	draining  bool // set if the task is stopping and may never start again, as at shutdown
	lastError error

	// The remaining fields belong to the destination's task. Only that task reads and changes the stored backlog. So
	// when the task reads a key's state from disk, the dispatcher cannot have a newer state.
	update    *dispatch.Update // changes to parked messages that are not committed yet, or nil
	attempts  history.Batch
	sampler   dispatch.Sampler
	writtenAt time.Time // when delivery attempts were last written to the history
	sweptAt   time.Time
	lookAgain lookAgain

	hurried bool // set if an operator has asked to retry the parked messages now, until the task acts on that
	forced  bool // set while parked messages are retried at an operator's request, even if retry is off
}

func newFeed(dest *driver.Destination) *feed {
	f := &feed{dest: dest}
	f.core = dispatch.New(f.settings(), dest.Queue, dest.Queue.Cursor())
	return f
}

func (f *feed) settings() dispatch.Settings {
	return dispatch.Settings{
		Slots:    max(f.dest.Spec.Concurrency, 1),
		BlockKey: f.dest.Spec.HoldKey,
		Fetched:  f.dest.Spec.Traits().Fetched,
		Policy:   f.dest.Gate.Policy(),
		Takes:    new(f.dest.Spec.Rule()).Takes,
	}
}

func (f *feed) configure() {
	f.core.Configure(f.settings())
	f.forced = false
	f.lookAgain = lookAgain{}
}

func (f *feed) hurry() { f.hurried = f.dest.Queue.Parked().Count[parked.Retrying] > 0 }

func (f *feed) describe(d *operate.Destination) {
	d.Oldest = f.core.Oldest()
	d.Dispatcher = &operate.Dispatcher{Calling: f.core.Leased(), LastError: f.lastError, Streak: f.core.Streak()}
	d.Dispatcher.Refusal, d.Dispatcher.Refusals = f.core.RefusesAll()
}

func (f *feed) suspend(drain bool) {
	f.suspended = true
	f.draining = drain
	f.paced.Stop()
}

func (f *feed) gateState() dispatch.Gate {
	switch open, trial := f.dest.Gate.Open(); {
	case f.suspended:
		return dispatch.Shut
	case open && trial:
		return dispatch.Trial
	case open:
		return dispatch.Open
	case f.dest.Gate.AwaitsTimer():
		return dispatch.TimerRuns
	}
	return dispatch.Shut
}

// lease leases the next message, or returns nil if no message is ready, sending is not allowed, or the rate limit is
// reached. Set inBatch if the fetch already has other messages. lease then also returns nil if the next message must be
// fetched alone.
func (f *feed) lease(now time.Time, inBatch bool) *dispatch.Message {
	f.backOff()
	allow := func(m *dispatch.Message) bool { return (!inBatch || !m.Alone()) && f.rateAllows() }
	m := f.core.Lease(now, f.gateState(), allow)
	if m == nil {
		f.backOff()
	}
	return m
}

// backOff starts the destination's backoff if the dispatcher has decided that a failure was the destination's fault,
// and not the fault of one message.
func (f *feed) backOff() {
	if r, ok := f.core.BackOff(); ok {
		f.dest.Gate.Failed(r.Err, r.RetryAfter)
	}
}

func (f *feed) rateAllows() bool {
	wait := f.dest.Throttle(1)
	if wait > 0 {
		f.paced.Stop()
		f.paced = f.dest.Node.Loop.After(wait, f.dest.Name+"/rate", f.dest.Tasks.Wake.Notify)
	}
	return wait == 0
}

// reply ends a message's lease with the result of the delivery attempt. It also tells the dispatcher the value of the
// stop_when condition and the number of parked messages that wait for a retry.
func (f *feed) reply(m *dispatch.Message, reply sink.Reply, c dispatch.Conditions) {
	f.record(m.Content, reply, c.Now)
	// The goroutine that made the call may already have decided whether this attempt is the last. In that case keep the
	// value of stop_when that it used, so that the dispatcher decides the same.
	if c.MaxAttempts == nil {
		c.StopWhen = f.dest.Gate.Stopping()
	}
	if reply.Outcome != sink.Delivered {
		c.Retrying = f.dest.Queue.Parked().Count[parked.Retrying]
	}
	effect := f.core.Reply(m, reply, c)
	if effect.Works {
		f.dest.Gate.Succeeded()
	}
	if effect.Wait > 0 {
		f.dest.Node.Events.RetryDelay(f.dest.Name, effect.Wait)
	}
	f.backOff()
	f.dest.Node.Progressed.Notify()
}

// record counts a delivery attempt in the metrics, and buffers it for the stored history of attempts.
func (f *feed) record(m *parked.Message, reply sink.Reply, now time.Time) {
	attempt := api.Attempt{Time: now, Status: reply.Status, Reply: reply.Body}
	if reply.Outcome == sink.Delivered {
		f.dest.Delivered(now.Sub(m.Time))
	} else {
		f.dest.Node.Events.Failed(f.dest.Name)
		attempt.Error = reply.Err.Error()
		f.lastError = reply.Err
	}
	if f.dest.Node.Dir.Limits().History == 0 {
		return
	}
	a := history.Attempt{
		Attempt:     attempt,
		Message:     &m.Envelope,
		Destination: f.dest.Name,
		Home:        f.dest.Node.Head.Position,
		Bytes:       len(m.Data),
		Number:      m.Attempts,
	}
	if m.Home != routing.Nowhere {
		a.Home = m.Home.Position()
		a.Exact = true
	}
	f.attempts.Add(&a)
}
