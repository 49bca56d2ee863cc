package driver

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/relay/relay/health"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/loop"
)

// NewDestination returns a destination with its own pool of workers. The destination has no settings until Adopt is
// called.
func NewDestination(n *Node, name string) *Destination {
	log := n.Logger.With("destination", name)
	d := newDestination(n, name, n.Loop.NewPool(name, 1), log, log)
	d.Owner = d
	return d
}

// NewSite returns the destination for one of d's sites. The new destination shares d's workers, and has no settings
// until Adopt is called.
func (d *Destination) NewSite(site string) *Destination {
	// A site's changes of state are not logged, because sites connect and disconnect often. `relay sites` shows their
	// states.
	silent := slog.New(slog.DiscardHandler)
	s := newDestination(d.Node, routing.SiteRoute(d.Name, site), d.Tasks.Pool, d.Log.With("site", site), silent)
	s.Owner = d
	return s
}

func newDestination(n *Node, name string, pool *loop.Pool, log, gateLog *slog.Logger) *Destination {
	label := routing.Owner(name)
	ledger := n.Ledgers.Ledger(name)
	d := &Destination{
		Node:      n,
		Tasks:     NewTasks(n.Loop, pool, log),
		Name:      name,
		Label:     label,
		Log:       log,
		Queue:     ledger.Queue(),
		Ledger:    ledger,
		State:     DecodeState(n.Dir.Messages.Note(notekey.Destination + name)),
		Delivered: n.Events.Deliveries(label),
	}
	d.saved = d.State
	d.Gate = gate.New(gate.Options{
		Name:     label,
		Loop:     n.Loop,
		Logger:   gateLog,
		OnChange: d.gateChanged,
		Demand:   d.wantsToSend,
		Retrying: func() bool { return d.Queue.Parked().Count[parked.Retrying] > 0 },
		OnDelay:  func(delay time.Duration) { n.Events.RetryDelay(label, delay) },
	})
	return d
}

// Adopt gives the destination its settings, spec, and the backlog to read from. If spec differs from the current spec,
// the destination's tasks must be stopped first, and Adopt drops the current driver.
func (d *Destination) Adopt(spec *Spec, backlog Backlog) {
	old := d.Spec
	wait := d.State.Wait()
	// With the same spec, jobs may be running on workers. They read the fields below, so do not write them then.
	if old != spec {
		d.Spec = spec
		d.Backlog = backlog
		d.Driver = nil
		d.Pace = nil
		if spec.Rate > 0 {
			d.Pace = rate.NewLimiter(rate.Limit(spec.Rate), int(min(max(spec.Rate/10, 1), 1<<20)))
		}
		d.Gate.SetObstacle(nil)
	}
	d.Gate.SetPolicy(spec.Retry)
	d.Gate.SetPaused(d.State.Paused)

	switch {
	case old == nil && wait > 0:
		d.Gate.Failed(errors.New("the receiver asked for a pause, with Retry-After, before the restart"), wait)
	case old == nil || old == spec || d.Gate.Failures() == 0 || !spec.Retry.Enabled:
	case d.Gate.NotBefore().IsZero() || old.Address() != spec.Address():
		d.Gate.RetryNow() // Retry at once, because the new settings may fix the failure.
	}
	d.Queue.CatchUp()
}

// SetRetry switches retry on or off, until the destination's settings are next applied.
func (d *Destination) SetRetry(enabled bool) {
	policy := d.Spec.Retry
	policy.Enabled = enabled
	d.Gate.SetPolicy(policy)
}

// Start starts the destination's tasks, and returns true. If they are already running, it does nothing and returns
// false. If the destination has no driver, Start creates one with newDriver.
func (d *Destination) Start(newDriver func() Driver) bool {
	if !d.Tasks.Begin() {
		return false
	}
	if d.Driver == nil {
		d.Driver = newDriver()
	}
	d.Gate.Configure(d.Tasks.Context(), d.checks())
	yielder, _ := d.Driver.(Yielder)
	d.work(d.Name+"/send", d.Driver.Step, yielder, d.Driver.Finish)
	if f, ok := d.Driver.(Forwarder); ok {
		f.Start()
	}
	return true
}

func (d *Destination) wantsToSend() bool {
	c := d.Queue.Counts()
	return (d.Driver != nil && d.Driver.Asks()) || c.Pending().Count > c.Parked.Count[parked.Delayed]
}

func (d *Destination) gateChanged() {
	d.Tasks.Wake.Notify()
	if d.Driver != nil {
		d.Driver.GateChanged()
	}
	d.State.Obey(d.Gate.NotBefore())
	if d.State != d.saved {
		d.Node.Progressed.Notify()
	}
}

// Save stores the destination's progress, its State and its driver's state as journal notes (small key-value pairs). It
// reports whether anything had changed. The notes reach the disk with the journal's next commit.
func (d *Destination) Save() bool {
	notes := journal.Notes{}
	if d.State != d.saved {
		notes[notekey.Destination+d.Name] = d.State.Encode()
		d.saved = d.State
	}
	if n, ok := d.Driver.(Noter); ok {
		n.Note(notes)
	}
	if len(notes) == 0 && !d.unsaved && !d.Ledger.Changed() {
		return false
	}
	d.Backlog.Save(notes)
	d.unsaved = false
	return true
}

// SaveSoon asks the engine to save the destination's state to disk soon, even if the destination has made no progress
// in its queue.
func (d *Destination) SaveSoon() {
	d.unsaved = true
	d.Node.Progressed.Notify()
}

// Snapshot returns the destination's state, for status and for commands.
func (d *Destination) Snapshot() operate.Destination {
	s := operate.Destination{
		Name:            d.Name,
		Traits:          d.Spec.Traits(),
		Address:         d.Spec.Address(),
		WireBytes:       d.Spec.WireBytes(),
		Timeout:         d.Spec.Timeout,
		Rate:            d.Spec.Rate,
		Bandwidth:       d.Spec.Bandwidth,
		MaxPendingBytes: d.Spec.MaxPendingBytes,
		DropOldest:      d.Spec.Overflow != nil,
		UnderWay:        d.underWay,
		RetryEnabled:    d.Gate.Policy().Enabled,
		Counts:          d.Ledger.Counts(),
		Unanswered:      d.Unanswered,
		Throttled:       d.Throttled,
		Trouble:         d.Tasks.Trouble,
		RecheckErr:      d.RecheckErr,
		Losses:          d.State.Losses,
	}
	if d.Spec.Sites != nil {
		s.Fleet = &operate.Fleet{Sites: d.Node.Roster.Fleet(d.Name), Connected: map[string]*operate.Destination{}}
	}
	d.Gate.Explain(&s.Gate)
	if d.Driver != nil {
		d.Driver.Describe(&s)
	}
	return s
}

// checks returns the checks that decide whether the destination may send. These are Spec.Checks and, for a remote sink,
// the sink's built-in health check.
func (d *Destination) checks() gate.Checks {
	checks := d.Spec.Checks
	if !d.Spec.Traits().Remote {
		return checks
	}
	to := d.Spec.Sink
	check := to.Check
	if d.Spec.IsRelay() {
		check = func(ctx context.Context) error { return d.Node.Intake.LinkChecked(d.Name, to.Check(ctx)) }
	}
	checks.Own = health.Func("health check", check)
	return checks
}
