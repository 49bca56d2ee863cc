package metrics

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/loop"
)

func status() api.Status {
	return api.Status{
		SiteHealth: &api.SiteHealth{Full: 1, Stuck: 2, Dead: 3, Old: 4, Unreported: 5},
		Role:       "secondary", Name: `a"b`, Version: "1", Accepted: 12, Duplicates: 3, Dead: 4,
		Storage: api.Storage{Bytes: 100, MaxBytes: 200, Error: "fsync failed"},
		Dedupe:  &api.Dedupe{Store: "redis", Evicted: 9},
		Destinations: []api.Destination{
			{
				Name:                 "hq",
				State:                "backoff",
				Pending:              7,
				OldestPendingSeconds: 41.5,
				Delivered:            5,
				WireBytes:            900,
				StoredBytes:          80,
				Full:                 "no room",
				Link:                 api.Link{Carrier: "stream", Forwarded: 3, Budget: &api.Budget{Bytes: 9}},
				Sites:                &api.Fleet{State: &api.Values{}},
			},
			{Name: "app", State: "ready", DeadBytes: 16, RefusesEverything: true, Inbox: &api.Inbox{Leased: 2}},
		},
		Sources: []api.Source{
			{Name: "orders", Kind: "postgres", State: "ready", Accepted: 9, Unsettled: 4},
			{Name: "camera", Kind: "dir", State: "ready", Unsettled: 3, Stuck: 1},
		},
		Inbound: []api.Inbound{{Name: "github", Refused: 1}},
		Origins: []api.Origin{{Name: "x", State: "silent", Backlog: 2}, {Name: "y", State: "silent", Backlog: 4}},
	}
}

// scrape returns the metrics of a node that has seen one event of each kind.
func scrape(t *testing.T, status func(context.Context) (api.Status, error)) string {
	m := New()
	m.Failed("hq")
	m.RetryDelay("hq", 2*time.Second)
	m.Deliveries("hq")(-time.Hour)
	m.DeadLetter("app", api.Refused, 4)
	m.Audited(api.OutcomeDone)
	m.Synced(time.Millisecond)
	stats := func() loop.Stats {
		return loop.Stats{Lag: 250 * time.Millisecond, Pools: []loop.PoolStats{{Name: "hq", Size: 8, Running: 2}}}
	}
	w := httptest.NewRecorder()
	m.Handler(status, stats).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, w.Code, w.Body.String())
	return w.Body.String()
}

func scrapeOf(t *testing.T, st api.Status) string {
	return scrape(t, func(context.Context) (api.Status, error) { return st, nil })
}

func TestScrapeShowsOneStatusAndTheEvents(t *testing.T) {
	calls := 0
	text := scrape(t, func(context.Context) (api.Status, error) { calls++; return status(), nil })
	assert.Equal(t, 1, calls)
	assert.Subset(t, strings.Split(text, "\n"), []string{
		`relay_up 1`,
		`relay_info{name="a\"b",role="secondary",version="1"} 1`,
		`relay_accepted_total 12`,
		`relay_duplicates_total 3`,
		`relay_dead_letters 4`,
		`relay_storage_full 0`,
		`relay_storage_failing 1`,
		`relay_dedupe_evicted_total{store="redis"} 9`,
		`relay_destination_state{destination="hq",state="backoff"} 1`,
		`relay_destination_state{destination="hq",state="ready"} 0`,
		`relay_pending_messages{destination="hq"} 7`,
		`relay_oldest_pending_seconds{destination="hq"} 41.5`,
		`relay_wire_bytes_total{destination="hq"} 900`,
		`relay_stored_bytes{destination="hq"} 80`,
		`relay_dead_bytes{destination="app"} 16`,
		`relay_destination_full{destination="hq"} 1`,
		`relay_destination_full{destination="app"} 0`,
		`relay_destination_refuses_everything{destination="app"} 1`,
		`relay_origins{state="silent"} 2`,
		`relay_origin_backlog_messages 6`,
		`relay_source_state{source="orders",state="ready"} 1`,
		`relay_source_accepted_total{source="orders"} 9`,
		`relay_source_unsettled_rows{source="orders"} 4`,
		`relay_attempts_total{destination="hq",outcome="failed"} 1`,
		`relay_retry_delay_seconds_sum{destination="hq"} 2`,
		`relay_delivery_latency_seconds_sum{destination="hq"} 0`,
		`relay_dead_letters_total{destination="app",reason="refused"} 4`,
		`relay_fsync_seconds_sum 0.001`,
		`relay_loop_lag_seconds 0.25`,
		`relay_pool_running{pool="hq"} 2`,
	})
	assert.Contains(t, text, "\ngo_goroutines ")
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestStalledNodeStillShowsItsLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := scrape(t,
			func(ctx context.Context) (api.Status, error) { <-ctx.Done(); return api.Status{}, ctx.Err() })
		assert.Subset(t, strings.Split(text, "\n"), []string{"relay_up 0", "relay_loop_lag_seconds 0.25"})
		assert.NotContains(t, text, "relay_accepted_total", "a zero would look like a reset")
	})
}

