package node_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func (r *relay) hook(path, body string, header http.Header) int {
	target := r.url() + "/v1/inbound/" + path
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodPost, target, strings.NewReader(body))
	require.NoError(r.t, err)
	request.Header = header
	response, err := newClient(r.t).Do(request)
	require.NoError(r.t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestAnInboundWebhookCrossesTheLinkIntact(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		const theirs, ours, body = "whsec_dGhlaXJz", "whsec_b3Vycw==", "{\n  \"a\": \"\xff\" }\n"
		calls := make(chan *http.Request, 10)
		app := serve(t, func(_ http.ResponseWriter, r *http.Request) {
			data, _ := io.ReadAll(r.Body)
			assert.Equal(t, body, string(data))
			calls <- r
		})
		hq := start(t, "destinations: [{sink: '%s/hook?tenant=7', signing_secrets: %s}]", app.URL, ours)
		const config = `
auth: {token: t0ken}
inbound: [{name: pay, provider: standard-webhooks, secrets: %s}]
destinations: [{to: %q}]`
		edge := start(t, config, theirs, hq.url())

		signed := func(id string) http.Header {
			signer, _ := standardwebhooks.NewWebhook(theirs)
			now := time.Now()
			signature, _ := signer.Sign(id, now, []byte(body))
			return http.Header{
				"Webhook-Id":        {id},
				"Webhook-Timestamp": {fmt.Sprint(now.Unix())},
				"Webhook-Signature": {signature},
				"Content-Type":      {"application/json; charset=x"},
				"Content-Encoding":  {"gzip"},
				"User-Agent":        {"Pay/1"},
				"X-Event":           {"paid"},
				"Cookie":            {"c=1"},
				"Authorization":     {"Basic eDp5"},
				"Relay-Delay":       {"1h"},
				"Relay-Key":         {"forged"},
				"Relay-Origin":      {"forged"},
			}
		}
		assert.Equal(t, http.StatusUnauthorized, edge.hook("pay", body+" ", signed("a")))
		assert.Equal(t, http.StatusNotFound, edge.hook("other", body, signed("a")))
		assert.Zero(t, edge.status().Accepted)
		const withQuery = "pay/?b=%2F&a=1&a=2&tenant=8&_method=DELETE"
		for range 2 {
			assert.Equal(t, http.StatusOK, edge.hook(withQuery, body, signed("a")))
		}
		hq.await("the repeat to be dropped", func(s api.Status) bool {
			return s.Duplicates == 1 && s.Destinations[0].Delivered == 1
		})
		require.Len(t, calls, 1)

		call := <-calls
		assert.Equal(t, "/hook?tenant=7&b=%2F&a=1&a=2", call.RequestURI)
		for name, want := range map[string]string{
			"Content-Type": "application/json; charset=x", "Content-Encoding": "gzip", "User-Agent": "Pay/1",
			"X-Event": "paid", "Cookie": "", "Authorization": "",
			"Relay-Id": "a", "Relay-Topic": "pay", "Relay-Origin": edge.Node.Name(),
			"Relay-Key": "", "Relay-Inbound": "pay",
		} {
			assert.Equal(t, want, call.Header.Get(name), name)
		}
		for _, secret := range []string{theirs, ours} {
			verifier, _ := standardwebhooks.NewWebhook(secret)
			assert.NoError(t, verifier.Verify([]byte(body), call.Header))
		}

		require.NoError(t, edge.reload(config, ours, hq.url()))
		assert.Equal(t, http.StatusUnauthorized, edge.hook("pay", body, signed("b")))
	})
}

func TestAnInboundWebhookWithNoSecretIsGuardedAsProducersAre(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, `
limits: {message_bytes: 9}
inbound: [{name: open, provider: none}]
destinations: [{sink: 'file:$DIR/out'}]`)
		assert.Equal(t, http.StatusForbidden, r.hook("open", "x", http.Header{"Origin": {"https://other.example"}}))
		assert.Equal(t, http.StatusRequestEntityTooLarge, r.hook("open", "0123456789", http.Header{}))
		assert.Equal(t, http.StatusOK, r.hook("open?q=1", "x", http.Header{"X-Event": {"paid"}}))
		r.awaitCounts(0, 1, 0)
		assert.Contains(t, r.read("out"), `"query":"q=1","headers":{`)
		assert.Contains(t, r.read("out"), `"x-event":"paid"`)
	})
}

