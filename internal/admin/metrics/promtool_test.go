package metrics

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/loop"
)

// A node is a fake node's status and event counts. The tests turn them into real metrics, and run the alert rules and
// the Grafana panels' queries on those metrics.
type node struct {
	api.Status
	*Metrics
	hq   *api.Destination
	loop loop.Stats
	err  error
}

func healthyNode() *node {
	n := &node{Metrics: New(), loop: loop.Stats{Pools: []loop.PoolStats{{Name: "hq", Size: 8}}}, Status: api.Status{
		// Storage is nearly full, but only with delivered messages that can be dropped.
		Storage:    api.Storage{Bytes: 90, MaxBytes: 100, FreeBytes: 1 << 40},
		SiteHealth: &api.SiteHealth{Unreported: 1},
		Dedupe: &api.Dedupe{
			Store: "redis",
		},
		Destinations: []api.Destination{
			{
				Name:  "hq",
				State: "ready",
				Link:  api.Link{Carrier: "stream", Budget: &api.Budget{Bytes: 100, LeftBytes: 50}},
			},
		},
	}}
	n.hq = &n.Destinations[0]
	return n
}

// series returns the input series for promtool, as if the node were scraped once a minute. Each gauge keeps its current
// value. Each counter grows by its current value every minute.
func (n *node) series(t *testing.T, minutes int) (input []map[string]string) {
	w := httptest.NewRecorder()
	status := func(context.Context) (api.Status, error) { return n.Status, n.err }
	stats := func() loop.Stats { return n.loop }
	n.Handler(status, stats).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	isGauge := false
	for line := range strings.Lines(w.Body.String()) {
		if strings.HasPrefix(line, "# TYPE") {
			isGauge = strings.HasSuffix(line, " gauge\n")
		}
		if !strings.HasPrefix(line, "relay_") {
			continue
		}
		series, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		value, err := strconv.ParseFloat(text, 64)
		require.NoError(t, err)
		values := fmt.Sprintf("0+%fx%d", value, minutes)
		if isGauge {
			values = fmt.Sprintf("%f+0x%d", value, minutes)
		}
		name, labels, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
		input = append(input,
			map[string]string{"series": name + `{job="relay",instance="n1",` + labels + "}", "values": values})
	}
	return input
}

// expect returns a test for promtool. After the given number of minutes, each query must give one sample with the value
// 1 for each of its listed label sets, and no other sample.
func (n *node) expect(t *testing.T, minutes int, queries map[string][]string) map[string]any {
	var checks []any
	for query, labelSets := range queries {
		var samples []any
		for _, labels := range labelSets {
			samples = append(samples, map[string]any{"labels": labels, "value": 1})
		}
		checks = append(checks,
			map[string]any{"expr": query, "eval_time": fmt.Sprint(minutes, "m"), "exp_samples": samples})
	}
	return map[string]any{"interval": "1m", "input_series": n.series(t, minutes), "promql_expr_test": checks}
}

func promtool(t *testing.T, args ...string) {
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("promtool is not installed, so the alert rules and the panels' queries are not run")
	}
	out, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func runTests(t *testing.T, tests ...any) {
	rules, err := filepath.Abs("../../../deploy/alerts.yaml")
	require.NoError(t, err)
	suite := map[string]any{"rule_files": []string{rules}, "evaluation_interval": "1m", "tests": tests}
	text, err := yaml.Marshal(suite)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "tests.yaml")
	require.NoError(t, os.WriteFile(file, text, 0o600))
	promtool(t, "check", "rules", "--lint-fatal", rules)
	promtool(t, "test", "rules", file)
}

