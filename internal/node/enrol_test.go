package node_test

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/redistest"
)

// fleetShop is the config template of every shop of a fleet. Its arguments are the shop's name, its invites, and more
// keys for its link.
const fleetShop = quick + `name: %s
inbound: [{name: pay, topic: sales.paid, provider: none}]
destinations:
  - {name: hq, to: [%s], topics: ["sales.*"], receive: ["commands.*"]%s}
  - {name: till, sink: "file://$DIR/till", topics: ["commands.*"]}
`

func (r *relay) inviteWith(request api.InviteRequest) api.Invite {
	invite, err := r.Invite(r.t.Context(), request)
	require.NoError(r.t, err)
	return invite
}

func (r *relay) tokens() []api.Token {
	tokens, err := r.Invites(r.t.Context())
	require.NoError(r.t, err)
	return tokens
}

func (r *relay) awaitSales(ids ...string) {
	r.t.Helper()
	eventually(r.t, func() string { return fmt.Sprint(ids, ", and not ", r.ids("sales")) }, func() bool {
		return len(r.ids("sales")) >= len(ids)
	})
	require.Equal(r.t, ids, r.ids("sales"))
}

// awaitRefusal waits until a shop's status quotes head office's advice, beside the backlog that the shop keeps.
func (r *relay) awaitRefusal(advice string) {
	r.t.Helper()
	r.awaitFirst(advice, func(d api.Destination) bool { return d.Pending > 0 && strings.Contains(d.Cause, advice) })
}

// holding returns the node as a producer sees it that holds an invite.
func (r *relay) holding(invite string) *relay {
	u, err := url.Parse(invite)
	require.NoError(r.t, err)
	producer := *r
	producer.token = u.User.Username()
	return &producer
}

func saleLine(id string) string { return line(id, "topic", "sales.new") }

func TestShopsEnrolWithOneInvite(t *testing.T) {
	carriers := map[string]string{"stream": "", "post": ", carrier: post"}
	eachInVirtualTime(t, carriers, func(t *testing.T, carrier string) {
		hq := startHeadOffice(t, "", "")
		fleet := hq.invite("store-*")
		assert.Equal(
			t,
			http.StatusUnauthorized,
			hq.holding(fleet).post(saleLine("x")),
			"the invite itself sends nothing",
		)
		one := start(t, fleetShop, "store-1", fleet, carrier)
		one.send(saleLine("a"))
		hq.awaitSales("a")
		two := start(t, fleetShop, "store-2", fleet, carrier)
		hq.awaitConnected("store-2", true)
		hq.send(commandFor("c", "store-2"))
		two.awaitTill("c")
		assert.Contains(t, hq.read("sales"), `"origin":"store-1"`)
		assert.EqualValues(t, 1, hq.status().Refusals.Count)

		require.NoError(t, hq.Revoke(t.Context(), "store-*", ""))
		one.stop()
		hq.restart()
		tokens := hq.tokens()
		require.Len(t, tokens, 2)
		assert.NotNil(t, tokens[0].LastUsed, "the time outlasts a restart")
		one.start()
		one.send(saleLine("b"))
		hq.awaitSales("a", "b")
	})
}

func TestARefusedShopIsToldWhatToDoAndKeepsItsBacklog(t *testing.T) {
	type refusal struct{ name, expires, advice string }
	eachInVirtualTime(t, map[string]refusal{
		"expired":    {"store-2", "2s", "relay invite PATTERN"},
		"used_up":    {"store-2", "", "1 of 1 uses"},
		"wrong":      {"store-2", "", "the whole URL"},
		"bad_name":   {"depot", "", "set `name`"},
		"name_taken": {"store-1", "", "relay invite store-1 --rejoin"},
	}, func(t *testing.T, c refusal) {
		reason := t.Name()[strings.LastIndex(t.Name(), "/")+1:]
		hq := startHeadOffice(t, "", "")
		fleet := hq.inviteWith(api.InviteRequest{Name: "store-*", Uses: new(1), Expires: c.expires}).URL
		first := start(t, fleetShop, "store-1", fleet, "")
		hq.awaitConnected("store-1", true)
		first.stop()
		time.Sleep(2 * time.Second)
		if reason == "wrong" {
			fleet = strings.Replace(hq.url(), "//", "//enrol-"+strings.Repeat("A", 26)+"@", 1)
		}

		shop := start(t, fleetShop, c.name, fleet, "")
		shop.send(saleLine("a"))
		shop.awaitRefusal(c.advice)
		status := hq.status()
		assert.Positive(t, status.Refusals.Reasons[reason])
		if reason == "wrong" {
			assert.Empty(t, status.Warnings, "anybody can send a wrong invite")
		} else {
			assert.Contains(t, fmt.Sprint(status.Warnings), c.advice)
		}

		mended := hq.inviteWith(api.InviteRequest{Name: c.name, Rejoin: reason == "name_taken"})
		require.NoError(t, shop.reload(fleetShop, c.name, mended.URL, ""))
		hq.awaitSales("a")
	})
}

