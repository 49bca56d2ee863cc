package node_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
)

// headOffice is the config template of a secondary with sites. The first argument adds keys to the destination "shops",
// and the second argument adds keys to the node.
const headOffice = quick + `name: hq
auth: {token: head-office-token}
destinations:
  - {name: shops, sites: ["store-*"], topics: ["prices.*", "commands.*"]%s}
  - {name: sales, sink: "file://$DIR/sales", topics: ["sales.*"]}
%s`

// shop is the config template of a site. Its arguments are the site's invites, the topics that it receives, and the URL
// of its sink.
const shop = quick + `destinations:
  - {name: hq, to: [%s], receive: [%s]}
  - {name: till, sink: %q, topics: ["prices.*", "commands.*"]}
`

const (
	both = `"prices.*", "commands.*"`
)

func startHeadOffice(t *testing.T, siteKeys, nodeKeys string) *relay {
	return reserveHeadOffice(t).startOn(headOffice, siteKeys, nodeKeys)
}

func reserveHeadOffice(t *testing.T) *relay {
	r := reserve(t)
	r.role = config.Secondary
	r.token = "head-office-token"
	return r
}

func (r *relay) invite(name string) string {
	invite, err := r.Invite(r.t.Context(), api.InviteRequest{Name: name})
	require.NoError(r.t, err)
	return invite.URL
}

// startShop runs a site whose sink is the file "till".
func startShop(t *testing.T, receive string, invites ...string) *relay {
	return start(t, shop, strings.Join(invites, ", "), receive, "file://$DIR/till")
}

func (r *relay) site(name string) api.Site {
	sites, err := r.Sites(r.t.Context())
	require.NoError(r.t, err)
	if i := slices.IndexFunc(sites, func(s api.Site) bool { return s.Name == name }); i >= 0 {
		return sites[i]
	}
	return api.Site{}
}

func (r *relay) awaitSite(name, what string, condition func(api.Site) bool) (s api.Site) {
	r.t.Helper()
	eventually(r.t, func() string { return fmt.Sprintf("%s: %+v", what, s) }, func() bool {
		s = r.site(name)
		return condition(s)
	})
	return s
}

func (r *relay) awaitConnected(name string, connected bool) {
	r.t.Helper()
	r.awaitSite(name, fmt.Sprint("connected to be ", connected), func(s api.Site) bool {
		return s.Connected == connected
	})
}

func (r *relay) awaitDeliveredTo(name string, n uint64) {
	r.t.Helper()
	r.awaitSite(name, fmt.Sprint(n, " delivered"), func(s api.Site) bool {
		return s.Delivered == n && s.Pending+s.Forwarded == 0
	})
}

func (r *relay) awaitTill(ids ...string) {
	r.t.Helper()
	eventually(r.t, func() string { return fmt.Sprint(ids, " at the till, and not ", r.ids("till")) }, func() bool {
		return len(r.ids("till")) >= len(ids)
	})
	require.Equal(r.t, ids, r.ids("till"))
}

// statesOf returns a message's state at each site.
func (r *relay) statesOf(id string) map[string]string {
	states := map[string]string{}
	for _, m := range r.search(api.Filter{ID: id}) {
		states[m.Site] = m.State
	}
	return states
}

func price(id string, fields ...string) string {
	return line(id, append(fields, "topic", "prices.set")...)
}

func commandFor(id, site string) string { return line(id, "topic", "commands.run", "to", site) }
