// Package fleet has the driver of a destination with sites. A fleet is all the sites of one such destination.
//
// Each connected site is a destination of its own, with the same driver as any link. A disconnected site has no
// goroutine and no timer: the fleet's single task maintains its queue.
//
// Only code on the event loop may use the state in this package.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/loop"
)

// Workers is the number of workers that all sites of one destination share, for reading batches and applying receipts.
// These workers never wait for the network.
const Workers = 16

// Saving one site's progress writes about siteNoteBytes to the journal. For a small message to many sites, that would
// take far more room than the message itself. So the sites' progress is saved only once as many bytes of messages have
// arrived as the save would write, or after saveSitesEvery. If a crash loses unsaved progress, each site's mark shows
// which messages the site already has.
const (
	siteNoteBytes  = 256
	freeNoteBytes  = 1 << 10 // a save of up to this many bytes does not wait for messages to arrive
	saveSitesEvery = 5 * time.Minute
)

var fleetPaused = &gate.Obstacle{
	Detail:   "its destination is not sending",
	Cause:    "Its destination is paused, or send_when does not hold.",
	NextStep: "Messages are kept. See `relay status`.",
}

// A Fleet is the driver of a destination that sends to sites. It runs one link for each connected site.
type Fleet struct {
	dest  *driver.Destination
	sites *sites.Fleet

	open      bool                  // set from Start until Finish; sites get a link only while it is set
	connected map[string]*connected // the connected sites, by name
	sending   map[*connected]bool   // the sites that have a batch in memory
	advancing string                // the disconnected site whose queue a worker is changing now, or ""
	pause     *gate.Obstacle        // the reason why no site may send, such as a pause; nil if sites may send
	wireBytes uint64                // the network bytes that were carried for sites whose links have since stopped

	quiet  driver.Quiet[sites.Version]
	expiry expiry
	ends   uint64 // the state.Progress.Ends for which the connected sites were last woken

	unsaved     int       // how many sites had unsaved progress when upkeep last ran
	savedAt     time.Time // when the sites were last saved
	routedSince uint64    // about how many bytes of messages for the sites have arrived since savedAt
}

// New returns the driver of a destination with sites.
func New(dest *driver.Destination) *Fleet {
	return &Fleet{
		dest:      dest,
		sites:     dest.Node.Roster.Fleet(dest.Name),
		connected: map[string]*connected{},
		sending:   map[*connected]bool{},
		savedAt:   time.Now(),
	}
}

// Start starts a link for each site that has an open stream. It implements driver.Forwarder.
func (f *Fleet) Start() {
	f.open = true
	f.sites.NoteChange() // An operator's command may have changed any queue while the driver was stopped.
	f.GateChanged()
	for name := range f.dest.Node.Streams.All {
		f.StreamChanged(name)
	}
}

// Finish stops the links of all connected sites, and saves every site's progress. It implements driver.Driver.
func (f *Fleet) Finish(*loop.Task) {
	f.open = false
	for name := range f.connected {
		f.StreamChanged(name)
	}
	f.saveSites()
}

// Asks reports whether any site is connected, in which case the driver may need to contact sites even with no message
// to send. It implements driver.Driver.
func (f *Fleet) Asks() bool { return len(f.connected) > 0 }

// GateChanged passes two settings of the destination on to each connected site: whether sending is allowed, and whether
// retry is on. It implements driver.Driver.
func (f *Fleet) GateChanged() {
	f.pause = nil
	if !f.dest.Gate.Allows() {
		f.pause = fleetPaused
	}
	retry := f.dest.Gate.Policy().Enabled
	for _, c := range f.connected {
		c.dest.Gate.SetObstacle(f.pause)
		if c.dest.Gate.Policy().Enabled != retry {
			c.dest.SetRetry(retry)
		}
	}
}

// Hurry ends the backoff of each connected site, and asks each for receipts. It implements driver.Driver.
func (f *Fleet) Hurry() {
	for _, c := range f.connected {
		c.link.AskNow()
		c.dest.Gate.RetryNow()
	}
}

// AskNow asks every connected site for receipts at once. It implements driver.Forwarder.
func (f *Fleet) AskNow() {
	for _, c := range f.connected {
		c.link.AskNow()
	}
}

// Resend marks the unsettled messages of every site to be sent again, and returns their number. It implements
// driver.Forwarder.
func (f *Fleet) Resend() (n uint64) {
	for _, s := range f.sites.Sites() {
		n += s.Ledger().GiveUpCopied()
		f.wake(s)
	}
	f.sites.NoteChange()
	return n
}

