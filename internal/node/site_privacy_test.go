package node_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
)

// These tests remove the site store-1 after it has sent a message, and check that the message does not go to other
// sites. The site store-2 never connects, so any message that is routed to store-2 shows as pending.

// office is the config template of a head office. Its argument adds destinations. The config always has the destination
// "archive", so that the list of destinations is never empty.
const office = quick + `name: hq
auth: {token: head-office-token}
destinations:
  - {name: archive, sink: "file://$DIR/archive", topics: [archive]}
%s`

const (
	allStores = `"store-*"`
	oneStore  = `"store-2"`
)

func shops(sites, topics string) string {
	return fmt.Sprintf("  - {name: shops, sites: [%s], topics: [%s]}\n", sites, topics)
}

func partner(name, url, topics, replyTopic string) string {
	return fmt.Sprintf("  - {name: %s, sink: %q, topics: [%s], reply_topic: %s}\n", name, url, topics, replyTopic)
}

func startOffice(t *testing.T, destinations string) *relay {
	hq := reserve(t)
	hq.role = config.Secondary
	hq.token = "head-office-token"
	hq.startOn(office, destinations)
	hq.invite("store-2")
	return hq
}

// sendByLink starts a new relay with an invite for the given name, and sends one message from that relay to r.
func (r *relay) sendByLink(name, line string) {
	sender := start(r.t, quick+"destinations: [{name: hq, to: [%s]}]", r.invite(name))
	sender.send(line)
	sender.drain()
	sender.stop()
}

// sendByAPI posts one message to r's producer API, with the token of an invite for the given name.
func (r *relay) sendByAPI(name, line string) {
	own := r.token
	r.token, _, _ = strings.Cut(strings.TrimPrefix(r.invite(name), "http://"), "@")
	r.send(line)
	r.token = own
}

func (r *relay) forget(name string) {
	_, err := r.Forget(r.t.Context(), name, true)
	require.NoError(r.t, err)
}

// awaitKeptFromStores waits until the message with the given topic has been routed. It checks that the message became a
// dead letter, and that even a replay does not send it to store-2.
func (r *relay) awaitKeptFromStores(topic string) {
	r.t.Helper()
	eventually(r.t, r.t.Name, func() bool {
		return r.site("store-2").Pending > 0 || len(r.search(api.Filter{Topic: topic, Reason: api.Unrouted})) > 0
	})
	require.Zero(r.t, r.site("store-2").Pending)
	_, err := r.ReplayDead(r.t.Context(), api.Selection{Filter: api.Filter{Topic: topic}})
	assert.ErrorIs(r.t, err, api.ErrConflict)
	require.Zero(r.t, r.site("store-2").Pending)
}

// A retirement is a test case in which the site store-1 is forgotten. It gives a destination's "sites" setting before
// store-1 sends a message, and after store-1 is forgotten.
type retirement struct {
	before, after string // "before" is empty if the destination does not exist yet when store-1 sends
	send          func(hq *relay, name, line string)
}

func (c retirement) shopsBefore(topics string) string {
	if c.before == "" {
		return ""
	}
	return shops(c.before, topics)
}

var retirements = map[string]retirement{
	"forgotten":             {allStores, allStores, (*relay).sendByLink},
	"edited out":            {allStores, oneStore, (*relay).sendByLink},
	"by the producer API":   {allStores, oneStore, (*relay).sendByAPI},
	"sites added later":     {"", allStores, (*relay).sendByLink},
	"other sites are added": {"", oneStore, (*relay).sendByAPI},
}

func TestTheReplyToARetiredSiteReachesNoOtherSite(t *testing.T) {
	eachInVirtualTime(t, retirements, func(t *testing.T, c retirement) {
		app := newApp(t, always(http.StatusOK))
		rest := partner("api", app.URL, "orders", "answers") +
			`  - {name: log, sink: "file://$DIR/log", topics: [answers]}` + "\n"
		hq := startOffice(t, rest+c.shopsBefore("answers"))
		hq.pause("api", true)
		c.send(hq, "store-1", line("question", "topic", "orders"))
		hq.forget("store-1")
		require.NoError(t, hq.reload(office, rest+shops(c.after, "answers")))
		hq.restart()
		hq.pause("api", false)
		hq.awaitKeptFromStores("answers")
	})
}

func TestARetiredSitesDeadLetterIsReplayedToNoOtherSite(t *testing.T) {
	eachInVirtualTime(t, retirements, func(t *testing.T, c retirement) {
		app := newApp(t, always(http.StatusUnprocessableEntity))
		const hook = "  - {name: api, sink: %q, topics: [%s]}\n"
		hq := startOffice(t, fmt.Sprintf(hook, app.URL, "orders")+c.shopsBefore("prices"))
		c.send(hq, "store-1", line("secret", "topic", "orders"))
		hq.awaitDead(1)
		hq.forget("store-1")
		require.NoError(t, hq.reload(office, fmt.Sprintf(hook, app.URL, "other")+shops(c.after, "orders")))
		_, err := hq.ReplayDead(t.Context(), api.Selection{All: true})
		assert.ErrorIs(t, err, api.ErrConflict)
		assert.Zero(t, hq.site("store-2").Pending)
	})
}

func TestARetiredSitesReplayedMessageMovesToNoOtherSite(t *testing.T) {
	eachInVirtualTime(t, retirements, func(t *testing.T, c retirement) {
		const file = `  - {name: out, sink: "file://$DIR/out", topics: [%s]}` + "\n"
		hq := startOffice(t, fmt.Sprintf(file, "orders")+c.shopsBefore("prices"))
		c.send(hq, "store-1", line("secret", "topic", "orders"))
		hq.drain()
		hq.forget("store-1")
		hq.pause("out", true)
		require.Equal(t, 1, hq.run(hq.Replay, api.Filter{ID: "secret"}))
		require.NoError(t, hq.reload(office, fmt.Sprintf(file, "other")+shops(c.after, "orders")))
		hq.pause("out", false)
		hq.awaitKeptFromStores("orders")
	})
}

func TestAStoredReplyMovesToNoOtherSite(t *testing.T) {
	eachInVirtualTime(t, retirements, func(t *testing.T, c retirement) {
		app := newApp(t, always(http.StatusOK))
		rest := partner("api", app.URL, "orders", "answers") +
			partner("next", app.URL+"/next", "answers", "results") +
			`  - {name: log, sink: "file://$DIR/log", topics: [results]}` + "\n"
		hq := startOffice(t, rest+c.shopsBefore("prices"))
		hq.pause("log", true)
		c.send(hq, "store-1", line("question", "topic", "orders"))
		eventually(t, t.Name, func() bool { return len(hq.search(api.Filter{Topic: "results"})) > 0 })
		hq.forget("store-1")

		rest = strings.Replace(rest, "topics: [results]", "topics: [other]", 1)
		rest = strings.Replace(rest, "reply_topic: results", "reply_topic: other", 1)
		require.NoError(t, hq.reload(office, rest+shops(c.after, "results")))
		hq.pause("log", false)
		hq.awaitKeptFromStores("results")
	})
}

func TestAnInvitedPrimaryThatIsNoSiteStillReachesTheSites(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startOffice(t, "")
		hq.sendByLink("pricing", line("early", "topic", "prices"))
		hq.awaitDead(1)
		require.NoError(t, hq.reload(office, shops(allStores, "prices")))
		assert.Equal(t, 1, hq.run(hq.ReplayDead, api.Filter{}))
		hq.sendByAPI("pricing", line("late", "topic", "prices"))
		assert.EqualValues(t, 2, hq.site("store-2").Pending)
	})
}
