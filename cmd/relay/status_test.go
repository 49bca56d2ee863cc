package main

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
)

func statusText(t *testing.T, storage api.Storage, destinations ...api.Destination) string {
	var text strings.Builder
	require.NoError(t, printStatus(&text, api.Status{Storage: storage, Destinations: destinations}))
	return text.String()
}

func TestStatusTellsOnlyOfAttemptsThatWillBeMade(t *testing.T) {
	t.Parallel()
	soon := new(time.Time{}.Add(5 * time.Second))
	for want, d := range map[string]api.Destination{
		"in 5s, after 2 failures": {State: "backoff", Pending: 1, Failures: 2, NextAttemptAt: soon},
		"in 5s":                   {State: "ready", Pending: 1, Retrying: 1, NextAttemptAt: soon},
		"when the cause is gone":  {State: "waiting", Pending: 1, Failures: 1, NextAttemptAt: soon},
	} {
		assert.Regexp(t, "next attempt +"+want+"\n", statusText(t, api.Storage{}, d))
	}
	waiting := statusText(t, api.Storage{}, api.Destination{State: "waiting", NextAttemptAt: soon})
	assert.NotContains(t, waiting, "next attempt")
}

func TestStatusNamesWhoIsRefusedAndWhoseBytesFillTheNode(t *testing.T) {
	t.Parallel()
	const shares = " Of 10 GiB of storage, logs takes 9.0 GiB, alarms takes 2.0 KiB.\n"
	storage := api.Storage{MaxBytes: 10 << 30}
	alarms := api.Destination{Name: "alarms", State: "ready", StoredBytes: 2 << 10}
	logs := api.Destination{Name: "logs", State: "ready", StoredBytes: 9 << 30, DeadBytes: 1 << 30}
	assert.NotContains(t, statusText(t, storage, alarms, logs), "NOT ACCEPTING")

	logs.Full = "It has used its room."
	text := statusText(t, storage, alarms, api.Destination{Name: "idle"}, logs)
	assert.Contains(t, text, "dead letters\nNOT ACCEPTING messages for logs."+shares)
	assert.Regexp(t, `logs +ready .* 9.0 GiB(?s:.*)full +It has used its room.\n +dead letters +1.0 GiB`, text)

	storage.Full = true
	assert.Contains(t, statusText(t, storage, alarms, logs), "NOT ACCEPTING any message: storage is full."+shares)

	alarms.RefusesEverything = true
	alarms.Cause = "400 no certificate"
	refusing := statusText(t, storage, alarms)
	assert.Regexp(t, `EVERY MESSAGE to alarms is refused(?s:.*)cause +400 no certificate`, refusing)
}

func TestStatusShowsTheUnsettledRowsOfASource(t *testing.T) {
	t.Parallel()
	orders := api.Source{Name: "orders", State: "ready", Accepted: 90, Unsettled: 4, Target: "outbox"}
	var text strings.Builder
	require.NoError(t, printStatus(&text, api.Status{Sources: []api.Source{orders}}))
	assert.Regexp(t, `ACCEPTED +UNSETTLED +FROM\norders +ready +90 +4 +outbox`, text.String())
}

func TestStatusShowsTheKeysOfState(t *testing.T) {
	t.Parallel()
	fleet := &api.Fleet{State: &api.Values{Keys: 1200, Deleted: 3, Bytes: 900, Unsettled: 2}}
	var text strings.Builder
	require.NoError(t, printStatus(&text, api.Status{Destinations: []api.Destination{{Name: "shops", Sites: fleet}}}))
	assert.Regexp(t, `state:? +1,200 keys, 900 B, 3 deleted, 2 unsettled`, text.String())
}

// twins is a fake node that has two records with the same id. It sends the selection of each replay to a channel, for
// the test to check.
type twins struct {
	admin.Backend
	selections chan api.Selection
}

func (twins) Record(api.AuditEntry) func(api.AuditEntry) { return func(api.AuditEntry) {} }

func (twins) Search(_ context.Context, q api.Query) (page api.Page, _ error) {
	for _, ref := range []string{"ref-a", "ref-b"} {
		if q.Ref == "" || q.Ref == ref {
			page.Messages = append(page.Messages, api.Message{Ref: ref, ID: "x", Destination: "erp"})
		}
	}
	return page, nil
}

func (n twins) Replay(_ context.Context, s api.Selection) (api.Result, error) {
	n.selections <- s
	if s.DryRun {
		return api.Result{Count: 1, DryRun: true, AsOf: "t1"}, nil
	}
	return api.Result{Count: 1, Warning: "Older messages are no longer kept."}, nil
}

func TestCommandsShowAndTakeRefsTokensAndWarnings(t *testing.T) {
	t.Parallel()
	node := twins{Backend: &admin.Client{}, selections: make(chan api.Selection, 1)}
	server := httptest.NewServer(admin.NewHandler(node, nil))
	defer server.Close()
	s := shell{t: t, primary: server.Listener.Addr().String()}

	assert.Regexp(t, `ID +REF .*\nx +ref-a .*\nx +ref-b `, s.ok("dead", "list"))
	assert.NotContains(t, s.ok("messages", "--ref", "ref-b"), "REF")
	assert.Regexp(t, `^x:.*\n +ref +ref-b\n`, s.ok("messages", "x", "--ref", "ref-b"))

	trial := s.start("replay", "--ref", "ref-b", "--dry-run")
	require.Zero(t, trial.wait())
	assert.Contains(t, trial.stderr.String(), "--as-of t1\n")
	<-node.selections

	replay := s.start("replay", "--ref", "ref-b", "--as-of", "t1")
	require.Zero(t, replay.wait())
	assert.Equal(t, api.Selection{Filter: api.Filter{Ref: "ref-b"}, AsOf: "t1"}, <-node.selections)
	assert.Equal(t, "warning: Older messages are no longer kept.\n", replay.stderr.String())
}
