package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/invite"
	"github.com/relay/relay/internal/connect/secure"
)

// Invite creates an invite: a URL with which a primary may send under one name, or with which sites may enrol. If the
// request gives no address, the URL has the listener's address, or the host's name when the node listens on every
// interface.
func (n *Node) Invite(ctx context.Context, request api.InviteRequest) (made api.Invite, err error) {
	base, pin, err := n.inviteAddress(request.URL)
	if err != nil {
		return made, err
	}

	var token string
	n.FetchInvites(ctx)
	err = n.ChangeInvites(ctx, func(book *invite.Book) (err error) {
		known := book.Knows(request.Name) || n.NameInUse(request.Name)
		made, token, err = book.Invite(request, time.Now())
		if err == nil && request.Rejoin && !known {
			const text = "%w: no site is named %.80q, so it cannot rejoin; `relay sites` lists them"
			return fmt.Errorf(text, api.ErrNotFound, request.Name)
		}
		return err
	})
	if err != nil {
		return api.Invite{}, err
	}
	if request.Rejoin {
		n.link.Recheck()
	}

	n.log.Info("invited a primary", "origin", made.Name, "id", made.ID, "rejoin", request.Rejoin)
	made.URL, err = secure.InviteURL(base, token, pin)
	return made, err
}

// inviteAddress returns the address and the pin for an invite's URL. asked is the address that the operator gave, or
// "".
func (n *Node) inviteAddress(asked string) (base string, pin []byte, err error) {
	n.mu.Lock()
	cfg := n.config
	n.mu.Unlock()

	// Only a secondary may invite. After the first invite every request needs a token, so on a primary the local
	// producers that have no token would be refused.
	if cfg.Role != config.Secondary {
		const why = "this is a primary, and invites are made on the secondary that it sends to"
		return "", nil, fmt.Errorf("%w: %s", api.ErrConflict, why)
	}
	if asked == "" && cfg.TLS.Terminated {
		const why = "tls.terminated is set, so give the proxy's address with --url"
		return "", nil, fmt.Errorf("%w: %s", api.ErrInvalid, why)
	}

	if n.producer.tls != nil && !cfg.TLS.Terminated {
		pin = n.producer.tls.Pin()
	}
	base = asked
	if base == "" {
		base = n.ownURL()
	}
	// Check the address with a dummy token, so that a bad address creates no invite.
	if _, err := secure.InviteURL(base, "token", pin); err != nil {
		return "", nil, fmt.Errorf("%w: %w", api.ErrInvalid, err)
	}
	return base, pin, nil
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

// Invites lists the tokens that are not revoked.
func (n *Node) Invites(context.Context) ([]api.Token, error) {
	book, err := n.producer.invites.Book()
	if err != nil {
		return nil, fmt.Errorf("cannot read the invites: %w", err)
	}
	tokens := book.List(time.Now())
	for i := range tokens {
		tokens[i].LastUsed = n.producer.invites.Usage.Last(tokens[i].ID)
	}
	return tokens, nil
}

// Revoke ends the token with an id, or all of a name's tokens if id is empty.
func (n *Node) Revoke(ctx context.Context, name, id string) error {
	n.FetchInvites(ctx)
	err := n.ChangeInvites(ctx, func(book *invite.Book) error { return book.Revoke(name, id, time.Now()) })
	if err == nil {
		n.link.Recheck()
		n.log.Info("revoked a primary", "origin", name, "id", id)
	}
	return err
}

// Forget removes a site or an origin from the node: it revokes the invites with that name, drops the site's queues, and
// removes the name from status. If messages still wait for the site, Forget fails, unless discard is set. With discard,
// those messages are dropped.
func (n *Node) Forget(ctx context.Context, name string, discard bool) (api.Result, error) {
	invited := false
	n.FetchInvites(ctx)
	result, queued, err := n.ForgetSite(ctx, name, discard, func() error {
		names, err := n.producer.invites.Invited(true)
		invited = slices.Contains(names, name)
		switch {
		case invited:
			return n.Revoke(ctx, name, "")
		case err == nil && n.producer.invites.InUse() && n.NameInUse(name):
			// The node is about to lose its other traces of the name, and a fleet invite must still not take the name.
			return n.ChangeInvites(ctx, func(book *invite.Book) error {
				book.Reserve(name, time.Now())
				return nil
			})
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
