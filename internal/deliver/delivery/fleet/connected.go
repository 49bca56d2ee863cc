package fleet

import (
	"context"

	"github.com/relay/relay/internal/deliver/delivery/batch"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/delivery/link"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/sink/relay"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/transport"
)

// These constants limit the memory for batches. The sites that are being sent to share fleetBytes equally, but each
// site may always use siteBytes.
const (
	fleetBytes = 32 << 20
	siteBytes  = 32 << 10
)

// While more than manySites are being sent to, each has only one unanswered batch. Every batch takes some kilobytes of
// memory beyond its messages, so a burst of small broadcasts is cheaper as a few larger batches.
const manySites = 256

// connected is the state of one site that has an open stream. It implements link.Source, which tells the site's link
// which records it may read.
type connected struct {
	fleet *Fleet
	site  *sites.Site
	dest  *driver.Destination
	link  *link.Link

	to        *relay.Site
	bytesFrom uint64   // the stream's byte count when this site's link started
	progress  progress // the site's progress when Fleet.Step last checked it
	prunedTo  uint64   // under `keep: state`, the link may read up to this position
}

// A progress is a snapshot of a site's queue. Two snapshots differ if the site was sent a message, or settled a
// message, between them.
type progress struct {
	cursor uint64
	counts forward.Counts
}

// noteProgress checks whether the site has made progress since the last call. If so, it marks the sites as changed, so
// that the fleet's background task examines them. This is needed because a site's progress is not saved at once.
func (c *connected) noteProgress() {
	if now := (progress{c.dest.Queue.Cursor().Position, c.dest.Ledger.Counts()}); now != c.progress {
		c.progress = now
		c.fleet.sites.NoteChange()
	}
}

// StreamChanged starts or stops the link to the named site. The link must run exactly while the Fleet is running and
// the site has an open stream.
func (f *Fleet) StreamChanged(name string) {
	c := f.connected[name]
	site := f.sites.Site(name)
	stream := f.dest.Node.Streams.Of(name)
	wanted := f.open && site != nil && stream != nil
	switch {
	case c != nil && (!wanted || c.to.Downlink != stream):
		c.dest.Tasks.End()
	case c == nil && wanted && f.advancing != name:
		f.connect(site, stream)
	}
}

func (f *Fleet) connect(site *sites.Site, stream *transport.Downlink) {
	site.Ask(stream.Node, stream.Topics)
	f.dest.SaveSoon()

	c := &connected{
		fleet:     f,
		site:      site,
		dest:      f.dest.NewSite(site.Name()),
		to:        &relay.Site{Downlink: stream},
		bytesFrom: stream.Bytes(),
	}
	spec := *f.dest.Spec
	spec.Name = c.dest.Name
	spec.Sink = c.to
	spec.Sites = nil
	spec.Retry = f.dest.Gate.Policy()
	spec.Checks.SendWhen = nil // The parent destination checks send_when once for all its sites.
	spec.Address = site.Name
	c.dest.Adopt(&spec, site)
	c.link = link.NewSite(c.dest, c, f.sites.Keys())

	f.connected[site.Name()] = c
	f.dest.Gate.Poll()
	c.dest.Gate.SetObstacle(f.pause)

	fleetMayEnd := f.dest.Tasks.Add()
	c.dest.Tasks.OnEnd(func() {
		f.disconnect(c)
		fleetMayEnd()
	})
	c.dest.Start(func() driver.Driver { return c.link })
}

// disconnect cleans up once a site's link has stopped. If the site has opened a new stream meanwhile, disconnect starts
// a new link.
func (f *Fleet) disconnect(c *connected) {
	c.dest.Save()
	c.dest.Gate.Close()
	_ = c.to.Close()
	delete(f.connected, c.site.Name())
	delete(f.sending, c)
	f.wireBytes += c.wireBytes()
	f.sites.NoteChange()
	f.dest.SaveSoon()
	f.StreamChanged(c.site.Name())
}

func (c *connected) wireBytes() uint64 { return c.to.Bytes() - c.bytesFrom }

// Prepare removes from the site's queue the messages whose topics the site has not asked for. Under
// `keep: state`, it also adds the values that the site lacks, and removes the ones that have ended. It implements
// link.Source.
func (c *connected) Prepare(t *loop.Task, sender *batch.Sender) (changed bool, err error) {
	c.site.CatchUpTo(c.dest.Node.Dir.Messages.Head())
	if !sender.UnderWay() {
		delete(c.fleet.sending, c)
	}
	changed, err = c.fill(t, sender)
	if err == nil && c.dest.Spec.KeepState {
		var pruned bool
		pruned, err = c.prune(t, sender)
		changed = changed || pruned
	}

	head := c.dest.Node.Head.Position
	doubt := sender.Core().Trouble().Doubt
	for err == nil && c.site.Filtered(c.dest.Spec.Topics) < head && !c.dest.Tasks.Halting() {
		err = c.dest.Tasks.Complete(t, func(ctx context.Context) error { return c.site.Filter(ctx, doubt) })
		changed = true
	}
	return changed, err
}

// Readable returns the position up to which messages with unwanted topics have been removed from the site's queue. The
// link may read up to there. It implements link.Source.
func (c *connected) Readable() uint64 {
	filtered := c.site.Filtered(c.dest.Spec.Topics)
	if c.dest.Spec.KeepState {
		return min(filtered, c.prunedTo)
	}
	return filtered
}

// share returns this site's share of fleetBytes, the memory that all sites may use for batches.
func (c *connected) share() int { return max(fleetBytes/max(len(c.fleet.sending), 1), siteBytes) }

// MaxBytes returns the limit on the site's unanswered batches. It implements link.Source.
func (c *connected) MaxBytes() int {
	if len(c.fleet.sending) > manySites {
		return 0 // The first batch is always sent.
	}
	return c.share()
}

// Adjust limits a read to this site's share of the memory for batches, and counts the site as sending. It implements
// link.Source.
func (c *connected) Adjust(read *queue.Read) {
	c.fleet.sending[c] = true
	read.Bytes = min(read.Bytes, c.share())
	read.Share = len(c.fleet.connected) > 1
}
