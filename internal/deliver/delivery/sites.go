package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/transport"
)

// rivalStands is how long status warns of two relays that receive under one name.
const rivalStands = 10 * time.Minute

// A takeover is when a site's open stream was last replaced by another process's.
type takeover struct {
	at    time.Time
	rival bool // and not merely the same relay, back from a power cut
}

// Attach implements transport.Sites. Of two streams under one name, the newer wins.
func (e *Engine) Attach(stream *transport.Downlink) {
	name := stream.Site
	e.Loop.Post("site", func() {
		if old := e.Streams[name]; old != nil {
			if old.Run != stream.Run && old.Context().Err() == nil {
				e.takeovers[name] = takeover{
					time.Now(),
					old.Node != stream.Node || time.Since(e.takeovers[name].at) < rivalStands,
				}
			}
			old.Drop(errors.New("a newer stream has taken its place"))
		}
		e.setStream(name, stream)
		context.AfterFunc(stream.Context(), func() {
			e.Loop.Post("site", func() {
				e.Intake.HeardFrom(name, stream.Heard())
				if e.Streams[name] == stream {
					e.Logger.Debug("a site has left", "site", name, "cause", context.Cause(stream.Context()))
					e.setStream(name, nil)
				}
			})
		})
	})
}

func (e *Engine) setStream(name string, stream *transport.Downlink) {
	e.Streams[name] = stream
	if stream == nil {
		delete(e.Streams, name)
	}
	for _, d := range e.destinations {
		if f := d.sites(); f != nil {
			f.reconcile(name)
		}
	}
}

// Heard takes in a batch from a relay that holds an invite, before it is routed.
func (e *Engine) Heard(site string, b *envelope.Batch) {
	_ = e.roster.find(site) // its token has just been read there
	for _, l := range e.roster.listings() {
		if q := l.Site(site); q != nil && q.IsNews(b.Node, b.Receives) {
			node := b.Node
			receives := b.Receives
			e.Loop.Post("site", func() {
				if e.Streams[site] == nil {
					q.Heard(node, receives)
				}
			})
		}
	}
}

// RefreshSites reads the invites. A new site has its queues, and a revoked one has lost its stream, when it returns.
func (e *Engine) RefreshSites(ctx context.Context) error {
	if err := e.roster.refresh(); err != nil || !e.roster.changed.Swap(false) {
		return err
	}
	names, _ := e.roster.invites.Invited(false)
	return errors.Join(e.Dir.Messages.Sync(), e.On(ctx, "sites", func() { e.dropStreams(names) }))
}

// dropStreams ends the streams of the sites that are no longer invited, or no longer any destination's.
func (e *Engine) dropStreams(invited []string) {
	for name, stream := range e.Streams {
		if _, found := slices.BinarySearch(
			invited,
			name,
		); !found ||
			!slices.ContainsFunc(e.roster.listings(), func(l listing) bool { return l.Has(name) }) {
			stream.Drop(errors.New("it is no longer a site"))
			e.setStream(name, nil)
		}
	}
}

// watchInvites notices those that another process makes. The invites report their own errors.
func (e *Engine) watchInvites(t *loop.Task) {
	for t.Sleep(e.TidyEvery) == nil {
		if len(e.roster.listings()) > 0 {
			_ = e.Chore(t, e.RefreshSites)
		}
	}
}

// Sites describes each site.
func (e *Engine) Sites(ctx context.Context) ([]api.Site, error) {
	s, err := e.snapshot(ctx)
	if err != nil {
		return nil, err
	}
	invited, err := e.roster.invites.Invited(false)
	if err != nil {
		return nil, fmt.Errorf("cannot read the invites: %w", err)
	}
	return e.operator.Sites(s, invited), nil
}
