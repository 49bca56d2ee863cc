package delivery

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/loop"
)

const (
	// The sites that are being sent to share fleetBytes of batches, but each may have siteBytes.
	fleetBytes = 32 << 20
	siteBytes  = 32 << 10
	// fleetWorkers read and settle for all of them. None waits for the network.
	fleetWorkers = 16

	// A site's progress takes about siteNoteBytes, so a small broadcast to a large fleet would take far
	// more room in notes than in the message. Those notes wait for as many bytes of messages, or for
	// saveSitesEvery. After a crash, the sites' marks tell what they had.
	siteNoteBytes  = 256
	saveSitesEvery = 5 * time.Minute
)

// A fleet drives a destination with sites. Each site that is connected is a destination of its own, with
// the same sender as any link. One that is away is only a queue, which the fleet's one task tends.
type fleet struct {
	*driver.Destination
	sites *queue.Fleet

	open    bool // it is started, and not halting
	running map[string]*site
	tending string     // the site whose queue a worker has
	hold    *gate.Hold // on every site

	sending   map[*sender]bool
	wireBytes uint64 // of the streams that it no longer uses

	savedAt     time.Time
	routedSince uint64 // the weight of the messages since
}

// A site is one that a fleet sends to.
type site struct {
	*destination
	to        *sink.Site
	bytesFrom uint64
}

var fleetHeld = &gate.Hold{
	Detail:   "its destination is not sending",
	Cause:    "Its destination is paused, or send_when does not hold.",
	NextStep: "Messages are kept. See `relay status`.",
}

func newFleet(o *driver.Destination) *fleet {
	return &fleet{
		Destination: o, sites: o.Node.Queues.Fleet(o.Name), running: map[string]*site{},
		sending: map[*sender]bool{}, savedAt: time.Now(),
	}
}

func (f *fleet) start() {
	f.open = true
	f.GateChanged()
	for name := range f.Node.Streams {
		f.reconcile(name)
	}
}

func (f *fleet) Finish(*loop.Task) {
	f.open = false
	for name := range f.running {
		f.reconcile(name)
	}
	f.save()
}

func (f *fleet) Asks() bool { return len(f.running) > 0 }

func (f *fleet) GateChanged() {
	f.hold = fleetHeld
	if f.Gate.Allows() {
		f.hold = nil
	}
	for _, s := range f.running {
		s.Gate.Hold(f.hold)
		if enabled := f.Gate.Policy().Enabled; s.Gate.Policy().Enabled != enabled {
			s.applyRetry(&enabled)
		}
	}
}

// reconcile has a site's destination run for as long as the fleet does and the site has a stream.
func (f *fleet) reconcile(name string) {
	s := f.running[name]
	q := f.sites.Site(name)
	stream := f.Node.Streams[name]
	switch wanted := f.open && q != nil && stream != nil; {
	case s != nil && (!wanted || s.to.Downlink != stream):
		s.halt(false)
	case s == nil && wanted && f.tending != name:
		q.Ask(stream.Node, stream.Topics)
		f.startSite(name, &site{to: &sink.Site{Downlink: stream}, bytesFrom: stream.Bytes()})
		f.Unsaved = true
		f.Node.Progressed.Notify()
	}
}

func (f *fleet) startSite(name string, s *site) {
	spec := *f.Spec
	spec.Name = routing.SiteRoute(f.Name, name)
	spec.Sink = s.to
	spec.Sites = nil
	spec.Retry = f.Gate.Policy()
	spec.Checks.SendWhen = nil
	spec.Address = func() string { return name }
	s.destination = newDestination(f.Node, spec.Name, f)
	f.running[name] = s
	s.adopt(&spec, 0)
	f.Gate.Poll()
	s.Gate.Hold(f.hold)

	done := f.Tasks.Add()
	s.Tasks.OnEnd(func() {
		s.save()
		s.Gate.Close()
		_ = s.to.Close()
		delete(f.running, name)
		f.wireBytes = f.wireBytes + s.to.Bytes() - s.bytesFrom
		f.Unsaved = true
		f.Node.Progressed.Notify()
		f.reconcile(name)
		done()
	})
	s.start()
}

