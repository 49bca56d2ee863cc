package node_test

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/proxytest"
)

func TestASiteKeepsOneStreamToEachSecondary(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		invite := hq.invite("store-1")
		standby := reserve(t)
		standby.role = config.Secondary
		standby.token = hq.token
		sameInvites := "auth: {invites_file: " + hq.path("data/invites") + ", "
		standby.startOn(strings.Replace(headOffice, "auth: {", sameInvites, 1), ", keep: latest", "")
		standby.send(price("old", "key", "k"), price("new", "key", "k"))

		byName := strings.Replace(invite, "127.0.0.1", "localhost", 1)
		toStandby := strings.Replace(invite, hq.addr, standby.addr, 1)
		site := startShop(t, both, invite, byName, toStandby)
		site.awaitTill("new")
		for range 20 { // repeat, because the result must not depend on which address is tried first
			site.pause("hq", true)
			site.awaitFirst("no stream", func(d api.Destination) bool { return d.Receive.Connected == 0 })
			site.pause("hq", false)
			site.awaitFirst("two streams", func(d api.Destination) bool { return d.Receive.Connected == 2 })
		}
		hq.send(price("twice"))
		standby.send(price("twice"))
		hq.awaitDeliveredTo("store-1", 1)
		standby.awaitDeliveredTo("store-1", 2)
		site.awaitTill("new", "twice")
		assert.Empty(t, append(site.status().Warnings, hq.status().Warnings...))

		hq.invite("store-2")
		standby.send(commandFor("c1", "store-2"))
	})
}

func TestTwoRelaysUnderOneNameAreReported(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		invite := hq.invite("store-1")
		startShop(t, both, invite)
		hq.awaitConnected("store-1", true)
		startShop(t, both, invite)
		hq.await("a warning", func(s api.Status) bool {
			return strings.Contains(fmt.Sprint(s.Warnings), "Two relays have asked to receive as store-1")
		})
	})
}

func TestAPauseHoldsEverySiteOrOneSitesOwnStream(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		site := startShop(t, both, hq.invite("store-1"))
		hq.awaitConnected("store-1", true)
		hq.pause("shops", true)
		hq.send(price("p1"), price("p2"))
		assert.EqualValues(t, 2, hq.awaitState("paused").Pending)
		assert.Equal(t, 1, hq.run(hq.Discard, api.Filter{ID: "p1", Site: "store-1"}))
		hq.pause("shops", false)
		site.awaitTill("p2")

		site.pause("hq", true)
		hq.awaitConnected("store-1", false)
		hq.send(price("p3"))
		site.pause("hq", false)
		site.awaitTill("p2", "p3")
	})
}

func TestBothEndsNoticeAStreamThatANATHasDropped(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, ", timeout: 1s", "")
		nat := startProxy(t, hq.addr)
		invite := strings.Replace(hq.invite("store-1"), hq.addr, nat.Addr(), 1)
		config := "heartbeat: 100ms\n" + strings.Replace(shop, "{name: hq,", "{name: hq, timeout: 1s,", 1)
		site := start(t, config, invite, both, "file://$DIR/till")
		hq.awaitConnected("store-1", true)

		nat.Set(proxytest.Silent)
		hq.awaitConnected("store-1", false)
		site.awaitFirst("no stream", func(d api.Destination) bool { return d.Receive.Connected == 0 })
		hq.send(price("p1"))
		nat.Set(proxytest.Healthy)
		site.awaitTill("p1")
	})
}

func TestTwoDestinationsDoNotTakeOneSecondarysStreamFromEachOther(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		invite := hq.invite("store-1")
		site := startShop(t, `"prices.*"`, invite)
		site.awaitFirst("its stream", func(d api.Destination) bool {
			return d.Receive != nil && d.Receive.Connected == 1
		})
		require.NoError(t, site.reload(shop+"  - {name: again, to: %q, receive: [commands.*], topics: [x]}",
			invite, `"prices.*"`, "file://$DIR/till", strings.Replace(invite, "127.0.0.1", "localhost", 1)))
		site.await("a warning", func(s api.Status) bool {
			return strings.Contains(fmt.Sprint(s.Warnings), `destination "hq" receives from that secondary`)
		})
		assert.Equal(t, []string{"prices.*"}, hq.site("store-1").Receive)
	})
}

func TestHeadOfficeNamesAProxyThatDropsASitesUpgrade(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		target, err := url.Parse(hq.url())
		require.NoError(t, err)
		var mended atomic.Bool
		forward := httputil.NewSingleHostReverseProxy(target)
		forward.Transport = newClient(t).Transport
		proxy := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if !mended.Load() {
				r.Header.Del("Upgrade")
			}
			forward.ServeHTTP(w, r)
		})
		startShop(t, "prices.*", strings.Replace(hq.invite("store-1"), target.Host, proxy.Listener.Addr().String(), 1))
		hq.send(price("p"))
		hq.awaitSite("store-1", "the cause", func(s api.Site) bool { return strings.Contains(s.Cause, "proxy") })
		mended.Store(true)
		hq.awaitDeliveredTo("store-1", 1)
	})
}