// Describe adds the state of each connected site, and the total network bytes, to the destination's status. It
// implements driver.Driver.
func (f *Fleet) Describe(d *operate.Destination) {
	d.WireBytes = f.wireBytes
	for name, c := range f.connected {
		d.Fleet.Connected[name] = new(c.dest.Snapshot())
		d.WireBytes += c.wireBytes()
	}
}

// Committed wakes the sites for which new records have been committed. before is the end of the journal before that
// commit. Each such site first moves its cursor to that end, if it has no earlier records, so that it does not read
// through other sites' messages.
func (f *Fleet) Committed(before journal.Head) {
	totals := f.dest.Node.Head.Totals
	for route := range totals.ChangedSince(before.Totals) {
		destination, name := routing.SplitRoute(route)
		if destination != f.dest.Name {
			continue
		}
		f.routedSince += totals.Of(route).Minus(before.Totals.Of(route)).Weight()
		woken := f.sites.Sites()
		if name != "" {
			woken = nil
			if s := f.sites.Site(name); s != nil {
				woken = []*sites.Site{s}
			}
		}
		for _, s := range woken {
			s.CatchUpTo(before)
			f.wake(s)
		}
	}
}

func (f *Fleet) wake(s *sites.Site) {
	if c := f.connected[s.Name()]; c != nil {
		c.dest.Tasks.Wake.Notify()
	}
}

// Step expires old messages, maintains the queues of disconnected sites, and saves progress. It then pauses for at
// least four times as long as the maintenance took. While nothing changes, it does not examine the disconnected sites.
// It implements driver.Driver.
func (f *Fleet) Step(t *loop.Task) error {
	for _, c := range f.connected {
		c.noteProgress()
	}
	stateErr := f.advanceState(t)
	version := f.sites.Version()
	changed := !f.quiet.At(version)
	more, err := f.expire(t, changed)
	err = errors.Join(stateErr, err)

	began := time.Now()
	if changed || f.sites.Version() != version {
		err = errors.Join(err, f.upkeep(t))
	}
	if f.unsaved > 0 && f.worthSaving(f.unsaved) {
		f.saveSites()
	}
	if err != nil {
		f.quiet.Reset()
	} else if !more {
		f.dest.Tasks.Rest(t, max(f.dest.Node.TidyEvery, 4*time.Since(began)))
	}
	return err
}

// upkeep moves each disconnected site's queue past the records that the site does not need. It then finishes each
// broadcast (a message to all sites) that no site needs any more.
func (f *Fleet) upkeep(t *loop.Task) (err error) {
	node := f.dest.Node
	topics := f.dest.Spec.Topics
	f.unsaved = 0
	for _, s := range f.sites.Sites() {
		err = cmp.Or(err, f.pruneAbsent(t, s))
		s.CatchUpTo(node.Head)
		if f.mayWorkOn(s) && s.NeedsAdvance(topics, node.Head) {
			advance := func(ctx context.Context) error { return s.Advance(ctx, topics) }
			err = cmp.Or(err, f.workOn(t, s, advance))
		}
		if s.Ledger().Changed() {
			f.unsaved++
		}
	}

	err = errors.Join(err, f.dest.Tasks.Do(t, func(ctx context.Context) error {
		defer f.sites.Measure()
		f.sites.ForgetSettledValues()
		return f.sites.SettleBroadcasts(ctx)
	}))
	if f.dest.Ledger.Changed() {
		node.Progressed.Notify()
	}
	return err
}

func (f *Fleet) mayWorkOn(s *sites.Site) bool {
	return f.connected[s.Name()] == nil && !f.dest.Tasks.Halting()
}

// workOn runs a job that changes a disconnected site's queue, and waits for the job. If the site connects meanwhile,
// its link starts only after the job has finished.
func (f *Fleet) workOn(t *loop.Task, s *sites.Site, job func(context.Context) error) error {
	f.advancing = s.Name()
	err := f.dest.Tasks.Do(t, job)
	f.advancing = ""
	f.StreamChanged(s.Name())
	return err
}

// worthSaving reports whether to save the sites' progress now, given how many sites have unsaved progress. It is always
// true when the node's storage is full, because saving lets the node free delivered messages.
func (f *Fleet) worthSaving(sites int) bool {
	return uint64(sites)*siteNoteBytes <= freeNoteBytes+f.routedSince ||
		time.Since(f.savedAt) >= saveSitesEvery ||
		f.dest.Node.Dir.Full(f.dest.Name) != nil
}

func (f *Fleet) saveSites() {
	for _, s := range f.sites.Sites() {
		if c := f.connected[s.Name()]; c != nil {
			c.dest.Save()
		} else {
			s.Save(journal.Notes{})
		}
	}
	f.savedAt = time.Now()
	f.routedSince = 0
	f.unsaved = 0
	f.dest.SaveSoon()
}
