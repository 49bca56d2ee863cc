package gate_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/relay/relay/health"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/testkit/scripttest"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/retry"
)

// A check is a fake condition for a test script. The script sets its answer: "passes", "fails" or "hangs".
type check struct {
	mu     sync.Mutex
	answer string
	polls  int
}

func (c *check) run(ctx context.Context) error {
	c.mu.Lock()
	answer := c.answer
	c.polls++
	c.mu.Unlock()
	switch answer {
	case "hangs":
		<-ctx.Done()
		return ctx.Err()
	case "fails":
		return errors.New("it is false")
	}
	return nil
}

// A driver runs a test script's commands on one Gate, on the event loop. The gate's backoff starts at 10 s and doubles.
// Its checks are polled about every 2 s.
type driver struct {
	*scripttest.Script
	gate   *gate.Gate
	checks map[string]*check
	demand bool

	stopping bool // whether stop_when was true when the gate last reported a change
}

var checkNames = []string{"own", "send_when", "stop_when"}

// configure runs the script command "configure [own=ANSWER] [send_when=ANSWER] [stop_when=ANSWER]". It gives the gate
// the named checks, each with its first answer.
func (d *driver) configure(l scripttest.Line) {
	checks := gate.Checks{Interval: 2 * time.Second, Timeout: time.Minute}
	for i, to := range []*health.Check{&checks.Own, &checks.SendWhen, &checks.StopWhen} {
		if name := checkNames[i]; l.Has(name) {
			d.checks[name] = &check{answer: l.Text(name)}
			*to = health.Func(name, d.checks[name].run)
		}
	}
	d.gate.Configure(d.Context(), checks)
	d.retry(scripttest.Line{})
}

// now runs the script command "now [own=ANSWER] [send_when=ANSWER] [stop_when=ANSWER]". It changes what the named
// checks answer from now on.
func (d *driver) now(l scripttest.Line) {
	for name, c := range d.checks {
		c.mu.Lock()
		if l.Has(name) {
			c.answer = l.Text(name)
		}
		c.mu.Unlock()
	}
}

// retry runs the script command "retry [on|off|now]". It switches retries on or off, or ends the backoff timer.
func (d *driver) retry(l scripttest.Line) {
	if l.Word() == "now" {
		d.gate.RetryNow()
		return
	}
	d.gate.SetPolicy(retry.Policy{Enabled: l.Word() != "off", Initial: 10 * time.Second, Max: time.Hour})
}

// polls runs the script command "polls CHECK at_least=N". It prints whether the check has run since the last such
// command, and whether it ran at least N times.
func (d *driver) polls(l scripttest.Line) {
	c := d.checks[l.Word()]
	c.mu.Lock()
	defer c.mu.Unlock()
	switch least := max(l.Int("at_least"), 1); {
	case c.polls == 0:
		d.Say("none")
	case c.polls >= least:
		d.Say("at least %d", least)
	default:
		d.Say("fewer than %d", least)
	}
	c.polls = 0
}

// open runs the script command "open [why]". It prints whether a send may start. With "why" it also prints the cause.
func (d *driver) open(l scripttest.Line) {
	open, trial := d.gate.Open()
	var status api.Destination
	d.gate.Explain(&status)
	text := status.State + ": shut"
	if open {
		text = status.State + map[bool]string{false: ": open", true: ": open for a trial"}[trial]
	}
	if at := status.NextAttemptAt; at != nil && status.State == "backoff" {
		text += fmt.Sprint(" for ", time.Until(*at))
	}
	if d.gate.Stopping() {
		text += ", stopping"
	}
	if d.gate.Stopping() != d.stopping {
		text += ", and OnChange has not said so"
	}
	d.Say("%s", text)
	if l.Has("why") {
		d.Say("%s", status.Cause)
	}
}

func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) scripttest.Commands {
		l := loop.New(loop.Options{})
		d := &driver{Script: s, checks: map[string]*check{}}
		var running sync.WaitGroup
		running.Go(func() { _ = l.Run(s.Context()) })
		s.T.Cleanup(running.Wait)
		on := func(fn func()) {
			_, err := loop.Call(s.Context(), l, "script", func() bool { fn(); return true })
			s.Must(err)
		}
		on(func() {
			d.gate = gate.New(gate.Options{
				Loop:     l,
				Logger:   slog.New(slog.DiscardHandler),
				OnChange: func() { d.stopping = d.gate.Stopping() },
				OnDelay:  func(time.Duration) {},
				Demand:   func() bool { return d.demand },
				Retrying: func() bool { return false },
			})
		})
		commands := scripttest.Commands{
			"configure": d.configure, "now": d.now, "retry": d.retry, "polls": d.polls, "open": d.open,
			"backlog": func(l scripttest.Line) { d.demand = l.Word() != "empty" },
			"sending": func(scripttest.Line) { d.gate.Sending(true) },
			"failed":  func(l scripttest.Line) { d.gate.Failed(errors.New("refused"), l.Duration("retry_after")) },
			"permits": func(scripttest.Line) {
				permits, wait := d.gate.Permits()
				s.Say("%t, wait %s", permits, wait)
			},
			"succeeded": func(scripttest.Line) { d.gate.Succeeded() },
			"pause":     func(l scripttest.Line) { d.gate.SetPaused(l.Word() != "off") },
		}
		for name, command := range commands {
			commands[name] = func(l scripttest.Line) { on(func() { command(l) }) }
		}
		return commands
	})
}
