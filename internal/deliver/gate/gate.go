// Package gate decides when one destination may send. It drives a retry.Machine on the event
// loop: it sets the machine's timers, and polls only those checks whose answer matters now, so
// that an idle, healthy destination costs nothing. Call its methods on the loop only.
package gate

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/relay/relay/health"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/retry"
)

// Checks are a destination's conditions. Any may be nil.
type Checks struct {
	Own      health.Check // the receiver's health, probed after a failure
	SendWhen health.Check // polled while there is something to send
	StopWhen health.Check // polled while something has failed

	Interval, Timeout time.Duration
}

// Options connect a gate to its destination.
type Options struct {
	Name   string
	Loop   *loop.Loop
	Logger *slog.Logger

	Demand   func() bool         // reports whether there is something to send
	Retrying func() bool         // reports whether any single message is being retried
	OnChange func()              // called when Open or Stopping may have a new answer
	OnDelay  func(time.Duration) // called with the length of each new backoff timer
}

// A Gate holds one destination's retry state. It outlives changes of policy and checks.
type Gate struct {
	opts    Options
	pool    *loop.Pool
	machine *retry.Machine
	policy  retry.Policy

	own, sendWhen, stopWhen *poller

	obstacle  *Obstacle
	decision  retry.Decision
	timer     *loop.Timer
	failure   error
	notBefore time.Time // the end of the receiver's Retry-After

	logged   retry.State
	logRate  *rate.Limiter
	logLater *loop.Timer
}

// New returns a gate that is ready. It has no checks until Configure.
func New(opts Options) *Gate {
	g := &Gate{
		opts:    opts,
		machine: retry.New(retry.Policy{}),
		logged:  retry.Ready,
		logRate: rate.NewLimiter(rate.Every(logEvery), logBurst),
	}
	g.pool = opts.Loop.NewPool(opts.Name+"/checks", maxOverlap+2)
	g.own = g.newPoller(maxOverlap, g.probing)
	g.sendWhen = g.newPoller(1, func() bool { return g.trying() && opts.Demand() })
	g.sendWhen.lapses = true // otherwise an idle destination would keep an old false result
	g.stopWhen = g.newPoller(1, func() bool {
		return g.decision.State != retry.Paused && (g.Failures() > 0 || opts.Retrying())
	})
	return g
}

// Configure replaces the checks. Their polls end with ctx.
func (g *Gate) Configure(ctx context.Context, c Checks) {
	g.own.set(ctx, c.Own, c)
	g.sendWhen.set(ctx, c.SendWhen, c)
	g.stopWhen.set(ctx, c.StopWhen, c)
	g.changed()
}

// Close stops the gate's timers and workers.
func (g *Gate) Close() {
	g.Configure(context.Background(), Checks{})
	g.timer.Stop()
	g.logLater.Stop()
	g.pool.Close()
}

// trying reports whether the gate can open without any action by an operator.
func (g *Gate) trying() bool {
	return g.decision.Send || (g.decision.State != retry.Paused && g.decision.State != retry.Held)
}

// probing reports whether the receiver's own check is part of the condition now.
func (g *Gate) probing() bool {
	return g.Failures() > 0 && g.policy.Enabled && g.trying() && g.obstacle == nil
}

// Open reports whether a send may start, and whether that send is a trial, which must
// be the only one in progress. The gate stays shut until the checks have answered
// since the last failure or idle period.
func (g *Gate) Open() (open, trial bool) {
	g.Poll()
	checked := g.sendWhen.current() && (!g.probing() || g.own.current())
	return g.obstacle == nil && g.decision.Send && checked, g.decision.Trial
}

// Permits reports whether a request that carries no message may be made now. Such a
// request ignores the backoff timer, but obeys everything else. wait is the time left
// of the receiver's Retry-After.
func (g *Gate) Permits() (permits bool, wait time.Duration) {
	g.Poll()
	wait = max(time.Until(g.notBefore), 0)
	return g.obstacle == nil && g.trying() && g.sendWhen.current() && g.sendWhen.result.Holds && wait == 0, wait
}

// Allows reports whether the link may be used at all: the destination is not paused,
// the node has not shut the gate, and send_when is true.
func (g *Gate) Allows() bool {
	g.Poll()
	return g.obstacle == nil && g.decision.State != retry.Paused && g.sendWhen.result.Holds &&
		(g.sendWhen.current() || !g.trying())
}

