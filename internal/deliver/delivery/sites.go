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

// Addressable returns an error if a message cannot reach the site that it is addressed to, or can reach no destination.
// It implements transport.Sites.
func (e *Engine) Addressable(m *envelope.Envelope) error {
	return e.node.Roster.Addressable(e.node.Intake, m)
}

// AdmitSite checks whether this node sends messages to a site, and returns an error if it does not. Otherwise it
// returns the send timeout: how long a send to the site may make no progress.
func (e *Engine) AdmitSite(site string) (time.Duration, error) { return e.node.Roster.Admit(site) }

// FindSite creates the queues for a site that has just been invited.
func (e *Engine) FindSite(site string) error { return e.node.Roster.Find(site) }

// HasSite reports whether any destination keeps a queue for a site.
func (e *Engine) HasSite(site string) bool { return len(e.node.Roster.Sites(site)) > 0 }

// Attach registers a stream that a site has opened, so that messages are sent to the site until the stream ends. It
// implements transport.Sites.
func (e *Engine) Attach(stream *transport.Downlink) {
	e.node.Loop.Post("site", func() {
		e.node.Streams.Add(stream)
		e.streamChanged(stream.Site)
		context.AfterFunc(stream.Context(), func() {
			e.node.Loop.Post("site", func() { e.detach(stream) })
		})
	})
}

// NoteNoUpgrade records that a proxy keeps a site from receiving. It implements transport.Sites.
func (e *Engine) NoteNoUpgrade(site string) {
	if e.HasSite(site) {
		e.node.Loop.Post("site", func() { e.node.Streams.NoteNoUpgrade(site) })
	}
}

// detach is called once a site's stream has ended. It records when the site was last heard from, and unregisters the
// stream.
func (e *Engine) detach(stream *transport.Downlink) {
	if len(e.node.Roster.Sites(stream.Site)) > 0 { // Record nothing for a site that an operator has removed.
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

// dropStreams closes the stream of each site that is no longer invited, or that no longer belongs to any destination.
func (e *Engine) dropStreams(invited func(site string) bool) {
	for name, stream := range e.node.Streams.All {
		if !invited(name) || len(e.node.Roster.Sites(name)) == 0 {
			stream.Drop(errors.New("it is no longer a site"))
			e.node.Streams.Remove(stream)
			e.streamChanged(name)
		}
	}
}

// Heard is called with each batch from an invited relay, before the batch is routed. If that relay is a site, Heard
// records its node id and whether it wants to receive messages.
func (e *Engine) Heard(name string, b *envelope.Batch) {
	// Ignore the error of Find. It fails only if the invites cannot be read, and they were just read to check the
	// sender's token.
	_ = e.node.Roster.Find(name)
	node := b.Node
	receives := b.Receives
	for _, site := range e.node.Roster.Sites(name) {
		if !site.IsNews(node, receives) {
			continue
		}
		e.node.Loop.Post("site", func() {
			// If the site has an open stream, ignore the batch: the stream says more exactly which messages the site
			// wants.
			if e.node.Streams.Of(name) == nil {
				site.Heard(node, receives)
			}
		})
	}
}

// RefreshSites reads the invites again. When it returns, each newly invited site has its queues, and the stream of each
// revoked site is closed.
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

// watchInvites is the task that periodically rereads the invites, because another process may have changed them. It
// ignores errors, because the store of invites reports them itself.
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
