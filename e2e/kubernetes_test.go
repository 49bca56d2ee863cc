//go:build linux

package e2e

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/pgtest"
	"github.com/relay/relay/internal/testkit/redistest"
)

// startClosedWebhook starts a webhook that answers 503 until the test sets the returned flag, and 200 afterwards.
func startClosedWebhook(t *testing.T) (app *webhook, open *atomic.Bool) {
	open = new(atomic.Bool)
	return startWebhook(t, func(context.Context, message) int {
		if open.Load() {
			return http.StatusOK
		}
		return http.StatusServiceUnavailable
	}), open
}

func TestKubernetesOutboxPodsAreReadyOnStandby(t *testing.T) {
	t.Parallel()
	db := pgtest.Start(t).New(t)
	app, open := startClosedWebhook(t)
	secrets := map[string]string{"outbox-url": db.URL + "&table=outbox", "webhook-url": app.URL}
	old := startPod(t, "outbox", secrets, nil)
	await(t, "the table", func() bool { return db.Texts("SELECT (to_regclass('outbox') IS NULL)::text")[0] == "false" })
	orders := &series{topic: "orders", sent: 1}
	m := orders.message(0)
	db.Exec("INSERT INTO outbox (topic, id, data) VALUES ($1, $2, $3)", m.topic, m.id, []byte(m.data))
	old.awaitAccepted(1)
	old.requireProbesToPass()

	next := startPod(t, "outbox", secrets, nil)
	await(t, "the standby", func() bool { return next.status().Sources[0].State == "standby" })
	next.requireProbesToPass()

	require.Zero(t, old.stop())
	assert.False(t, old.passes(old.Liveness))
	assert.NotContains(t, old.log(), "stopping with the only copy")
	open.Store(true)
	app.awaitAll(t, orders)
}

func TestKubernetesPrimariesAndSecondariesDrainBeforeTheyStop(t *testing.T) {
	t.Parallel()
	app, open := startClosedWebhook(t)
	certs := redistest.NewTLS(t)
	pair, err := tls.LoadX509KeyPair(certs.Cert, certs.Key)
	require.NoError(t, err)
	pin := sha256.Sum256(pair.Leaf.RawSubjectPublicKeyInfo)
	hq := startPod(t, "secondary", map[string]string{
		"redis-url":   redistest.Start(t).URL(),
		"webhook-url": app.URL,
		"link-token":  "token-of-the-link",
	}, certs)
	shop := startPod(t, "primary", map[string]string{
		"secondary-url":  fmt.Sprintf("https://token-of-the-link@%s#sha256=%x", hq.address("messages"), pin),
		"producer-token": "token-of-producers",
	}, nil)
	for _, p := range []*pod{hq, shop} {
		p.requireProbesToPass()
		hook := p.Lifecycle.PreStop.Exec.Command
		timeout, err := time.ParseDuration(hook[slices.Index(hook, "--timeout")+1])
		require.NoError(t, err)
		assert.Less(t, timeout.Seconds()+5, float64(p.graceSeconds), "the drain and the stop must fit the grace period")
	}

	orders := &series{topic: "orders", sent: 1}
	produce := func(m message) int {
		url := "http://" + shop.address("messages") + "/v1/topics/" + m.topic
		return post(url, m.data, "Authorization", "Bearer token-of-producers", "Idempotency-Key", m.id).status
	}
	require.Equal(t, http.StatusAccepted, produce(orders.message(0)))
	drain(shop.daemon)

	stopShop := shop.beginDrain()
	stopHQ := hq.beginDrain()
	assert.Equal(t, http.StatusServiceUnavailable, produce(orders.message(1)))
	open.Store(true)
	stopShop()
	stopHQ()
	app.awaitAll(t, orders)
	assert.NotContains(t, shop.log(), "stopping with the only copy")
}
