package node_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/memfs"
)

// reportingShop takes its invite, more keys for its link, its till's URL, and more keys for the node.
const reportingShop = quick + `name: store-1
destinations:
  - {name: hq, to: %s, topics: ["sales.*"]%s}
  - {name: till, sink: %q, topics: ["prices.*", "commands.*", orders]}
%s`

const (
	receives = ", receive: [" + both + "]"
	tillFile = "file://$DIR/till"
)

// linkKinds are the keys of each kind of link that a site can have.
var linkKinds = map[string]string{"receives": receives, "only sends": "", "only posts": ", carrier: post"}

func sale(id string) string { return line(id, "topic", "sales.made") }

func (r *relay) awaitHealth(name, what string, condition func(api.Health) bool) api.Health {
	r.t.Helper()
	return *r.awaitSite(name, what, func(s api.Site) bool { return s.Health != nil && condition(*s.Health) }).Health
}

func (r *relay) awaitReport(name string) api.Health {
	r.t.Helper()
	return r.awaitHealth(name, "a report", func(api.Health) bool { return true })
}

// curl makes a request such as "GET /v1/status" to the admin port.
func (r *relay) curl(token, request, body string) (*http.Response, string) {
	r.t.Helper()
	return curlAt(r.t, "http://"+r.Node.AdminAddr().String(), token, request, body)
}

func curlAt(t *testing.T, base, token, request, body string) (*http.Response, string) {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, base+path, strings.NewReader(body))
	require.NoError(t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := newClient(t).Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp, string(text)
}

// A sharedLog is a node's log, which a test can read while the node runs.
type sharedLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *sharedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *sharedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func TestASiteReportsItsTroubleWithoutPayloadsAndThenIsQuiet(t *testing.T) {
	eachInVirtualTime(t, linkKinds, func(t *testing.T, link string) {
		hq := startHeadOffice(t, "", "")
		hq.invite("store-0")
		till := serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(map[bool]int{true: 422, false: 500}[r.Header.Get("Relay-Id") == "bad"])
			_, _ = io.Copy(w, r.Body)
		})
		shop := start(t, reportingShop, hq.invite("store-1"), link, till.URL+"/hook-secret", "")
		shop.send(sale("s1"))
		first := hq.awaitReport("store-1")
		assert.False(t, first.Full)
		assert.Empty(t, first.Stuck)
		assert.Equal(t, api.RemoteOff, first.Remote)

		shop.send(line("bad", "data", "card-4111"), line("failing", "data", "card-4111"))
		second := hq.awaitHealth("store-1", "trouble", func(h api.Health) bool { return h.Dead == 1 })
		assert.GreaterOrEqual(t, second.At.Sub(first.At), 10*time.Second)
		require.Len(t, second.Stuck, 1)
		assert.Equal(t, "till", second.Stuck[0].Destination)
		assert.Contains(t, second.Stuck[0].Cause, "500 Internal Server Error")
		assert.Equal(t, &api.SiteHealth{Stuck: 1, Dead: 1, Unreported: 1}, hq.status().SiteHealth)
		_, listed := hq.curl("", "GET /v1/sites", "")
		assert.Regexp(t, `store-1.*"trouble":\["stuck","dead"\].*store-0.*"health":null`, listed)
		assert.NotRegexp(t, "card-4111|hook-secret", listed)
		_, series := hq.curl("", "GET /metrics/sites", "")
		assert.Contains(t, series, `relay_site_dead_letters{site="store-1"} 1`)

		// The till keeps failing, which is no news. A stream's first ping comes after 45 s.
		before := shop.status().Destinations[0].WireBytes
		time.Sleep(25 * time.Second)
		assert.Equal(t, before, shop.status().Destinations[0].WireBytes)
	})
}

func TestASiteWhoseDiskIsFullFromItsStartSaysSo(t *testing.T) {
	eachInVirtualTime(t, linkKinds, func(t *testing.T, link string) {
		hq := startHeadOffice(t, "", "")
		invite := hq.invite("store-1")
		shop := start(t, reportingShop, invite, link, tillFile, "storage: {min_free: 1000TiB}")
		assert.Equal(t, http.StatusServiceUnavailable, shop.post(sale("s1")))
		assert.True(t, hq.awaitReport("store-1").Full)

		// A site that only sends has no reason to connect now, except that head office's report is out of date.
		shop.stop()
		shop.startOn(reportingShop, invite, link, tillFile, "")
		hq.awaitHealth("store-1", "room", func(h api.Health) bool { return !h.Full })
	})
}

