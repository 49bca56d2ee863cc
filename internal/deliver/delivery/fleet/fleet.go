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

// Step implements driver.Driver. It advances the absent sites, settles the broadcasts, and saves. It then rests, for
// longer the longer that took.
func (f *Fleet) Step(t *loop.Task) (err error) {
	node := f.dest.Node
	tasks := f.dest.Tasks
	began := time.Now()
	unsaved := 0
	for _, s := range f.sites.Sites() {
		s.CatchUpTo(node.Head)
		if f.connected[s.Name()] == nil && !tasks.Halting() && s.NeedsAdvance(f.dest.Spec.Topics, node.Head) {
			err = cmp.Or(err, f.advance(t, s))
		}
		if s.Ledger().Changed() {
			unsaved++
		}
	}

	err = errors.Join(err, tasks.Do(t, func(ctx context.Context) error {
		f.sites.Measure()
		return f.sites.SettleBroadcasts(ctx)
	}))
	if f.dest.Ledger.Changed() {
		node.Progressed.Notify()
	}
	if unsaved > 0 && f.worthSaving(unsaved) {
		f.saveSites()
	}
	if err == nil {
		tasks.Rest(t, max(node.TidyEvery, 4*time.Since(began)))
	}
	return err
}

// advance has a worker advance an absent site. If the site connects meanwhile, it starts afterwards.
func (f *Fleet) advance(t *loop.Task, s *sites.Site) error {
	f.advancing = s.Name()
	topics := f.dest.Spec.Topics
	err := f.dest.Tasks.Do(t, func(ctx context.Context) error { return s.Advance(ctx, topics) })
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
	f.dest.SaveSoon()
}
