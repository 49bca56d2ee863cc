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

// Invite returns the URL with which a primary may send messages as the origin name. base is the address at which the
// primary reaches this node. If base is empty, the URL has the listener's address, or the host's name when the node
// listens on every interface.
func (n *Node) Invite(ctx context.Context, name, base string) (api.Invite, error) {
	n.mu.Lock()
	cfg := n.config
	n.mu.Unlock()

	// After the first invite every request needs a token, which would shut out a primary's local producers.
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
	// Check base with a dummy token first, so that a bad address creates no invite.
	if _, err := secure.InviteURL(base, "token", pin); err != nil {
		return api.Invite{}, fmt.Errorf("%w: %w", api.ErrInvalid, err)
	}

	// Bring the sites up to date first, so that the new site gets no broadcast from before its invite. If the invites
	// cannot be read, the next call reports the error.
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

// Revoke ends every invite of a name.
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

// Forget retires a site or an origin: it ends the name's invites, drops its queues, and removes it from status. It
// refuses while messages wait for the site, unless discard is set.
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
	// The intake does not know a site that has never sent anything, and that is no error.
	if (invited || queued) && errors.Is(err, api.ErrNotFound) {
		err = nil
	}
	return result, err
}
