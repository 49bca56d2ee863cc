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
