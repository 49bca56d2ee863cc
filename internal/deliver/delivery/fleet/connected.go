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

// The sites that are being sent to share fleetBytes of batches, but each may have at least siteBytes.
const (
	fleetBytes = 32 << 20
	siteBytes  = 32 << 10
)

// connected is a site that the fleet sends to. It is the link.Source of that site's link.
type connected struct {
	fleet *Fleet
	site  *sites.Site
	dest  *driver.Destination
	link  *link.Link

	to        *relay.Site
	bytesFrom uint64   // the stream's count of bytes when the site was started
	progress  progress // as of the fleet's last step
}

// A progress differs after a site has been sent anything, or has settled anything.
type progress struct {
	cursor uint64
	counts forward.Counts
}

// noteProgress changes the fleet's version if the site has made progress, which is not saved at once.
func (c *connected) noteProgress() {
	if now := (progress{c.dest.Queue.Cursor().Position, c.dest.Ledger.Counts()}); now != c.progress {
		c.progress = now
		c.fleet.sites.NoteChange()
	}
}

// StreamChanged starts or halts a site's link. The link runs for as long as the fleet does and the site has a stream.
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
	spec.Checks.SendWhen = nil // The fleet's own gate checks that, once for all its sites.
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

// disconnect is called once a site's link has halted. If the site has a newer stream, the link starts again.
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

// Prepare implements link.Source. It takes out of the queue what the site has not asked for.
func (c *connected) Prepare(t *loop.Task, sender *batch.Sender) (changed bool, err error) {
	c.site.CatchUpTo(c.dest.Node.Dir.Messages.Head())
	if !sender.UnderWay() {
		delete(c.fleet.sending, c)
	}
	head := c.dest.Node.Head.Position
	doubt := sender.Core().Trouble().Doubt
	for err == nil && c.Readable() < head && !c.dest.Tasks.Halting() {
		err = c.dest.Tasks.Complete(t, func(ctx context.Context) error { return c.site.Filter(ctx, doubt) })
		changed = true
	}
	return changed, err
}

// Readable implements link.Source.
func (c *connected) Readable() uint64 { return c.site.Filtered(c.dest.Spec.Topics) }

// MaxBytes implements link.Source. It returns the site's share of the fleet's memory.
func (c *connected) MaxBytes() int { return max(fleetBytes/max(len(c.fleet.sending), 1), siteBytes) }

// Adjust implements link.Source.
func (c *connected) Adjust(read *queue.Read) {
	c.fleet.sending[c] = true
	read.Bytes = min(read.Bytes, c.MaxBytes())
	read.Share = len(c.fleet.connected) > 1
}
