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

// A feed gives a webhook or an inbox its messages, through a dispatch.Dispatcher. This file begins and ends
// leases. The destination's one task stores the outcomes (feed_task.go) and fills the window (feed_load.go).
type feed struct {
	dest *driver.Destination
	core *dispatch.Dispatcher

	paced     *loop.Timer // wakes the task when the rate allows the next lease
	suspended bool        // no lease begins, from a halt until the task has reviewed the window
	outdated  bool        // a run has ended, and the window may have messages that were withdrawn since
	draining  bool        // the halt may be the last
	lastError error

	// The state of the task. Only the task reads and changes the destination's backlog, so what it
	// reads of a key is never older than what the core knows.
	update    *dispatch.Update // until it is committed
	attempts  history.Batch
	sampler   dispatch.Sampler
	writtenAt time.Time // the history
	sweptAt   time.Time
	lookAgain lookAgain

	hurried bool // an operator has asked for a retry of parked messages
	forced  bool // and they are being retried, even if retry is off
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

// lease returns the next message that the core, the gate and the rate allow, or nil. With inBatch, it
// also returns nil if the next message must go alone.
func (f *feed) lease(now time.Time, inBatch bool) *dispatch.Message {
	f.backOff()
	allow := func(m *dispatch.Message) bool { return (!inBatch || !m.Alone()) && f.rateAllows() }
	m := f.core.Lease(now, f.gateState(), allow)
	if m == nil {
		f.backOff()
	}
	return m
}

// backOff tells the gate of a failure that the core has put down to the destination.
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

// reply ends a lease. It completes c from what the gate and the queue know.
func (f *feed) reply(m *dispatch.Message, reply sink.Reply, c dispatch.Conditions) {
	f.record(m.Content, reply, c.Now)
	if c.MaxAttempts == nil { // else the call's worker has acted on both limits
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

// record counts an attempt, and keeps it for the history.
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
