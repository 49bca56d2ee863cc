package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/secure"
)

// Invite creates an invite: a URL with which a primary may send messages whose origin is name. base is the address at
// which the primary reaches this node. If base is empty, the URL has the listener's address, or the host's name when
// the node listens on every interface.
func (n *Node) Invite(ctx context.Context, name, base string) (api.Invite, error) {
	n.mu.Lock()
	cfg := n.config
	n.mu.Unlock()

	// Only a secondary may invite. After the first invite every request needs a token, so on a primary the local
	// producers that have no token would be refused.
	if cfg.Role != config.Secondary {
		const why = "this is a primary, and invites are made on the secondary that it sends to"
		return api.Invite{}, fmt.Errorf("%w: %s", api.ErrConflict, why)
	}
	if base == "" && cfg.TLS.Terminated {
		const why = "tls.terminated is set, so give the proxy's address with --url"
		return api.Invite{}, fmt.Errorf("%w: %s", api.ErrInvalid, why)
	}

	var pin []byte
	if n.producer.tls != nil && !cfg.TLS.Terminated {
		pin = n.producer.tls.Pin()
	}
	if base == "" {
		base = n.ownURL()
	}
	// Check the address (base) with a dummy token first, so that a bad address creates no invite.
	if _, err := secure.InviteURL(base, "token", pin); err != nil {
		return api.Invite{}, fmt.Errorf("%w: %w", api.ErrInvalid, err)
	}

	// Update the engine's list of sites before adding the invite, so that the new site does not get earlier messages
	// that were sent to all sites. The error is ignored: if the invites file cannot be read, the Invite call below
	// reports that.
	_ = n.RefreshSites(ctx)
	token, err := n.producer.invites.Invite(ctx, name)
	if err == nil {
		err = n.RefreshSites(ctx)
	}
	if errors.Is(err, secure.ErrBadName) {
		err = fmt.Errorf("%w: %w", api.ErrInvalid, err)
	}
	if err != nil {
		return api.Invite{}, err
	}

	n.log.Info("invited a primary", "origin", name)
	url, err := secure.InviteURL(base, token, pin)
	return api.Invite{Name: name, URL: url}, err
}

func (n *Node) ownURL() string {
	host, port, _ := net.SplitHostPort(n.Addr().String())
	if net.ParseIP(host).IsUnspecified() {
		host, _ = os.Hostname()
	}
	if n.producer.tls == nil {
		return "http://" + net.JoinHostPort(host, port)
	}
	return "https://" + net.JoinHostPort(host, port)
}

// Revoke cancels every invite that was made for name, so that their tokens no longer work.
func (n *Node) Revoke(ctx context.Context, name string) error {
	err := n.producer.invites.Revoke(ctx, name)
	if errors.Is(err, secure.ErrNotInvited) {
		return fmt.Errorf("%w: %w", api.ErrNotFound, err)
	}
	if err == nil {
		n.log.Info("revoked a primary", "origin", name)
		err = n.RefreshSites(ctx)
	}
	return err
}

// Forget removes a site or an origin from the node: it revokes the invites with that name, drops the site's queues, and
// removes the name from status. If messages still wait for the site, Forget fails, unless discard is set. With discard,
// those messages are dropped.
func (n *Node) Forget(ctx context.Context, name string, discard bool) (api.Result, error) {
	invited := false
	result, queued, err := n.ForgetSite(ctx, name, discard, func() error {
		names, err := n.producer.invites.Invited(true)
		invited = slices.Contains(names, name)
		if invited {
			return n.Revoke(ctx, name)
		}
		return err
	})
	if err != nil {
		return result, err
	}
	err = n.intake.Forget(name)
	// n.intake knows only the origins that have sent something. So "not found" is no error for a site that had an
	// invite or a queue, but has never sent anything.
	if (invited || queued) && errors.Is(err, api.ErrNotFound) {
		err = nil
	}
	return result, errors.Join(err, n.board.Forget(name))
}
