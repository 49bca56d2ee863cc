package node_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/proxytest"
)

const (
	adminTokens = "admin: {read_token: look-only, tokens: [{name: night-shift, token: may-change}]}"
	mayWrite    = "admin: {remote: write}"
)

// at returns a client for a site's admin API, through head office.
func (r *relay) at(site, token string) *admin.Client {
	return admin.NewClient(r.Node.AdminAddr().String(), token, newClient(r.t)).At(site)
}

func TestHeadOfficeMendsASiteAndBothLogWhoAsked(t *testing.T) {
	eachInVirtualTime(t, linkKinds, func(t *testing.T, link string) {
		var hqLog, shopLog sharedLog
		hq := reserveHeadOffice(t)
		hq.log = &hqLog
		hq.startOn(headOffice, "", adminTokens)
		till := newApp(t, always(422))
		shop := prepare(t, unsynced{})
		shop.log = &shopLog
		shop.startOn(reportingShop, hq.invite("store-1"), link, till.URL, "admin: {remote: write, token: local}")
		shop.send(line("a/b", "data", "<script>"), line("other"))
		shop.awaitDead(2)
		at := hq.at("store-1", "may-change")

		matches, err := at.Message(t.Context(), "a/b", api.Filter{})
		require.NoError(t, err)
		payload, err := at.Payload(t.Context(), matches[0].Ref)
		require.NoError(t, err)
		assert.Equal(t, "<script>", string(payload))
		var export strings.Builder
		exported, err := at.ExportDead(t.Context(), api.Filter{}, &export)
		require.NoError(t, err)
		assert.Equal(t, 2, exported)

		till.set(always(200))
		result, err := at.ReplayDead(t.Context(), api.Selection{All: true})
		require.NoError(t, err)
		assert.Equal(t, 2, result.Count)
		shop.awaitDead(0)
		assert.Contains(t, hqLog.String(), "by=night-shift site=store-1 method=POST path=/v1/dead/replay")
		assert.Contains(t, shopLog.String(), "by=night-shift@hq site=store-1 method=POST path=/v1/dead/replay")
		_, audit := hq.curl("look-only", "GET /v1/audit", "")
		assert.Regexp(t, `"by":"night-shift","action":"dead replay".*"at":"store-1".*"done","count":2`, audit)
		_, audit = hq.curl("look-only", "GET /v1/sites/store-1/admin/v1/audit", "")
		assert.Contains(t, audit, `"by":"night-shift@hq","action":"dead replay"`)
		assert.NotContains(t, hqLog.String()+shopLog.String(), "may-change")
	})
}

// Each of these commands closes the stream on which the site was asked.
func TestCommandsThatStopTheLinkAreAnsweredAndLeaveTheSiteInReach(t *testing.T) {
	links := map[string]string{
		"receives":   receives,
		"only sends": "",
		"send_when":  receives + ", send_when: {file: $DIR}",
	}
	eachInVirtualTime(t, links, func(t *testing.T, link string) {
		hq := startHeadOffice(t, "", "")
		invite := hq.invite("store-1")
		shop := start(t, reportingShop, invite, link, tillFile, mayWrite)
		at := hq.at("store-1", "")

		require.NoError(t, at.SetPaused(t.Context(), "", true))
		shop.send(sale("s1"), sale("s2"))
		hq.awaitConnected("store-1", false)
		shop.restart()
		time.Sleep(2 * time.Minute) // every line has been closed, and the site has pinged
		selection := api.Selection{Filter: api.Filter{Destination: "hq", ID: "s1"}}
		result, err := at.Discard(t.Context(), selection)
		require.NoError(t, err)
		assert.Equal(t, 1, result.Count)

		shop.write(reportingShop, invite, link+", timeout: 9s", tillFile, mayWrite)
		require.NoError(t, at.Reload(t.Context()))
		assert.Empty(t, hq.ids("sales"), "the pause holds")
		require.NoError(t, at.SetPaused(t.Context(), "", false))
		shop.settle()
		assert.Equal(t, []string{"s2"}, hq.ids("sales"))
	})
}

