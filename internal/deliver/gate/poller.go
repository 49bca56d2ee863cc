package gate

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/relay/relay/health"
	"github.com/relay/relay/loop"
)

// maxOverlap is how many health checks of a receiver may run at once. Checks overlap so that a check that hangs on a
// dead connection does not delay noticing that the receiver is back.
const maxOverlap = 6

// busyInterval is how often the send_when condition is checked while messages are being sent. A slow check runs less
// often, so that checking takes at most a tenth of the time.
const busyInterval = 250 * time.Millisecond

// A poller runs one health check or condition at regular intervals, for as long as its answer matters.
type poller struct {
	gate    *Gate
	wanted  func() bool
	overlap int
	lapses  bool // if set, a false result is reset to true when polling stops because the answer does not matter

	ctx               context.Context
	check             health.Check
	interval, timeout time.Duration

	result health.Result // the latest result; true until the first check answers
	known  bool          // set if result was obtained since polling last started

	timer *loop.Timer
	// Polls are numbered. started is the number of the latest poll, and answered is the number of the latest poll whose
	// result was used. A late answer from an older poll is ignored.
	started, answered int
	running           int

	busy     bool // set while a send is in progress
	wasBusy  bool // set if a send has been in progress since the last poll began
	polledAt time.Time
	took     time.Duration // how long the last poll took
	soon     bool          // set if the timer uses the shorter interval that applies during sends
}

func (g *Gate) newPoller(overlap int, wanted func() bool) *poller {
	return &poller{gate: g, wanted: wanted, overlap: overlap, result: health.Result{Holds: true}}
}

func (p *poller) set(ctx context.Context, check health.Check, c Checks) {
	p.forget()
	p.ctx = ctx
	p.check = check
	p.interval = c.Interval
	p.timeout = c.Timeout
	if check == nil {
		p.result = health.Result{Holds: true}
	}
}

func (p *poller) current() bool { return p.check == nil || p.known }

// forget stops polling, marks the result as out of date, and ignores the polls that
// are still running.
func (p *poller) forget() {
	p.timer.Stop()
	p.timer = nil
	p.known = false
	p.answered = p.started
}

func (p *poller) start() {
	if p.check != nil && p.timer == nil {
		p.tick()
	}
}

func (p *poller) setBusy(busy bool) {
	p.busy = busy
	p.wasBusy = p.wasBusy || busy
	if busy && p.timer != nil && !p.soon {
		p.schedule()
	}
}

// schedule sets the timer for the next poll.
func (p *poller) schedule() {
	every := time.Duration(float64(p.interval) * (0.8 + 0.4*rand.Float64()))
	p.soon = p.wasBusy
	if p.soon {
		every = min(every, max(busyInterval, 10*p.took))
	}
	p.timer.Stop()
	p.timer = p.gate.opts.Loop.After(every-time.Since(p.polledAt), p.gate.opts.Name+"/check", p.tick)
}

func (p *poller) tick() {
	if p.ctx.Err() != nil || !p.wanted() {
		stopping := p.gate.Stopping()
		p.forget()
		if p.ctx.Err() == nil && p.lapses && !p.result.Holds {
			p.result = health.Result{Holds: true}
			p.gate.changed()
		} else if stopping != p.gate.Stopping() {
			p.gate.opts.OnChange()
		}
		return
	}
	p.polledAt = time.Now()
	p.wasBusy = p.busy
	p.schedule()
	if p.running >= p.overlap {
		return
	}
	p.running++
	p.started++
	number := p.started
	check := p.check
	began := p.polledAt
	ctx, cancel := context.WithTimeout(p.ctx, p.timeout)
	loop.Submit(ctx, p.gate.pool, func(ctx context.Context) (health.Result, error) {
		return check.Check(ctx), nil
	}).Then(func(result health.Result, err error) {
		cancel()
		p.running--
		if err == nil && p.ctx.Err() == nil && number > p.answered {
			p.result = result
			p.known = true
			p.answered = number
			p.took = time.Since(began)
			p.gate.changed()
		}
	})
}
