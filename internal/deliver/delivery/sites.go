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

// Addressable implements transport.Sites.
func (e *Engine) Addressable(m *envelope.Envelope) error {
	return e.node.Roster.Addressable(e.node.Intake, m)
}

// AdmitSite returns how long a send to a site may make no progress, or why the site gets nothing from this node.
func (e *Engine) AdmitSite(site string) (time.Duration, error) { return e.node.Roster.Admit(site) }

// FindSite gives a site that has just been invited its queues.
func (e *Engine) FindSite(site string) error { return e.node.Roster.Find(site) }

// Attach implements transport.Sites.
func (e *Engine) Attach(stream *transport.Downlink) {
	e.node.Loop.Post("site", func() {
		e.node.Streams.Add(stream)
		e.streamChanged(stream.Site)
		context.AfterFunc(stream.Context(), func() {
			e.node.Loop.Post("site", func() { e.detach(stream) })
		})
	})
}

// detach is called once a stream has ended.
func (e *Engine) detach(stream *transport.Downlink) {
	if len(e.node.Roster.Sites(stream.Site)) > 0 { // A forgotten site leaves no note.
		e.node.Intake.HeardFrom(stream.Site, stream.Heard())
	}
	if e.node.Streams.Remove(stream) {
		e.node.Logger.Debug("a site has left", "site", stream.Site, "cause", context.Cause(stream.Context()))
		e.streamChanged(stream.Site)
	}
}

func (e *Engine) streamChanged(site string) {
	for f := range e.destinations.fleets {
		f.StreamChanged(site)
	}
}

// dropStreams ends the streams of the sites that are no longer invited, or that no destination has any more.
func (e *Engine) dropStreams(invited func(site string) bool) {
	for name, stream := range e.node.Streams.All {
		if !invited(name) || len(e.node.Roster.Sites(name)) == 0 {
			stream.Drop(errors.New("it is no longer a site"))
			e.node.Streams.Remove(stream)
			e.streamChanged(name)
		}
	}
}

// Heard takes in a batch from a relay that holds an invite, before the batch is routed.
func (e *Engine) Heard(name string, b *envelope.Batch) {
	_ = e.node.Roster.Find(name) // The invites have just been read for its token, so this does not fail.
	node := b.Node
	receives := b.Receives
	for _, site := range e.node.Roster.Sites(name) {
		if !site.IsNews(node, receives) {
			continue
		}
		e.node.Loop.Post("site", func() {
			if e.node.Streams.Of(name) == nil { // An open stream says more exactly what the site wants.
				site.Heard(node, receives)
			}
		})
	}
}

// RefreshSites reads the invites. When it returns, a new site has its queues, and a revoked one has lost its stream.
func (e *Engine) RefreshSites(ctx context.Context) error {
	if err := e.node.Roster.Refresh(); err != nil || !e.node.Roster.Changed() {
		return err
	}
	names, _ := e.invites.Invited(false)
	invited := func(site string) bool {
		_, found := slices.BinarySearch(names, site)
		return found
	}
	return errors.Join(e.node.Dir.Messages.Sync(), e.node.On(ctx, "sites", func() { e.dropStreams(invited) }))
}

// watchInvites notices the invites that another process makes. The invites report their own errors.
func (e *Engine) watchInvites(t *loop.Task) {
	for t.Sleep(e.node.TidyEvery) == nil {
		if !e.node.Roster.Empty() {
			_ = e.node.Chore(t, e.RefreshSites)
		}
	}
}

// Sites describes each site.
func (e *Engine) Sites(ctx context.Context) ([]api.Site, error) {
	s, err := e.snapshot(ctx)
	if err != nil {
		return nil, err
	}
	invited, err := e.invites.Invited(false)
	if err != nil {
		return nil, fmt.Errorf("cannot read the invites: %w", err)
	}
	return e.operator.Sites(s, invited), nil
}
