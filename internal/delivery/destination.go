package delivery

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/relay/relay/internal/gate"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/loop"
)

const (
	haltGrace    = time.Second // for sends under way, at a reload or a stop
	choreWorkers = 3           // reading, parking and releasing, beside the sends
)

// A destination is what lines and hooks have in common. It outlives changes of its spec.
type destination struct {
	engine *Engine
	name   string
	log    *slog.Logger
	spec   *Spec
	gate   *gate.Gate
	pool   *loop.Pool
	pace   *rate.Limiter // nil: no limit
	wake   loop.Signal   // something that its tasks wait for may have happened

	progress
	unsaved bool
	hook    *hook         // while it runs as a webhook
	early   journal.Tally // delivered past the cursor
	settled atomic.Uint64 // the bytes routed to it that are out of its line, for the intake

	oldest     time.Time // when the first message in the line was accepted here
	failedTo   uint64    // the end of the last batch that failed
	returnedTo uint64    // the end of the last records that came back to the line
	releasing  bool      // some may be on their way back
	forced     bool      // an operator asked for a retry of parked messages, although retry is off
	lastError  error     // of any call to a webhook
	trouble    error     // the node's own failure to read or park

	unanswered time.Time // since when sends have been under way with no answer; zero if none is
	throttled  time.Time // until when the rate last held a send back

	run *run // nil while it is halted
}

// A run is the tasks and jobs of a destination between a start and a halt.
type run struct {
	ctx     context.Context
	cancel  context.CancelFunc
	busy    int
	halting bool
	done    chan struct{}
}

func (e *Engine) newDestination(name string) *destination {
	d := &destination{engine: e, name: name, log: e.Logger.With("destination", name), returnedTo: e.head.Position}
	d.progress = decodeProgress(e.journal.Note(progressPrefix + name))
	d.unsaved = true
	return d
}

func (d *destination) rule(spec *Spec) routing.Rule {
	return routing.Rule{
		Destination: d.name, Topics: spec.Topics, Sink: spec.isSink(), MaxPending: spec.MaxPendingBytes,
		Pending: func() uint64 {
			routed := d.engine.journal.Head().Totals[d.name].Bytes
			return routed - min(routed, d.settled.Load()) + uint64(d.parked().Bytes)
		},
	}
}

func (d *destination) adopt(spec *Spec) {
	e := d.engine
	if d.gate == nil {
		d.pool = e.Loop.NewPool(d.name, 1)
		d.gate = gate.New(gate.Options{
			Name: d.name, Loop: e.Loop, Logger: d.log, OnChange: d.wake.Notify,
			Demand:   d.wantsToSend,
			Retrying: func() bool { return d.parked().Count[parked.Retrying] > 0 },
			OnDelay:  func(delay time.Duration) { e.Events.RetryDelay(d.name, delay) },
		})
	}
	changed := d.spec != nil && d.spec != spec
	if d.spec != spec {
		d.spec, d.pace = spec, nil
		if spec.Rate > 0 {
			d.pace = rate.NewLimiter(rate.Limit(spec.Rate), int(min(max(spec.Rate/10, 1), 1<<20)))
		}
		d.pool.Resize(max(spec.Concurrency, 1) + choreWorkers)
	}
	d.applyRetry()
	d.gate.SetPaused(d.paused)
	if changed && d.gate.Failures() > 0 && d.gate.Policy().Enabled {
		d.gate.RetryNow() // the edit may be the cure
	}
	d.catchUp()
	d.publishSettled()
}

func (d *destination) wantsToSend() bool {
	asks := d.askEvery() > 0 || (d.spec.Target != nil && d.gate.Failures() > 0)
	return asks || d.pending().Count > d.parked().Count[parked.Delayed]
}

// askEvery returns how often an idle destination asks its receiver for its mark; zero is never.
func (d *destination) askEvery() time.Duration {
	switch {
	case d.spec.Kind == Relay:
		return d.engine.heartbeat
	case d.spec.Kind == Stream && d.retains(): // Redis may lose what it has acknowledged
		return d.spec.Checks.Interval
	}
	return 0
}

func (d *destination) retains() bool {
	for _, s := range d.acked {
		if s.last > d.engine.journal.First() {
			return true
		}
	}
	return false
}

func (d *destination) applyRetry() {
	policy := d.spec.Retry
	if on := d.engine.retrySwitch; on != nil {
		policy.Enabled = *on
	}
	d.forced = false
	d.gate.SetPolicy(policy)
}

func (d *destination) close() {
	d.gate.Close()
	d.pool.Close()
}

func (d *destination) start() {
	if d.run != nil {
		return
	}
	d.run = &run{done: make(chan struct{})}
	d.run.ctx, d.run.cancel = context.WithCancel(context.Background())
	d.gate.Configure(d.run.ctx, d.spec.Checks)
	if d.hook, d.early = nil, (journal.Tally{}); d.spec.Kind == Webhook {
		d.hook = newHook(d)
		d.repeat("hook", d.hook.step, d.hook.finish)
	} else {
		d.repeat("line", newLine(d).step, nil)
	}
	d.repeat("release", d.release, nil)
}

