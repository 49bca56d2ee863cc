package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

// Sites describes each site, with its health. The sites in trouble come first.
func (n *Node) Sites(ctx context.Context) ([]api.Site, error) {
	all, err := n.Engine.Sites(ctx)
	n.board.Describe(all)
	return all, err
}

// siteHealth counts the invited sites by their health. It returns nil if there is none.
func (n *Node) siteHealth() *api.SiteHealth {
	// The error is ignored, because the store of invites reports it.
	invited, _ := n.producer.invites.Invited(false)
	if len(invited) == 0 {
		return nil
	}
	return n.board.Count(invited)
}

// callSite passes an admin request to one of this node's sites.
func (n *Node) callSite(site string, r *http.Request) (*http.Response, error) {
	invited, err := n.producer.invites.Invited(false)
	if err == nil && !slices.Contains(invited, site) {
		return nil, fmt.Errorf("%w: no invited site is named %.80q; `relay sites` lists them", api.ErrNotFound, site)
	}
	resp, err := n.link.CallSite(site, r)
	// A site that only sends, and that allows no admin requests, keeps no stream. It is not away: its report says why.
	health := n.board.Health(site)
	if errors.Is(err, transport.ErrSiteAway) && health != nil && health.Remote == api.RemoteOff {
		err = errors.Join(err, transport.ErrSiteRefuses)
	}
	return resp, err
}
