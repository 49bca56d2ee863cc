package metrics

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func troubledSite(name string) api.Site {
	return api.Site{
		Name:      name,
		Invited:   true,
		LastHeard: new(time.Unix(1000, 0)),
		Pending:   7,
		Health:    &api.Health{Version: `0.1.0"} 9`, Full: true, Dead: 3, Stuck: []api.Stuck{{Destination: "till"}}},
		Trouble:   []string{api.TroubleFull, api.TroubleOld},
	}
}

func scrapeSites(t *testing.T, sites ...api.Site) string {
	w := httptest.NewRecorder()
	list := func(context.Context) ([]api.Site, error) { return sites, nil }
	SitesHandler(list).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics/sites", nil))
	require.Equal(t, http.StatusOK, w.Code)
	return w.Body.String()
}

func TestEachSiteHasItsSeries(t *testing.T) {
	revoked := troubledSite("revoked")
	revoked.Invited = false
	text := scrapeSites(t, troubledSite("store-1"), revoked, api.Site{Name: "silent", Invited: true, Connected: true})
	assert.Subset(t, strings.Split(text, "\n"), []string{
		`relay_site_full{site="store-1"} 1`,
		`relay_site_old{site="store-1"} 1`,
		`relay_site_dead_letters{site="store-1"} 3`,
		`relay_site_stuck_destinations{site="store-1"} 1`,
		`relay_site_info{site="store-1",version="0.1.0\"} 9"} 1`,
		`relay_site_last_heard_timestamp_seconds{site="store-1"} 1000`,
		`relay_site_pending_messages{site="revoked"} 7`,
		`relay_site_connected{site="silent"} 1`,
	})
	assert.Equal(t, 1, strings.Count(text, "relay_site_full{"), "only an invited site with a report has its health")
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestTheNodesOwnMetricsOnlyCountSites(t *testing.T) {
	assert.Subset(t, strings.Split(scrapeOf(t, status()), "\n"), []string{
		`relay_sites_in_trouble{trouble="full"} 1`,
		`relay_sites_in_trouble{trouble="stuck"} 2`,
		`relay_sites_in_trouble{trouble="dead"} 3`,
		`relay_sites_in_trouble{trouble="old"} 4`,
		`relay_sites_unreported 5`,
	})
}
