package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
)

func TestABroadcastIsShownOnceWithTheSitesThatLackIt(t *testing.T) {
	t.Parallel()
	at := func(home, site, state string) admin.Match {
		return admin.Match{Message: api.Message{ID: "p1", Ref: home + "@shops:" + site, Site: site, State: state}}
	}
	groups := byRecord([]admin.Match{
		at("1", "s1", api.Delivered),
		at("1", "s10", api.Pending),
		at("1", "s2", api.Pending),
		at("2", "s1", api.Pending),
	})
	require.Len(t, groups, 2)
	var text strings.Builder
	p := newPage(&text)
	p.broadcast(groups[0])
	require.NoError(t, p.Flush())
	assert.Regexp(t, "^p1: delivered to 1 of 3 sites\n +pending +s2, s10\n", text.String())
}

func TestSitesNameTheirState(t *testing.T) {
	t.Parallel()
	queued := []string{"shops"}
	for want, s := range map[string]api.Site{
		"revoked":    {Destinations: queued},
		"connected":  {Invited: true, Connected: true, Destinations: queued},
		"away":       {Invited: true, Destinations: queued},
		"only sends": {Invited: true, Destinations: queued, Receive: []string{}},
	} {
		assert.Equal(t, want, siteState(s))
	}
}

func TestHeadOfficeFindsAndMendsASite(t *testing.T) {
	t.Parallel()
	hq := startDaemon(t, "secondary", "--sink", "stdout")
	invite := func(name string) string { return strings.TrimSpace(hq.ok("invite", name, "--url", "http://"+hq.url)) }
	invite("store-1")
	settings := "role: primary\nadmin: {remote: write}\nstorage: {min_free: 1000TiB}\n" +
		"destinations: [{name: hq, to: " + invite("store-2") + "}]"
	shop := startDaemon(t, "primary", "--name", "till-pc", "--config", writeFile(t, settings))

	require.Eventually(t, func() bool { return hq.status().SiteHealth.Full == 1 }, patience, poll)
	assert.Regexp(t, `TROUBLE\nstore-2 .* full.*\nstore-1 `, hq.ok("sites"))
	assert.Contains(t, hq.ok("status"), "SITES IN TROUBLE: 1 full")
	assert.Contains(t, hq.ok("sites", "store-2"), "relay status --at store-2")

	// The report can arrive before the site's stream has opened.
	require.Eventually(t, func() bool { return hq.start("status", "--at", "store-2").wait() == 0 }, patience, poll)
	status := hq.start("status", "--at", "store-2")
	require.Zero(t, status.wait())
	assert.Contains(t, status.stdout.String(), "till-pc")
	assert.Contains(t, status.stderr.String(), "Add --at store-2 to any command")
	hq.ok("pause", "--at", "store-2")
	assert.Equal(t, "paused", shop.status().Destinations[0].State)
	assert.Contains(t, hq.fails(1, "status", "--at", "store-9"), `no invited site is named "store-9"`)
}