// An Obstacle is the node's own reason to send nothing, such as a spent budget. Its texts
// are shown in the status.
type Obstacle struct{ Detail, Cause, NextStep string }

// SetObstacle shuts the gate until it is called with nil.
func (g *Gate) SetObstacle(obstacle *Obstacle) {
	if g.obstacle != obstacle {
		g.obstacle = obstacle
		g.changed()
	}
}

// AwaitsTimer reports whether nothing but its own backoff timer keeps the gate shut.
func (g *Gate) AwaitsTimer() bool {
	return g.decision.State == retry.Backoff && !g.decision.Send && !time.Now().Before(g.notBefore) &&
		g.sendWhen.current() && g.own.current()
}

// Forbids reports whether send_when is false.
func (g *Gate) Forbids() bool { return !g.sendWhen.result.Holds }

// Sending reports to the gate that a send has started, or that the last send has
// ended. While sends are in progress, send_when is checked more often than its
// interval.
func (g *Gate) Sending(underWay bool) { g.sendWhen.setBusy(underWay) }

// Stopping reports whether stop_when is true.
func (g *Gate) Stopping() bool { return g.stopWhen.known && g.stopWhen.result.Holds }

// Down reports whether the receiver fails its own check.
func (g *Gate) Down() bool { return g.Failures() > 0 && g.policy.Enabled && !g.own.result.Holds }

// Poll starts polling each check whose answer now matters.
func (g *Gate) Poll() {
	g.own.start()
	g.sendWhen.start()
	g.stopWhen.start()
}

// Failed records a failed send, and the wait that the receiver asked for.
func (g *Gate) Failed(err error, retryAfter time.Duration) {
	if until := time.Now().Add(min(retryAfter, time.Hour)); retryAfter > 0 && until.After(g.notBefore) {
		g.notBefore = until
	}
	g.failure = err
	g.machine.Failed(time.Now(), retryAfter)
	g.own.forget()
	g.changed()
}

// Succeeded records an acknowledgement.
func (g *Gate) Succeeded() {
	if g.Failures() == 0 && !g.decision.Trial {
		return
	}
	g.failure = nil
	g.notBefore = time.Time{}
	g.own.result = health.Result{Holds: true}
	g.own.forget()
	g.machine.Succeeded()
	g.changed()
}

// SetPolicy changes the retry policy.
func (g *Gate) SetPolicy(p retry.Policy) {
	g.policy = p
	g.machine.SetPolicy(p)
	g.changed()
}

// Policy returns the retry policy.
func (g *Gate) Policy() retry.Policy { return g.policy }

// SetPaused stops or resumes sending.
func (g *Gate) SetPaused(paused bool) {
	g.machine.SetPaused(paused)
	g.changed()
}

// RetryNow skips the timer, and has the conditions checked afresh.
func (g *Gate) RetryNow() {
	if g.machine.RetryNow() {
		g.notBefore = time.Time{}
	}
	g.own.forget()
	g.sendWhen.forget()
	g.changed()
}

// NotBefore returns when the receiver's Retry-After ends, or the zero time if there is
// none or it has passed.
func (g *Gate) NotBefore() time.Time {
	if time.Now().Before(g.notBefore) {
		return g.notBefore
	}
	return time.Time{}
}

// Failures returns the number of failed sends since the last acknowledgement.
func (g *Gate) Failures() int { return g.machine.Failures() }

func (g *Gate) condition() health.Result {
	switch {
	case g.obstacle != nil:
		return health.Result{Detail: g.obstacle.Detail}
	case !g.sendWhen.result.Holds:
		return health.Result{Detail: "send_when: " + g.sendWhen.result.Detail}
	case g.Down():
		return g.own.result
	}
	return g.sendWhen.result
}

// changed asks the retry machine for a new decision, and sets the timer that the
// decision needs.
func (g *Gate) changed() {
	now := time.Now()
	g.machine.Observe(now, g.condition().Holds)
	before := g.decision
	g.decision = g.machine.Decide(now)
	g.timer.Stop()
	if until := g.decision.Until; !until.IsZero() {
		g.timer = g.opts.Loop.After(until.Sub(now), g.opts.Name+"/backoff", g.changed)
		if !until.Equal(before.Until) {
			g.opts.OnDelay(g.decision.Delay)
		}
	}
	g.log()
	g.Poll()
	g.opts.OnChange()
}