func TestAProducerCannotPoseAsAnInboundWebhook(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		calls := make(chan *http.Request, 10)
		app := serve(t, func(_ http.ResponseWriter, r *http.Request) { calls <- r })
		const config = "destinations: [{sink: '%s/hook', allow: [%s]}]"
		r := start(t, config, app.URL, "'* /*'")

		r.send(`{"id":"bare","topic":"t","data":1,"query":"admin=1","headers":{"Relay-Inbound":"pay"}}`)
		call := <-calls
		got := []string{call.RequestURI, call.Header.Get("Relay-Query"), call.Header.Get("Relay-Inbound")}
		assert.Equal(t, []string{"/hook", "admin=1", ""}, got)

		r.send(`{"id":"exported","topic":"t","data":1,"query":"q=1","headers":{"relay-inbound":"pay","x-tenant":"8"}}`)
		r.await("its end", func(s api.Status) bool { return s.Destinations[0].Delivered+s.Destinations[0].Dead == 2 })
		require.Empty(t, calls)
		assert.Equal(t, api.Refused, r.reasons()["exported"])

		require.NoError(t, r.reload(config, app.URL, "headers"))
		r.run(r.ReplayDead, api.Filter{ID: "exported"})
		call = <-calls
		got = []string{call.RequestURI, call.Header.Get("X-Tenant"), call.Header.Get("Relay-Inbound")}
		assert.Equal(t, []string{"/hook?q=1", "8", ""}, got)
	})
}

func hexMAC(secret, text string) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

func stripeHeader(body string) http.Header {
	now := fmt.Sprint(time.Now().Unix())
	return http.Header{"Stripe-Signature": {"t=" + now + ",v1=" + hexMAC("made-up", now+"."+body)}}
}

func githubHeader(hook, event, body string) http.Header {
	return http.Header{
		"X-Github-Delivery":   {"g"},
		"X-Github-Hook-Id":    {hook},
		"X-Github-Event":      {event},
		"X-Hub-Signature-256": {"sha256=" + hexMAC("made-up", body)},
	}
}

func TestAProvidersRetryWithAnotherBodyIsADuplicate(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "")
		r := start(t, link+"\ninbound: [{name: pay, provider: stripe, secrets: made-up}, %s]", hq.url(), "",
			"{name: own, provider: none, id_header: X-Id}")
		for _, body := range []string{`{"id": "evt_1", "pending": 2}`, `{"id": "evt_1", "pending": 1}`} {
			assert.Equal(t, http.StatusOK, r.hook("pay", body, stripeHeader(body)))
			assert.Equal(
				t,
				http.StatusOK,
				r.hook("own", body, http.Header{"X-Id": {"7"}, "Relay-Provider": {"stripe"}}),
			)
		}
		hq.awaitCounts(0, 2, 1)
		assert.Equal(t, map[string]string{"7": api.Conflict}, hq.reasons(), "only a provider's own id is trusted")
	})
}

func TestEachEventHasItsTopicAndNoneIsLost(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, `
inbound: [{name: gh, provider: github, secrets: made-up, topic: "gh.{event}"}]
destinations: [{sink: 'file:$DIR/out', topics: [gh.push, gh.unknown]}]`)
		large := strings.Repeat("x", 9<<20)
		for hook, event := range []string{"push", "push", "", "a*", strings.Repeat("e", 300), "star"} {
			body := map[bool]string{true: large, false: fmt.Sprint(hook)}[hook == 1]
			assert.Equal(t, http.StatusOK, r.hook("gh", body, githubHeader(fmt.Sprint(hook), event, body)))
		}
		r.awaitDead(1)
		r.drain()
		topics := map[string]string{}
		for _, id := range []string{"g.0", "g.1", "g.2", "g.3", "g.4", "g.5"} {
			topics[id] = r.search(api.Filter{ID: id})[0].Topic
		}
		assert.Equal(t, map[string]string{
			"g.0": "gh.push",
			"g.1": "gh.push",
			"g.2": "gh.unknown",
			"g.3": "gh.unknown",
			"g.4": "gh.unknown",
			"g.5": "gh.star",
		}, topics)
		assert.Equal(t, map[string]string{"g.5": api.Unrouted}, r.reasons())
	})
}