func TestTheSiteDecidesWhatHeadOfficeMayDo(t *testing.T) {
	eachInVirtualTime(t, linkKinds, func(t *testing.T, link string) {
		hq := startHeadOffice(t, "", adminTokens)
		invite := hq.invite("store-1")
		shop := start(t, reportingShop, invite, link, tillFile, "")
		shop.send(sale("s1"))
		hq.awaitReport("store-1")
		const (
			status = "GET /v1/sites/store-1/admin/v1/status"
			pause  = "POST /v1/sites/store-1/admin/v1/destinations/till/pause"
		)
		expect := func(token, request string, code int, text string) {
			t.Helper()
			resp, body := hq.curl(token, request, "")
			assert.Equal(t, code, resp.StatusCode, body)
			assert.Contains(t, body, text)
		}
		allow := func(remote string) {
			require.NoError(t, shop.reload(reportingShop, invite, link, tillFile, "admin: {remote: "+remote+"}"))
			time.Sleep(time.Second)
		}
		expect("may-change", status, http.StatusForbidden, "set admin.remote to read or write")

		allow("read")
		expect("may-change", status, http.StatusOK, `"read_only":true`)
		expect("may-change", pause, http.StatusForbidden, "set admin.remote to write")
		expect("look-only", "GET /v1/audit", http.StatusOK, `"details":{"at":"store-1"},"outcome":"refused"`)

		allow("write")
		expect("", status, http.StatusUnauthorized, "a token is needed")
		expect("look-only", status, http.StatusOK, `"read_only":true`)
		expect("look-only", pause, http.StatusForbidden, "")
		assert.Equal(t, "ready", shop.status().Destinations[1].State)
		expect("may-change", status, http.StatusOK, `"read_only":false`)
		expect("may-change", pause, http.StatusOK, "")
		assert.Equal(t, "paused", shop.status().Destinations[1].State)
		expect("may-change", "GET /v1/sites/store-1/admin/v1/sites/x/admin/v1/status", http.StatusNotFound, "has no")
		expect("may-change", "GET /v1/sites/store-9/admin/v1/status", http.StatusNotFound, "no invited site")

		allow("off")
		hq.awaitHealth("store-1", "off", func(h api.Health) bool { return h.Remote == api.RemoteOff })
		expect("may-change", status, http.StatusForbidden, "set admin.remote to read or write")
	})
}

func TestASiteThatIsAwayOrCutOffGetsAClearErrorSoon(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		proxy := startProxy(t, hq.addr)
		invite := strings.Replace(hq.invite("store-1"), hq.addr, proxy.Addr(), 1)
		fails := func(text string) {
			t.Helper()
			began := time.Now()
			_, err := hq.at("store-1", "").Status(t.Context())
			assert.ErrorContains(t, err, text)
			assert.Less(t, time.Since(began), 12*time.Second)
		}
		fails(`site "store-1" is not connected`)

		start(t, reportingShop, invite, receives, tillFile, mayWrite)
		_, err := hq.at("store-1", "").Status(t.Context())
		require.NoError(t, err)
		proxy.Set(proxytest.Silent)
		fails("does not respond") // on the line that is still open
		fails("does not respond") // with no line
	})
}

func TestMessagesMoveWhileManyLargeAnswersAreUnread(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		shop := start(t, reportingShop, hq.invite("store-1"), receives, tillFile, mayWrite)
		shop.send(line("big", "data", strings.Repeat("x", 4<<20)))
		shop.awaitTill("big")
		target := "http://" + hq.Node.AdminAddr().String() + "/v1/sites/store-1/admin/v1/messages/big"
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				resp, err := newClient(t).Get(target)
				if assert.NoError(t, err) {
					t.Cleanup(func() { resp.Body.Close() })
				}
			})
		}
		wg.Wait()

		began := time.Now()
		hq.send(price("p1"))
		shop.send(sale("s1"))
		hq.awaitDeliveredTo("store-1", 1)
		shop.settle()
		_, err := hq.at("store-1", "").Status(t.Context())
		require.NoError(t, err)
		assert.Less(t, time.Since(began), time.Second)
	})
}

func TestASiteOnAFalseSendWhenCannotBeReachedAndDoesNotReport(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		shop := start(t, reportingShop, hq.invite("store-1"), ", send_when: {file: $DIR/missing}", tillFile,
			mayWrite+"\nstorage: {min_free: 1000TiB}")
		time.Sleep(longEnough)
		shop.pause("hq", true)
		time.Sleep(longEnough)
		_, err := hq.at("store-1", "").Status(t.Context())
		assert.ErrorContains(t, err, "is not connected")
		assert.Zero(t, shop.status().Destinations[0].WireBytes)
	})
}