func TestWhatSitesHoldIsShownAsALinksIs(t *testing.T) {
	text := scrapeOf(t, api.Status{
		Destinations: []api.Destination{{Name: "shops", Sites: &api.Fleet{}, Link: api.Link{RemoteDead: 2}}},
	})
	assert.Contains(t, text, `relay_remote_dead_messages{destination="shops"} 2`)
	assert.NotContains(t, text, "relay_link_streams")
}

func TestStateIsShown(t *testing.T) {
	fleet := &api.Fleet{State: &api.Values{Keys: 7, Bytes: 90, Unsettled: 2}}
	text := scrapeOf(t, api.Status{Destinations: []api.Destination{{Name: "shops", Sites: fleet}}})
	assert.Subset(t, strings.Split(text, "\n"), []string{
		`relay_state_keys{destination="shops"} 7`,
		`relay_state_bytes{destination="shops"} 90`,
		`relay_state_unsettled_messages{destination="shops"} 2`,
	})
}

func TestOriginsAddNoSeries(t *testing.T) {
	many := status()
	for i := range 500 {
		many.Origins = append(many.Origins, api.Origin{Name: fmt.Sprint("store-", i), State: "active"})
	}
	assert.Equal(t, strings.Count(scrapeOf(t, status()), "\nrelay_"), strings.Count(scrapeOf(t, many), "\nrelay_"))
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile("../../../" + path)
	require.NoError(t, err)
	return string(text)
}

// distinct finds every match of a regular expression in a text. It returns the different values of the expression's
// first group, sorted.
func distinct(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func TestRulesAndPanelsUseOnlyRealMetrics(t *testing.T) {
	series := distinct(`\n(relay_\w+)`, scrapeOf(t, status()))
	for path, unmarshal := range map[string]func([]byte, any) error{
		"deploy/alerts.yaml":  yaml.Unmarshal,
		"deploy/grafana.json": json.Unmarshal,
	} {
		text := read(t, path)
		require.NoError(t, unmarshal([]byte(text), new(any)), path)
		used := distinct(`(relay_\w+)`, text)
		require.NotEmpty(t, used, path)
		assert.Subset(t, series, used, path)
	}
}

func TestDocsListEveryMetricAndAlert(t *testing.T) {
	docs := read(t, "docs/reference/metrics.md")
	served := scrapeOf(t, status()) + scrapeSites(t, troubledSite("store-1"))
	assert.Equal(t, distinct(`# TYPE (relay_\w+)`, served), distinct(`(relay_\w+)`, docs))
	assert.Equal(t, distinct(`alert: (\w+)`, read(t, "deploy/alerts.yaml")), distinct("`(Relay[A-Z]\\w+)`", docs))
}