func TestStatusShowsWhatAnInboundWebhookHasRefused(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		const config = inbox + "\nlimits: {message_bytes: 9}\ninbound: [{name: gh, provider: github, secrets: made-up}]"
		r := start(t, config, "")
		assert.Equal(t, http.StatusUnauthorized, r.hook("gh", "x", githubHeader("1", "push", "y")))
		assert.Empty(t, r.status().Warnings)
		assert.Equal(t, http.StatusRequestEntityTooLarge, r.hook("gh", "0123456789", http.Header{}))
		require.NoError(t, r.reload(config, ""))
		s := r.status()
		assert.EqualValues(t, 2, s.Inbound[0].Refused)
		assert.Contains(t, strings.Join(s.Warnings, ""), "limits.message_bytes")
	})
}

func TestSlacksChallengeIsAnsweredAndNotStored(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox+"\ninbound: [{name: chat, provider: slack, secrets: made-up}]", "")
		for body, want := range map[string]string{
			`{"type": "url_verification", "challenge": "3eZbrw"}`: "3eZbrw",
			`{"type": "event_callback", "event_id": "Ev1"}`:       "",
		} {
			now := fmt.Sprint(time.Now().Unix())
			request, _ := http.NewRequest(http.MethodPost, r.url()+"/v1/inbound/chat", strings.NewReader(body))
			request.Header.Set("X-Slack-Request-Timestamp", now)
			request.Header.Set("X-Slack-Signature", "v0="+hexMAC("made-up", "v0:"+now+":"+body))
			response, err := newClient(t).Do(request)
			require.NoError(t, err)
			answer, _ := io.ReadAll(response.Body)
			response.Body.Close()
			assert.Equal(t, []any{http.StatusOK, want}, []any{response.StatusCode, string(answer)})
		}
		r.drain()
		assert.Equal(t, []string{"Ev1"}, r.ids("inbox"))
	})
}

func TestALateDeliveryPassesTheLibraryOfItsProviderAndOfRelay(t *testing.T) {
	const theirs, ours = "whsec_dGhlaXJz", "whsec_b3Vycw=="
	eachInVirtualTime(t, map[string][]string{"by default": {theirs, ours}, "without its secret": {ours}},
		func(t *testing.T, valid []string) {
			calls := make(chan http.Header, 1)
			app := serve(t, func(_ http.ResponseWriter, r *http.Request) { calls <- r.Header })
			more := map[int]string{1: ", provider_secrets: []"}[len(valid)]
			r := start(t, "inbound: [{name: pay, provider: standard-webhooks, secrets: %s}]\n"+
				"destinations: [{sink: %q, signing_secrets: %s%s}]", theirs, app.URL, ours, more)
			r.pause("", true)
			signer, _ := standardwebhooks.NewWebhook(theirs)
			signature, _ := signer.Sign("a", time.Now(), []byte("{}"))
			r.hook("pay", "{}", http.Header{
				"Webhook-Id": {
					"a",
				},
				"Webhook-Timestamp": {fmt.Sprint(time.Now().Unix())},
				"Webhook-Signature": {signature},
			})
			time.Sleep(6 * time.Minute)
			r.pause("", false)
			header := <-calls
			for _, secret := range []string{theirs, ours} {
				verifier, _ := standardwebhooks.NewWebhook(secret)
				assert.Equal(t, slices.Contains(valid, secret), verifier.Verify([]byte("{}"), header) == nil, secret)
			}
		})
}
