package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// startLink starts a paused secondary and a primary. It returns once the primary has forwarded two messages to the
// secondary.
func startLink(t *testing.T, sink string) (shop, hq daemon) {
	hq = startDaemon(t, "secondary", "--sink", sink)
	hq.ok("pause")
	shop = startDaemon(t, "primary", "--to", strings.TrimSpace(hq.ok("invite", "store-1")), "--name", "store-1")
	shop.piping("1\n2\n").ok("send", "orders", "--lines", "--id", "m")
	shop.ok("drain", "--timeout", patience.String())
	return shop, hq
}

func TestDrainDeliveredWaitsForReceipts(t *testing.T) {
	t.Parallel()
	shop, hq := startLink(t, "stdout")
	assert.Regexp(t, `m-1 .* forwarded`, shop.ok("messages", "--state", "forwarded"))
	assert.Contains(t, shop.fails(1, "drain", "--delivered", "--timeout", "50ms"), "2 messages undelivered")

	drain := shop.start("drain", "--delivered", "--json")
	hq.ok("resume")
	require.Zero(t, drain.wait())
	assert.JSONEq(t, `{"pending": 0, "forwarded": 0, "remote_dead": 0, "dead": 0}`, drain.stdout.String())
	assert.Equal(t, 2, strings.Count(hq.stdout.String(), "\n"))
}

func TestAFarDeadLetterEndsADrainAndIsShownWithItsReason(t *testing.T) {
	t.Parallel()
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Relay-Id") == "m-2" {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
	}))
	defer webhook.Close()
	shop, hq := startLink(t, webhook.URL)
	hq.ok("resume")
	assert.Contains(t, shop.ok("drain", "--delivered"), "the far end has 1 dead letter")
	assert.Regexp(t, `far end +1 dead letter`, shop.ok("status"))
	assert.Regexp(t, `forwarded(?s:.*)dead.*refused`, shop.ok("messages", "m-2"))
	remote := gjson.Get(shop.ok("messages", "m-2", "--json"), "messages.0.remote").Raw
	assert.JSONEq(t, `{"state": "dead", "reason": "refused"}`, remote)
}

func TestResendSendsOnlyWhatIsUnsettled(t *testing.T) {
	t.Parallel()
	shop, hq := startLink(t, "stdout")
	assert.Equal(t, "Sending 2 messages again.\n", shop.ok("resend"))
	require.Eventually(t, func() bool { return hq.status().Accepted == 4 }, patience, poll)
	hq.ok("resume")
	shop.ok("drain", "--delivered")
	assert.Equal(t, []string{"1", "2"}, hq.payloads())
	assert.EqualValues(t, 2, shop.status().Destinations[0].Delivered)

	assert.JSONEq(t, `{"count": 0, "dry_run": false}`, shop.ok("resend", "default", "--json"))
	assert.Contains(t, shop.fails(1, "resend", "nowhere"), `no destination is named "nowhere"`)
	assert.Contains(t, hq.fails(2, "resend"), "relay replay")
}

func TestForgetRetiresAnOriginAndKeepsItsMessages(t *testing.T) {
	t.Parallel()
	shop, hq := startLink(t, "stdout")
	shop.stop()
	assert.Contains(t, hq.fails(1, "forget", "store-2"), `"store-2"`)
	assert.Equal(t, "Forgot store-1.\n", hq.ok("forget", "store-1"))
	assert.Empty(t, hq.status().Origins)
	hq.fails(1, "revoke", "store-1")
	hq.ok("resume")
	assert.Equal(t, []string{"1", "2"}, hq.payloads())
}
