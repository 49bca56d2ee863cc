package gate

import (
	"fmt"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/retry"
)

const (
	logBurst = 10
	logEvery = 5 * time.Second
)

// Explain fills in a destination's state, why it is in that state, and what comes next.
func (g *Gate) Explain(d *api.Destination) {
	condition := g.condition()
	d.State = string(g.decision.State)
	d.Failures = g.Failures()
	d.Condition = api.Condition{Holds: condition.Holds, Detail: condition.Detail}
	if until := g.decision.Until.UTC(); !until.IsZero() && g.sendWhen.result.Holds && g.obstacle == nil {
		d.NextAttemptAt = &until
	}
	if g.failure != nil {
		d.LastError = g.failure.Error()
	}

	d.Stuck = g.decision.State == retry.Held || g.decision.State == retry.Backoff ||
		(g.decision.State == retry.Waiting && !g.Forbids())
	switch g.decision.State {
	case retry.Paused:
		d.Cause = "An operator paused this destination."
		d.NextStep = fmt.Sprintf("Messages are kept. Run `relay resume %s` to send them.", g.opts.Name)
	case retry.Held:
		d.Cause = "A send failed and retry is off: " + d.LastError
		d.NextStep = "Messages are kept. Run `relay retry on`, or `relay retry now` for one attempt."
	case retry.Waiting:
		d.Cause = "The receiver fails its " + condition.Detail
		if !g.sendWhen.result.Holds {
			d.Cause = "send_when does not hold: " + g.sendWhen.result.Detail
		}
		const next = "Messages are kept. Relay checks every %s, and sends once the check passes."
		d.NextStep = fmt.Sprintf(next, g.own.interval)
		if g.obstacle != nil {
			d.Cause = g.obstacle.Cause
			d.NextStep = g.obstacle.NextStep
		}
	case retry.Backoff:
		d.Cause = "The last send failed: " + d.LastError
		d.NextStep = "Messages are kept. Relay tries again when its timer fires; `relay retry now` skips the wait."
	case retry.Ready:
		if !g.sendWhen.current() && g.sendWhen.running > 0 {
			d.Cause = "send_when has not answered yet."
			const next = "Messages are kept. A check that takes over %s counts as false."
			d.NextStep = fmt.Sprintf(next, g.sendWhen.timeout)
		}
	}
}

// log writes a line when the state changes. A webhook's state can change with every call. So after a few lines, further
// lines are written only at intervals, and each gives the state at the time of writing.
func (g *Gate) log() {
	passing := g.decision.State == retry.Backoff && (g.decision.Trial || (g.probing() && !g.own.current()))
	if g.decision.State == g.logged || passing || g.logLater != nil {
		return
	}
	if !g.logRate.Allow() {
		g.logLater = g.opts.Loop.After(logEvery, g.opts.Name+"/log", func() {
			g.logLater = nil
			g.log()
		})
		return
	}
	g.logged = g.decision.State
	var d api.Destination
	g.Explain(&d)
	if g.logged == retry.Ready {
		g.opts.Logger.Info("destination is ready")
	} else {
		g.opts.Logger.Warn("destination is not sending", "state", d.State, "cause", d.Cause)
	}
}
