// Package fleet has the driver of a destination with sites.
//
// Each site that is connected is a destination of its own, with the same driver as any link. A site that is away has
// no goroutine and no timer: the fleet's one task looks after its queue.
//
// All state here belongs to the loop.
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

// Workers is how many workers read and settle for all of a fleet's sites. None of them waits for the network.
const Workers = 16

// A site's progress takes about siteNoteBytes in the notes. So a small broadcast to a large fleet would take far
// more room in notes than in the message. Those notes therefore wait for as many bytes of messages, or for
// saveSitesEvery. After a crash, the sites' marks show what they had.
const (
	siteNoteBytes  = 256
	freeNoteBytes  = 1 << 10 // so much is saved at once, whatever the traffic
	saveSitesEvery = 5 * time.Minute
)

var fleetPaused = &gate.Obstacle{
	Detail:   "its destination is not sending",
	Cause:    "Its destination is paused, or send_when does not hold.",
	NextStep: "Messages are kept. See `relay status`.",
}

// A Fleet is the driver.
type Fleet struct {
	dest  *driver.Destination
	sites *sites.Fleet

	open      bool                  // the driver has started, and is not halting
	connected map[string]*connected // by site
	sending   map[*connected]bool   // the sites that have a batch in memory
	advancing string                // the absent site whose queue a worker has
	pause     *gate.Obstacle        // what keeps every site from sending; nil if nothing does
	wireBytes uint64                // the bytes of the streams that the driver no longer uses

	quiet  driver.Quiet[sites.Version]
	expiry expiry

	unsaved     int       // how many sites had progress to save at the last step
	savedAt     time.Time // when the sites were last saved
	routedSince uint64    // about how many bytes of messages have come since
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

// Start implements driver.Forwarder.
func (f *Fleet) Start() {
	f.open = true
	f.sites.NoteChange() // A command may have changed any queue during the halt.
	f.GateChanged()
	for name := range f.dest.Node.Streams.All {
		f.StreamChanged(name)
	}
}

// Finish implements driver.Driver.
func (f *Fleet) Finish(*loop.Task) {
	f.open = false
	for name := range f.connected {
		f.StreamChanged(name)
	}
	f.saveSites()
}

// Asks implements driver.Driver.
func (f *Fleet) Asks() bool { return len(f.connected) > 0 }

// GateChanged implements driver.Driver. It passes a pause, and the switch for retry, on to the connected sites.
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

// Hurry implements driver.Driver.
func (f *Fleet) Hurry() {
	for _, c := range f.connected {
		c.link.AskNow()
		c.dest.Gate.RetryNow()
	}
}

// AskNow implements driver.Forwarder.
func (f *Fleet) AskNow() {
	for _, c := range f.connected {
		c.link.AskNow()
	}
}

// Resend implements driver.Forwarder.
func (f *Fleet) Resend() (n uint64) {
	for _, s := range f.sites.Sites() {
		n += s.Ledger().GiveUpCopied()
		f.wake(s)
	}
	f.sites.NoteChange()
	return n
}

// Describe implements driver.Driver.
func (f *Fleet) Describe(d *operate.Destination) {
	d.WireBytes = f.wireBytes
	for name, c := range f.connected {
		d.Fleet.Connected[name] = new(c.dest.Snapshot())
		d.WireBytes += c.wireBytes()
	}
}

// Committed wakes the sites that have new records, given the journal's head before those. Their cursors first move
// to that head, so that no site reads the traffic of others.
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

// Step implements driver.Driver. It does the fleet's upkeep, and then rests, for longer the longer that took. While
// nothing changes, it looks at no absent site.
func (f *Fleet) Step(t *loop.Task) error {
	for _, c := range f.connected {
		c.noteProgress()
	}
	version := f.sites.Version()
	changed := !f.quiet.At(version)
	more, err := f.expire(t, changed)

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

// upkeep advances the absent sites, and settles the broadcasts.
func (f *Fleet) upkeep(t *loop.Task) (err error) {
	node := f.dest.Node
	topics := f.dest.Spec.Topics
	f.unsaved = 0
	for _, s := range f.sites.Sites() {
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

// workOn gives a job on an absent site's queue to a worker. If the site connects meanwhile, it starts afterwards.
func (f *Fleet) workOn(t *loop.Task, s *sites.Site, job func(context.Context) error) error {
	f.advancing = s.Name()
	err := f.dest.Tasks.Do(t, job)
	f.advancing = ""
	f.StreamChanged(s.Name())
	return err
}

// worthSaving reports whether the progress of some sites should be saved now. On a full node that frees room.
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