func TestANewMachineRejoinsAndGetsTheQueue(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		fleet := hq.invite("store-*")
		old := start(t, fleetShop, "store-1", fleet, "")
		hq.awaitConnected("store-1", true)
		_, err := hq.Invite(t.Context(), api.InviteRequest{Name: "store-11", Rejoin: true})
		require.ErrorIs(t, err, api.ErrNotFound)

		hq.inviteWith(api.InviteRequest{Name: "store-1", Rejoin: true})
		hq.send(commandFor("c", "store-1"))
		old.send(saleLine("old"))
		old.awaitRefusal("has been revoked")
		next := start(t, fleetShop, "store-1", fleet, "")
		next.awaitTill("c")
		assert.Empty(t, old.ids("till"))

		// The old machine comes back with the printed invite, and keeps its place when its config is put back.
		next.stop()
		printed := hq.inviteWith(api.InviteRequest{Name: "store-1", Rejoin: true})
		require.NoError(t, old.reload(fleetShop, "store-1", printed.URL, ""))
		hq.awaitSales("old")
		require.NoError(t, old.reload(fleetShop, "store-1", fleet, ""))
		old.send(saleLine("again"))
		hq.awaitSales("old", "again")
	})
}

func TestNoShopEnrolsUnderANameThatHeadOfficeKnows(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		fleet := hq.invite("*")
		trusted := strings.Replace(hq.url(), "//", "//"+hq.token+"@", 1)
		for i, name := range []string{"depot", "forgotten"} {
			sender := start(t, quick+"name: %s\ndestinations: [{to: %q}]", name, trusted)
			sender.send(saleLine(fmt.Sprint(i)))
			sender.settle()
			sender.stop()
		}
		_, err := hq.Forget(t.Context(), "forgotten", false)
		require.NoError(t, err)
		for _, name := range []string{"hq", "depot", "forgotten"} {
			shop := start(t, fleetShop, name, fleet, "")
			shop.send(saleLine("x"))
			shop.awaitRefusal("is taken")
			shop.stop()
		}
	})
}

func TestShopsEnrolAgainAtAHeadOfficeWithAnOldBackupOfItsInvites(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		fleet := hq.invite("store-*")
		backup := hq.read("data/invites")
		shop := start(t, fleetShop, "store-1", fleet, "")
		hq.awaitConnected("store-1", true)

		hq.wipe()
		require.NoError(t, os.Mkdir(hq.path("data"), 0o700))
		require.NoError(t, os.WriteFile(hq.path("data/invites"), []byte(backup), 0o600))
		hq.start()
		shop.send(saleLine("a"))
		hq.awaitSales("a")
	})
}