func TestASiteThatCannotWriteAtAllStillReportsAndAnswers(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		disk := memfs.New()
		shop := prepare(t, disk).startOn(reportingShop, hq.invite("store-1"), receives, tillFile, mayWrite)
		defer shop.halt()
		hq.awaitReport("store-1")
		disk.SetHook(func(c memfs.Call) error {
			if c.Op == memfs.OpWrite || c.Op == memfs.OpSync {
				return syscall.EIO
			}
			return nil
		})
		assert.Equal(t, http.StatusServiceUnavailable, shop.post(sale("s1")))
		hq.awaitHealth("store-1", "full", func(h api.Health) bool { return h.Full })
		_, status := hq.curl("", "GET /v1/sites/store-1/admin/v1/status", "")
		assert.Contains(t, status, "cannot write to the data directory")
	})
}

func TestAHealthySiteWithNothingToSendDoesNotConnect(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		shop := start(t, reportingShop, hq.invite("store-1"), "", tillFile, "")
		time.Sleep(time.Minute)
		assert.Zero(t, shop.status().Destinations[0].WireBytes)

		shop.send(sale("s1"))
		first := hq.awaitReport("store-1")
		for i := range 5 {
			time.Sleep(11 * time.Second)
			shop.send(sale(fmt.Sprint("later-", i)))
		}
		assert.Equal(t, first, *hq.site("store-1").Health, "messages cause no report")
	})
}

func TestReportsOutliveARestartOfHeadOfficeAndReachAWipedOne(t *testing.T) {
	eachInVirtualTime(t, linkKinds, func(t *testing.T, link string) {
		keepsInvites := strings.Replace(headOffice, "token}", "token, invites_file: $DIR/invites}", 1)
		hq := reserveHeadOffice(t).startOn(keepsInvites, "", "")
		shop := start(t, reportingShop, hq.invite("store-1"), link, tillFile, "")
		shop.send(sale("s1"))
		first := hq.awaitReport("store-1")
		hq.restart()
		assert.Equal(t, first, *hq.site("store-1").Health)

		hq.wipe()
		hq.start()
		shop.send(sale("s2"))
		assert.True(t, hq.awaitReport("store-1").At.After(first.At))

		shop.stop()
		_, err := hq.Forget(t.Context(), "store-1", true)
		require.NoError(t, err)
		hq.restart()
		hq.invite("store-1")
		assert.Nil(t, hq.site("store-1").Health)
	})
}

func TestAReportIsOnlyEverTheSendersOwn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		hq.invite("store-2")
		invite, err := url.Parse(hq.invite("store-1"))
		require.NoError(t, err)
		report := func(token, body string) int {
			resp, _ := curlAt(t, hq.url(), token, "POST /v1/link/health", body)
			return resp.StatusCode
		}
		token := invite.User.Username()
		assert.Equal(t, http.StatusUnauthorized, report("", `{}`))
		assert.Equal(t, http.StatusForbidden, report(hq.token, `{}`))
		assert.Equal(t, http.StatusBadRequest, report(token, `{"dead": -1}`))
		assert.Equal(t, http.StatusRequestEntityTooLarge, report(token, strings.Repeat(" ", 9000)+"{}"))
		assert.Equal(t, http.StatusNoContent, report(token, `{"name": "store-2", "full": true}`))
		assert.True(t, hq.site("store-1").Health.Full)
		assert.Nil(t, hq.site("store-2").Health)
	})
}

func TestASiteThatOnlySendsIsInTroubleOnceItsHeartbeatsStop(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		shop := start(t, reportingShop, hq.invite("store-1"), "", tillFile, "heartbeat: 2s")
		hq.awaitReport("store-1")
		assert.Empty(t, hq.site("store-1").Trouble)
		shop.stop()
		silent := hq.awaitSite("store-1", "trouble", func(s api.Site) bool { return len(s.Trouble) > 0 })
		assert.Equal(t, []string{api.TroubleSilent}, silent.Trouble)
	})
}
