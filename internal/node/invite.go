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

// Invite returns the URL with which a primary may send as name. base is where the primary reaches
// this node; if it is empty, the listener's address or else the host's name is used.
func (n *Node) Invite(ctx context.Context, name, base string) (api.Invite, error) {
	n.mu.Lock()
	cfg := n.config
	n.mu.Unlock()

	if cfg.Role != config.Secondary { // its producers would need tokens from then on
		return api.Invite{}, fmt.Errorf(
			"%w: this is a primary, and invites are made on the secondary that it sends to",
			api.ErrConflict,
		)
	}
	var pin []byte
	if n.producer.tls != nil && !cfg.TLS.Terminated {
		pin = n.producer.tls.Pin()
	}
	if base == "" && cfg.TLS.Terminated {
		return api.Invite{}, fmt.Errorf(
			"%w: tls.terminated is set, so give the proxy's address with --url",
			api.ErrInvalid,
		)
	}
	if base == "" {
		base = n.ownURL()
	}
	if _, err := secure.InviteURL(base, "token", pin); err != nil { // before an invite is spent on it
		return api.Invite{}, fmt.Errorf("%w: %w", api.ErrInvalid, err)
	}
	_ = n.RefreshSites(ctx) // so that it gets no earlier broadcast; Invite reports an error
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

// Forget retires a site or an origin: it ends its invites, drops its queues, and takes it out of status.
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
	if (invited || queued) && errors.Is(err, api.ErrNotFound) { // it has never sent
		err = nil
	}
	return result, err
}