func TestWhatASenderMayNotSendIsAForbiddenDeadLetter(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		fleet := hq.inviteWith(api.InviteRequest{Name: "store-*", Topics: []string{"sales.new", "sales.paid"}})
		shop := start(t, fleetShop, "store-1", fleet.URL, "")
		shop.send(saleLine("a"), line("b", "topic", "sales.void"), saleLine("c"), line("d", "topic", "sales.void"))
		require.Equal(t, http.StatusOK, shop.hook("pay", "{}", http.Header{}))
		hq.awaitDead(3)
		assert.Equal(t, http.StatusAccepted, hq.holding(hq.invite("store-1")).post(line("e", "topic", "sales.void")))
		hq.awaitDead(4)
		hq.awaitSales("a", "c")
		assert.Len(t, hq.search(api.Filter{Reason: api.Forbidden}), 4)
		shop.awaitFirst("the receipts", func(d api.Destination) bool { return d.RemoteDead == 3 && d.Delivered == 2 })
		assert.Equal(t, api.Forbidden, shop.search(api.Filter{ID: "b"})[0].Remote.Reason)

		result, err := hq.ReplayDead(t.Context(), api.Selection{All: true})
		require.NoError(t, err)
		assert.Zero(t, result.Count)
		assert.Contains(t, result.Warning, "--reason forbidden")
		assert.Zero(t, hq.run(hq.ReplayDead, api.Filter{Origin: "store-1"}))
		assert.Equal(t, 1, hq.run(hq.ReplayDead, api.Filter{ID: "d"}))
		hq.awaitSales("a", "c", "d")
		assert.Equal(t, 3, hq.run(hq.ReplayDead, api.Filter{Reason: api.Forbidden}))
		shop.settle()
	})
}

func TestOnlyANameInAFleetNeedsLeaveToPassOnWebhooks(t *testing.T) {
	type sender struct {
		name    string
		request api.InviteRequest
		dead    uint64
	}
	eachInVirtualTime(t, map[string]sender{
		"a site":            {request: api.InviteRequest{Name: "store-1"}, dead: 1},
		"a site with leave": {request: api.InviteRequest{Name: "store-1", Inbound: new(true)}},
		"an edge":           {request: api.InviteRequest{Name: "edge"}},
		"an enrolled edge":  {name: "edge-1", request: api.InviteRequest{Name: "edge-*"}, dead: 1},
		"edges with leave":  {name: "edge-1", request: api.InviteRequest{Name: "edge-*", Inbound: new(true)}},
	}, func(t *testing.T, c sender) {
		hq := startHeadOffice(t, "", "")
		edge := start(t, fleetShop, cmp.Or(c.name, c.request.Name), hq.inviteWith(c.request).URL, "")
		require.Equal(t, http.StatusOK, edge.hook("pay", "{}", http.Header{}))
		edge.awaitFirst("a receipt", func(d api.Destination) bool { return d.RemoteDead+d.Delivered == 1 })
		assert.Equal(t, c.dead, hq.status().Dead)
	})
}

func TestAWipedMemberAdmitsNobodyUntilItHasTheGroupsInvites(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	join := func() *relay {
		r := reserve(t)
		r.role = config.Secondary
		return r.startOn(`
auth: {share_invites: true}
dedupe: {redis: %q, group: hq}
destinations: [{sink: "file://$DIR/sales"}]`, redistest.As(redistest.Dedupe, redis.URL()))
	}
	answers := func(r *relay, invite string, want int) {
		t.Helper()
		eventually(t, func() string { return fmt.Sprint(want) }, func() bool {
			return r.holding(invite).post(saleLine("a")) == want
		})
	}
	a := join()
	b := join()
	answers(a, a.url(), http.StatusUnauthorized)
	kept := a.invite("kept")
	ended := a.invite("ended")
	answers(b, ended, http.StatusAccepted)
	require.NoError(t, b.Revoke(t.Context(), "ended", ""))
	answers(a, ended, http.StatusUnauthorized)

	redis.Kill()
	b.wipe()
	b.start()
	assert.Equal(t, http.StatusServiceUnavailable, b.holding(kept).post(saleLine("b")))
	assert.Equal(t, http.StatusServiceUnavailable, b.post(saleLine("b")))
	assert.Contains(t, fmt.Sprint(b.status().Warnings), "Invites are not being shared")
	assert.Equal(t, http.StatusAccepted, a.holding(kept).post(saleLine("b")))

	redis.RestartEmpty()
	answers(b, kept, http.StatusAccepted)
	assert.Equal(t, http.StatusUnauthorized, b.holding(ended).post(saleLine("b")))
	redis.RequireNoDenials()
}