func TestEachAlertFiresForItsFaultAlone(t *testing.T) {
	t.Parallel()
	old := func(n *node) {
		n.hq.Pending = 1
		n.hq.OldestPendingSeconds = 1000
	}
	faults := map[string]func(*node){
		"RelayRemoteDeadLetters": func(n *node) {
			n.hq.Forwarded = 1
			n.hq.RemoteDead = 1
		},
		"RelayReceiptsStopped": func(n *node) { n.hq.Forwarded = 1 },
		"RelayOneCopy": func(n *node) {
			n.hq.Forwarded = 1
			n.hq.OneCopy = 1
			n.hq.Delivered = 1
		},
		"RelayBudgetLow":                func(n *node) { n.hq.Budget.LeftBytes = 9 },
		"RelayDown":                     func(n *node) { n.err = errors.New("no status") },
		"RelayRefusingMessages":         func(n *node) { n.Storage.Full = true },
		"RelayDestinationFull":          func(n *node) { n.hq.Full = "no room" },
		"RelayWebhookRefusesEverything": func(n *node) { n.hq.RefusesEverything = true },
		"RelayStorageNearlyFull":        func(n *node) { n.hq.StoredBytes = 85 },
		"RelayDiskNearlyFull":           func(n *node) { n.Storage.FreeBytes = 1 << 29 },
		"RelayJournalDamaged":           func(n *node) { n.Storage.Damaged = 1 },
		"RelayBacklogOld":               old,
		"RelayDestinationHeld":          func(n *node) { n.hq.State = "held" },
		"RelayDestinationLeftPaused":    func(n *node) { old(n); n.hq.State = "paused" },
		"RelayDeadLetters":              func(n *node) { n.Dead = 1 },
		"RelayDedupeFailing":            func(n *node) { n.Dedupe.LastError = "down" },
		"RelayDedupeWindowShortened":    func(n *node) { n.Dedupe.Evicted = 1 },
		"RelayOriginSilent":             func(n *node) { n.Origins = []api.Origin{{State: "silent"}} },
		"RelaySourceStuck":              func(n *node) { n.Sources = []api.Source{{Name: "orders", State: "backoff"}} },
		"RelaySitesFull":                func(n *node) { n.SiteHealth.Full = 1 },
		"RelaySitesInTrouble":           func(n *node) { n.SiteHealth.Stuck = 1 },
		"RelaySitesOld":                 func(n *node) { n.SiteHealth.Old = 1 },
		"RelaySlowFsync":                func(n *node) { n.Synced(time.Second) },
		"RelayLoopStalled":              func(n *node) { n.loop.Stalls = 1 },
	}
	require.Equal(t, distinct(`alert: (\w+)`, read(t, "deploy/alerts.yaml")), slices.Sorted(maps.Keys(faults)))

	const firing = `count by (alertname) (ALERTS{alertstate="firing"})`
	delayed := healthyNode()
	old(delayed)
	delayed.hq.Delayed = 1
	delayed.hq.Forwarded = 1
	delayed.hq.RemoteDelayed = 1
	tests := []any{delayed.expect(t, 15, map[string][]string{"ALERTS": nil})}
	deadAtASite := healthyNode()
	deadAtASite.SiteHealth.Dead = 1
	tests = append(tests, deadAtASite.expect(t, 15, map[string][]string{firing: {`{alertname="RelaySitesInTrouble"}`}}))
	for alert, cause := range faults {
		n := healthyNode()
		minutes := 15
		cause(n)
		if n.hq.State == "paused" {
			minutes += 4 * 60
		}
		if n.SiteHealth.Old > 0 {
			minutes += 24 * 60
		}
		tests = append(tests, n.expect(t, minutes, map[string][]string{firing: {fmt.Sprintf("{alertname=%q}", alert)}}))
	}
	runTests(t, tests...)
}

func TestEveryPanelsQueryFindsData(t *testing.T) {
	t.Parallel()
	n := healthyNode()
	n.Failed("hq")
	n.RetryDelay("hq", time.Second)
	n.Deliveries("hq")(time.Second)
	n.DeadLetter("hq", api.Refused, 1)
	queries := map[string][]string{}
	variables := strings.NewReplacer("$instance", "n1", "$__rate_interval", "5m")
	for _, query := range gjson.Get(read(t, "deploy/grafana.json"), "panels.#.targets.#.expr|@flatten").Array() {
		queries["count("+variables.Replace(query.Str)+") > bool 0"] = []string{"{}"}
	}
	assert.Greater(t, len(queries), 30)
	runTests(t, n.expect(t, 5, queries))
}
