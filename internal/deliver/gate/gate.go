// Package gate decides when one destination may send. It drives a retry.Machine on the event loop: it sets the
// machine's timers, and polls only those checks whose answer matters now, so that an idle, healthy destination costs
// nothing. Call the methods of a Gate only on the event loop.
package gate

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/relay/relay/health"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/retry"
)

// Checks are a destination's conditions. Any of the three checks may be nil.
type Checks struct {
	Own      health.Check // checks the receiver's health; polled after a send has failed
	SendWhen health.Check // must be true for sending; polled while there is something to send
	StopWhen health.Check // if true, failed messages become dead letters; polled while sends are failing

	Interval, Timeout time.Duration

	WhilePaused bool // if set, SendWhen is also polled while the destination is paused; see AllowsButForPause
}

// Options connect a gate, which decides when one destination may send, to that destination.
type Options struct {
	Name   string
	Loop   *loop.Loop
	Logger *slog.Logger

	Demand   func() bool         // reports whether there is something to send
	Retrying func() bool         // reports whether any single message is being retried
	OnChange func()              // called when the right to send, or the stop_when condition, may have changed
	OnDelay  func(time.Duration) // called with the length of each new backoff timer
}

// A Gate decides when one destination may send, and holds its retry state. The same Gate stays in use when the retry
// policy or the checks change.
type Gate struct {
	opts    Options
	pool    *loop.Pool
	machine *retry.Machine
	policy  retry.Policy

	own, sendWhen, stopWhen *poller
	whilePaused             bool // the same as Checks.WhilePaused

	limit, hold *Obstacle // two independent reasons to send nothing, such as a used-up budget; each may be nil
	obstacle    *Obstacle // the reason to send nothing that is now in force, or nil

	decision  retry.Decision
	timer     *loop.Timer
	failure   error
	notBefore time.Time // the end of the receiver's Retry-After

	logged   retry.State
	logRate  *rate.Limiter
	logLater *loop.Timer
}

// New returns a gate, which decides when one destination may send. It starts in the state ready, and has no checks
// until Configure is called.
func New(opts Options) *Gate {
	g := &Gate{
		opts:    opts,
		machine: retry.New(retry.Policy{}),
		logged:  retry.Ready,
		logRate: rate.NewLimiter(rate.Every(logEvery), logBurst),
	}
	g.pool = opts.Loop.NewPool(opts.Name+"/checks", maxOverlap+2)
	g.own = g.newPoller(maxOverlap, g.probing)
	g.sendWhen = g.newPoller(1, func() bool { return g.watching() && opts.Demand() })
	// Forget a false result of send_when when polling stops. Otherwise an idle destination would keep it for ever.
	g.sendWhen.lapses = true
	g.stopWhen = g.newPoller(1, func() bool {
		return g.decision.State != retry.Paused && (g.Failures() > 0 || opts.Retrying())
	})
	return g
}

// Configure replaces the destination's health check and conditions. Polling of the new checks stops when ctx ends.
func (g *Gate) Configure(ctx context.Context, c Checks) {
	g.whilePaused = c.WhilePaused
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

// trying reports whether sending is allowed now, or can resume without any action by an operator.
func (g *Gate) trying() bool {
	return g.decision.Send || (g.decision.State != retry.Paused && g.decision.State != retry.Held)
}

// watching reports whether the answer of the send_when condition can matter now.
func (g *Gate) watching() bool {
	return g.trying() || (g.whilePaused && g.decision.State == retry.Paused)
}

// probing reports whether sending now depends on the receiver's health check (Checks.Own). That check matters only
// after a failed send.
func (g *Gate) probing() bool {
	return g.Failures() > 0 && g.policy.Enabled && g.trying() && g.obstacle == nil
}

// Open reports whether a send may start, and whether that send is a trial: a test after a failure, which must be the
// only send in progress. After a failure or an idle period, no send may start until the checks have given a new answer.
func (g *Gate) Open() (open, trial bool) {
	g.Poll()
	checked := g.sendWhen.current() && (!g.probing() || g.own.current())
	return g.obstacle == nil && g.decision.Send && checked, g.decision.Trial
}

// Permits reports whether a request that carries no message may be made now. Such a request ignores the backoff timer,
// but obeys every other reason not to send, such as a pause. wait is the time left of the receiver's Retry-After.
func (g *Gate) Permits() (permits bool, wait time.Duration) {
	g.Poll()
	wait = max(time.Until(g.notBefore), 0)
	return g.obstacle == nil && g.trying() && g.sendWhen.current() && g.sendWhen.result.Holds && wait == 0, wait
}

// Allows reports whether the link may be used at all: the destination is not paused, nothing else, such as a used-up
// budget, forbids sending, and the send_when condition is true.
func (g *Gate) Allows() bool { return g.AllowsButForPause() && g.decision.State != retry.Paused }

// AllowsButForPause is like Allows, but ignores a pause. Set Checks.WhilePaused to use it, or it will also ignore the
// send_when condition during a pause.
func (g *Gate) AllowsButForPause() bool {
	g.Poll()
	return g.obstacle == nil && g.sendWhen.result.Holds && (g.sendWhen.current() || !g.watching())
}

// An Obstacle is a reason to send nothing that comes from this node and not from the receiver, such as a byte budget
// that is used up. Its texts are shown in the status.
type Obstacle struct{ Detail, Cause, NextStep string }

// SetObstacle stops all sending, for the given reason. Call it with nil to allow sending again.
func (g *Gate) SetObstacle(obstacle *Obstacle) {
	g.limit = obstacle
	g.obstacleChanged()
}

// SetHold stops all sending for the given reason, or ends that stop if the reason is nil. It is independent of
// SetObstacle, which sets a second such reason. Sending needs both to be nil.
func (g *Gate) SetHold(hold *Obstacle) {
	g.hold = hold
	g.obstacleChanged()
}

func (g *Gate) obstacleChanged() {
	if obstacle := cmp.Or(g.hold, g.limit); g.obstacle != obstacle {
		g.obstacle = obstacle
		g.changed()
	}
}

// AwaitsTimer reports whether the backoff timer is the only thing that prevents a send.
func (g *Gate) AwaitsTimer() bool {
	return g.decision.State == retry.Backoff && !g.decision.Send && !time.Now().Before(g.notBefore) &&
		g.sendWhen.current() && g.own.current()
}

// Forbids reports whether the send_when condition is false, which forbids sending.
func (g *Gate) Forbids() bool { return !g.sendWhen.result.Holds }

// Sending tells the gate whether any send is in progress. While underWay is true, the send_when condition is checked
// more often than its configured interval.
func (g *Gate) Sending(underWay bool) { g.sendWhen.setBusy(underWay) }

// Stopping reports whether the stop_when condition is true. If so, failed messages become dead letters.
func (g *Gate) Stopping() bool { return g.stopWhen.known && g.stopWhen.result.Holds }

// Down reports whether a send has failed and the receiver now fails its health check. It is false while retry is off.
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

// Succeeded records that the receiver has acknowledged a send. This ends any backoff.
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

// RetryNow skips the backoff timer, and runs the health check and the send_when check again.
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

// changed decides again whether the destination may send, and sets the timer that the decision needs.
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