// repeat runs step, as a task, until the destination halts, and then finish.
func (d *destination) repeat(name string, step, finish func(*loop.Task) error) {
	r := d.run
	r.busy++
	d.engine.Loop.Go(d.name+"/"+name, func(t *loop.Task) {
		defer d.done(r)
		var last error
		for !r.halting && t.Context().Err() == nil {
			err := step(t)
			if err != nil && !r.halting && t.Context().Err() == nil {
				if last == nil {
					d.log.Error("cannot work on the backlog", "error", err)
				}
				d.trouble, last = err, err
				d.rest(t, troubleRetry)
				d.trouble = nil // now, since a step that finds nothing to do may wait for ever
			} else {
				last = nil
			}
		}
		if d.trouble = nil; finish != nil {
			_ = finish(t) // what it cannot store is sent again
		}
	})
}

// rest waits for a time that only a halt cuts short.
func (d *destination) rest(t *loop.Task, length time.Duration) {
	until := time.Now().Add(length)
	for time.Until(until) > 0 && d.wait(t, time.Until(until)) == nil && !d.run.halting {
		continue
	}
}

// wait waits to be woken, or for a limit unless that is zero.
func (d *destination) wait(t *loop.Task, limit time.Duration) error {
	if d.run.halting {
		return nil
	}
	return d.wake.Wait(t, limit)
}

// halt ends the run, and returns a channel that is closed once its last job is over.
func (d *destination) halt() <-chan struct{} {
	r := d.run
	if r == nil {
		r = &run{done: make(chan struct{})}
		close(r.done)
	} else if !r.halting {
		r.halting = true
		d.engine.Loop.After(haltGrace, d.name+"/halt", r.cancel)
		d.wake.Notify()
	}
	return r.done
}

func (d *destination) done(r *run) {
	if r.busy--; r.busy == 0 {
		r.cancel()
		d.noteProgress()
		d.run = nil
		close(r.done)
	}
}

// submit gives a job to the destination's workers. A halt waits for it.
func submit[T any](d *destination, job func(context.Context) (T, error)) *loop.Future[T] {
	r := d.run
	r.busy++
	f := loop.Submit(r.ctx, d.pool, job)
	f.Then(func(T, error) { d.done(r) })
	return f
}

// do runs a job on the destination's workers, and awaits it.
func (d *destination) do(t *loop.Task, job func(context.Context) error) error {
	_, err := submit(d, func(ctx context.Context) (struct{}, error) { return struct{}{}, job(ctx) }).Await(t)
	return err
}

// throttle takes n messages' worth of the rate limit, or returns how long it is until it can.
func (d *destination) throttle(n int) time.Duration {
	if d.pace == nil || d.pace.AllowN(time.Now(), n) {
		return 0
	}
	wait := max(time.Duration((float64(n)-d.pace.Tokens())/d.spec.Rate*float64(time.Second)), time.Millisecond)
	d.throttled = time.Now().Add(wait)
	return wait
}

func (d *destination) parked() parked.Summary { return d.engine.Parked.Summary(d.name) }

// readable returns the position up to which the destination may read.
func (d *destination) readable() uint64 {
	if d.spec.isSink() {
		return min(d.engine.judge.place.Position, d.engine.head.Position)
	}
	return d.engine.head.Position
}

// outOfLine returns what was routed to the destination and is no longer in its line.
func (d *destination) outOfLine() journal.Tally {
	return d.cursor.passed.Plus(d.early).Plus(d.engine.leftTotal(d.name).Minus(d.cursor.left))
}

// inLine returns what waits in the journal.
func (d *destination) inLine() journal.Tally {
	if d.cursor.place.Position >= d.engine.head.Position {
		return journal.Tally{}
	}
	return d.engine.head.Totals[d.name].Minus(d.outOfLine())
}

// pending returns all that is neither delivered nor dead.
func (d *destination) pending() journal.Tally {
	s := d.parked()
	return d.inLine().Plus(journal.Tally{Count: undelivered(s), Bytes: uint64(s.Bytes)})
}

// catchUp moves the cursor to the head, without reading, if nothing between them is routed here.
func (d *destination) catchUp() {
	if head := d.engine.head; d.cursor.passed == head.Totals[d.name] && d.cursor.place.Position < head.Position {
		d.cursor.place.Position = head.Position
	}
}

func (d *destination) advance(c cursor) {
	d.cursor = c
	if head := d.engine.head; c.place.Position >= head.Position && d.hook == nil {
		d.cursor.left = d.engine.leftTotal(d.name) // forgets any that damage hid
	}
	d.publishSettled()
	d.changed()
}

func (d *destination) publishSettled() { d.settled.Store(d.outOfLine().Bytes) }

// changed has the destination's progress saved soon.
func (d *destination) changed() {
	d.unsaved, d.engine.unsaved = true, true
	d.engine.progressed.Notify()
}

func (d *destination) noteProgress() {
	if !d.unsaved {
		return
	}
	if d.hook != nil {
		d.ahead = d.hook.finishedAhead()
	}
	d.unsaved = false
	d.engine.journal.SetNote(progressPrefix+d.name, d.encode())
}