// show wakes the sites for which something has been committed. Their cursors first go to where the
// journal stood before, so that none reads the traffic of others.
func (f *fleet) show(before journal.Head) {
	head := f.Node.Head
	wake := func(q *queue.Queue) {
		q.CatchUpTo(before)
		if f.running[q.Site()] != nil {
			f.running[q.Site()].Tasks.Wake.Notify()
		}
	}
	for route := range head.Totals.ChangedSince(before.Totals) {
		destination, name := routing.SplitRoute(route)
		if destination != f.Name {
			continue
		}
		f.routedSince += head.Totals.Of(route).Minus(before.Totals.Of(route)).Weight()
		if q := f.sites.Site(name); q != nil {
			wake(q)
		} else if name == "" {
			for _, q := range f.sites.Queues() {
				wake(q)
			}
		}
	}
}

// step does the upkeep, and rests for longer the longer it took.
func (f *fleet) Step(t *loop.Task) error {
	began := time.Now()
	unsaved := 0
	var err error
	for _, q := range f.sites.Queues() {
		q.CatchUpTo(f.Node.Head)
		if f.running[q.Site()] == nil && !f.Tasks.Halting() && q.NeedsTending(f.Spec.Topics, f.Node.Head) {
			err = cmp.Or(err, f.tend(t, q))
		}
		if q.Changed() {
			unsaved++
		}
	}
	err = errors.Join(err, f.Tasks.Do(t, f.sites.Follow))
	if f.Queue.Changed() {
		f.Node.Progressed.Notify()
	}
	if unsaved > 0 &&
		(uint64(unsaved)*siteNoteBytes <= 1<<10+f.routedSince || time.Since(f.savedAt) >= saveSitesEvery || f.Node.Dir.Full(f.Name) != nil) {
		f.save()
	}
	if err == nil {
		f.Tasks.Rest(t, max(f.Node.TidyEvery, 4*time.Since(began)))
	}
	return err
}

func (f *fleet) tend(t *loop.Task, q *queue.Queue) error {
	f.tending = q.Site()
	defer func() {
		f.tending = ""
		f.reconcile(q.Site())
	}()
	topics := f.Spec.Topics
	return f.Tasks.Do(t, func(ctx context.Context) error { return q.Tend(ctx, topics) })
}

func (f *fleet) save() {
	for _, q := range f.sites.Queues() {
		if s := f.running[q.Site()]; s != nil {
			s.save()
		} else if q.Changed() {
			q.Save(journal.Notes{})
		}
	}
	f.savedAt = time.Now()
	f.routedSince = 0
	f.Unsaved = true
	f.Node.Progressed.Notify()
}

// share returns the bytes that one site may have under way.
func (f *fleet) share() int { return max(fleetBytes/max(len(f.sending), 1), siteBytes) }

// reader returns what reads a site's next batch, within the memory that the sites share.
func (f *fleet) reader(s *sender, r queue.Read) func(context.Context) (*queue.Batch, error) {
	f.sending[s] = true
	r.Bytes = min(r.Bytes, f.share())
	several := len(f.running) > 1
	return func(ctx context.Context) (*queue.Batch, error) {
		b, err := s.Queue.Read(ctx, r)
		if err == nil && several {
			b.Share()
		}
		return b, err
	}
}

func (f *fleet) Describe(d *operate.Destination) {
	d.WireBytes = f.wireBytes
	for name, s := range f.running {
		d.Fleet.Connected[name] = new(s.snapshot())
		d.WireBytes += s.to.Bytes() - s.bytesFrom
	}
}

// prepare does what a site's sender needs before it reads: its lane is synced, and it has only what it
// has asked for.
func (s *sender) prepare(t *loop.Task) error {
	s.Queue.CatchUp()
	if len(s.flight) == 0 {
		delete(s.fleet.sending, s)
	}
	if s.lane.fresh {
		if err := s.syncLane(t); err != nil {
			return err
		}
		s.lane.fresh = false
	}
	to := s.Node.Head.Position
	doubt := s.core.Trouble().Doubt
	for s.Queue.Sifted(s.Spec.Topics) < to && !s.Tasks.Halting() {
		if err := s.Tasks.Complete(t, func(ctx context.Context) error { return s.Queue.Sift(ctx, doubt) }); err != nil {
			return err
		}
		s.reread()
	}
	return nil
}
