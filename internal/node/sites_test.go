package node_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/proxytest"
)

func TestEachSiteGetsItsMessagesOnceAndInOrder(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		assert.Equal(t, http.StatusUnprocessableEntity, hq.post(price("before-any-invite")))
		one := startShop(t, both, hq.invite("store-1"))
		two := startShop(t, both, hq.invite("store-2"))
		away := hq.invite("store-3")

		hq.send(price("p1"), commandFor("for-1", "store-1"), commandFor("for-3", "store-3"), price("p2"))
		one.awaitTill("p1", "for-1", "p2")
		hq.awaitDeliveredTo("store-1", 3)
		hq.awaitDeliveredTo("store-2", 2)
		want := map[string]string{"store-1": api.Delivered, "store-2": api.Delivered, "store-3": api.Pending}
		assert.Equal(t, want, hq.statesOf("p1"))
		assert.Len(t, hq.search(api.Filter{Site: "store-3"}), 3)
		d := hq.status().Destinations[0]
		assert.Equal(t, &api.Fleet{Count: 3, Connected: 2, Awaited: 1}, d.Sites)
		assert.Contains(t, d.Cause, "store-3")

		hq.restart()
		hq.send(price("p3"))
		three := startShop(t, both, away)
		three.awaitTill("p1", "for-3", "p2", "p3")
		two.awaitTill("p1", "p2", "p3")
		assert.EqualValues(t, 4+3+4, hq.settle().Destinations[0].Delivered)
		one.awaitTill("p1", "for-1", "p2", "p3")
		assert.Zero(t, hq.site("store-1").Backlog)
		up := one.status().Destinations[0]
		assert.Zero(t, up.Delivered, "nothing goes up on the destination that it came down on")
	})
}

func TestAMessageForNoSiteIsRefused(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		hq.invite("store-1")
		hq.invite("warehouse")
		hq.invite("store-gone")
		require.NoError(t, hq.Revoke(t.Context(), "store-gone", ""))
		for text, want := range map[string]string{
			commandFor("a", "store-9"):                       `"store-9" is not invited`,
			commandFor("a", "store-gone"):                    `"store-gone" is not invited`,
			commandFor("a", "warehouse"):                     `has "warehouse" among its sites`,
			line("a", "topic", "sales.new", "to", "store-1"): "no destination with sites takes the topic",
		} {
			status, detail := hq.offer(price("good"), text)
			assert.Equal(t, http.StatusUnprocessableEntity, status)
			assert.Contains(t, detail, want)
		}
		assert.Equal(t, http.StatusBadRequest, hq.post(commandFor("a", "")), "an empty name must not mean every site")
		assert.Zero(t, hq.status().Accepted)

		require.NoError(t, os.Remove(hq.path("data/invites")))
		require.NoError(t, os.Mkdir(hq.path("data/invites"), 0o700))
		assert.Equal(t, http.StatusServiceUnavailable, hq.post(commandFor("a", "store-9")))
	})
}

func TestASiteTakesOnlyWhatItAsksFor(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		picky := startShop(t, `"prices.*"`, hq.invite("store-1"))
		sender := start(t, quick+"destinations: [{to: %q}]", hq.invite("store-2"))
		hq.awaitConnected("store-1", true)
		news := func(id string) string { return line(id, "topic", "commands.all") }

		hq.send(news("n1"), price("p1"), commandFor("c1", "store-1"), commandFor("c2", "store-2"))
		picky.awaitTill("p1")
		assert.EqualValues(t, 3, hq.site("store-2").Pending, "it has not spoken")
		sender.send(line("s1", "topic", "sales.new"))
		hq.awaitSite("store-2", "all to pass it by", func(s api.Site) bool { return s.Pending == 0 && s.Dead == 1 })
		hq.awaitDead(3) // the third dead letter is n1, which no site takes
		assert.Equal(t, map[string]string{"c1": api.Unrouted, "c2": api.Unrouted, "n1": api.Unrouted}, hq.reasons())

		picky.stop()
		hq.awaitConnected("store-1", false)
		hq.send(price("p2"), news("n2"), price("p3"))
		hq.awaitSite("store-1", "only its own to wait", func(s api.Site) bool { return s.Pending == 2 })
		hq.restart()
		picky.startOn(shop, hq.invite("store-1"), both, "file://$DIR/till")
		hq.awaitConnected("store-1", true)
		assert.Equal(t, 1, hq.run(hq.ReplayDead, api.Filter{Site: "store-1"}))
		picky.awaitTill("p1", "p2", "p3", "c1")
	})
}

func TestASiteCannotSendToAnother(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		invite := hq.invite("store-1")
		one := startShop(t, both, invite)
		two := startShop(t, both, hq.invite("store-2"))
		one.send(commandFor("through-the-link", "store-2"), price("to-all"))
		hq.awaitDead(2)

		hq.token, _, _ = strings.Cut(strings.TrimPrefix(invite, "http://"), "@")
		assert.Equal(t, http.StatusUnprocessableEntity, hq.post(commandFor("directly", "store-2")))
		assert.Equal(t, http.StatusUnprocessableEntity, hq.post(price("directly")))
		hq.token = "head-office-token"
		hq.send(price("p1"))
		two.awaitTill("p1")
	})
}

func TestAWipedSiteGetsWhatItHadNotDelivered(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		app := newApp(t, failing("p", http.StatusServiceUnavailable))
		site := start(t, shop, hq.invite("store-1"), both, app.URL)
		hq.send(commandFor("c1", "store-1"), price("p1", "key", "k"), price("p2", "key", "k"))
		hq.awaitSite("store-1", "2 forwarded", func(s api.Site) bool { return s.Forwarded == 2 && s.Delivered == 1 })

		site.wipe()
		app.set(always(http.StatusOK))
		site.start()
		hq.awaitDeliveredTo("store-1", 3)
		assert.Equal(t, []string{"c1", "p1", "p2"}, app.got())
	})
}

func TestTheSenderOfABroadcastLearnsItsEndAtEverySite(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		app := newApp(t, failing("bad", http.StatusBadRequest))
		erp := start(t, quick+"destinations: [{to: %q}]", hq.invite("erp"))
		startShop(t, both, hq.invite("store-1"))
		away := hq.invite("store-2")
		erp.send(price("good"), price("bad"), commandFor("c1", "store-1"), commandFor("lost", "store-9"))
		hq.awaitDeliveredTo("store-1", 3)
		erp.awaitFirst("only the command", func(d api.Destination) bool {
			return d.Delivered == 1 && d.Forwarded == 3 && d.RemoteDead == 1
		})
		assert.Equal(t, map[string]string{"lost": api.Unrouted}, hq.reasons())

		two := start(t, shop, away, both, app.URL)
		erp.awaitFirst("the refusal", func(d api.Destination) bool { return d.Delivered == 2 && d.RemoteDead == 2 })
		assert.Equal(t, &api.Remote{State: api.Dead, Reason: api.Refused}, erp.search(api.Filter{ID: "bad"})[0].Remote)
		two.run(two.DiscardDead, api.Filter{})
		erp.awaitFirst("its end", func(d api.Destination) bool { return d.Forwarded == 1 })
		assert.Equal(t, api.Discarded, erp.search(api.Filter{ID: "bad"})[0].State)
	})
}

func TestARevokedSiteGetsNothingMoreAndKeepsItsQueue(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		site := startShop(t, both, hq.invite("store-1"))
		hq.send(price("p1"))
		hq.awaitDeliveredTo("store-1", 1)
		require.NoError(t, hq.Revoke(t.Context(), "store-1", ""))
		hq.send(price("p2"))
		site.await("a warning", func(s api.Status) bool { return strings.Contains(fmt.Sprint(s.Warnings), "revoked") })
		assert.Equal(t, []string{"p1"}, site.ids("till"))
		assert.False(t, hq.site("store-1").Invited)

		require.NoError(t, site.reload(shop, hq.invite("store-1"), both, "file://$DIR/till"))
		site.awaitTill("p1", "p2")
	})
}

func TestForgettingASiteFreesItsRoom(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "storage: {max_bytes: 2MiB}")
		site := startShop(t, both, hq.invite("store-1"))
		hq.invite("store-2")
		sent := 0
		large := func() string { return price(fmt.Sprint("p", sent), "data", noise(60<<10)) }
		for ; hq.post(large()) == http.StatusAccepted; sent++ {
			require.Less(t, sent, 100)
		}
		assert.Greater(t, sent, 20, "a broadcast is stored once")
		hq.awaitDeliveredTo("store-1", uint64(sent))
		hq.send(line("s1", "topic", "sales.new"))

		_, err := hq.Forget(t.Context(), "store-2", false)
		require.ErrorIs(t, err, api.ErrConflict)
		assert.True(t, hq.site("store-2").Invited)
		err = hq.reload(strings.Replace(headOffice, "store-*", "store-1", 1), "", "")
		require.ErrorContains(t, err, "relay forget store-2 --discard")
		hq.write(headOffice, "", "storage: {max_bytes: 2MiB}")

		result, err := hq.Forget(t.Context(), "store-2", true)
		require.NoError(t, err)
		assert.Equal(t, sent, result.Count)
		assert.Empty(t, hq.site("store-2").Name)
		for end := 2 * sent; sent < end; sent++ {
			hq.push(large())
		}
		hq.awaitDeliveredTo("store-1", uint64(sent))
		assert.Len(t, site.ids("till"), sent)

		hq.restart()
		again := startShop(t, both, hq.invite("store-2"))
		hq.push(price("last"))
		again.awaitTill("last")
	})
}

func TestASiteThatIsAwayKeepsOnlyItsOwnBytes(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "storage: {max_bytes: 2MiB}")
		startShop(t, both, hq.invite("store-1"))
		away := startShop(t, `"prices.*"`, hq.invite("store-2"))
		hq.awaitConnected("store-2", true)
		away.stop()
		hq.awaitConnected("store-2", false)

		hq.send(price("p1"))
		for i := range 90 {
			others := [][]string{{"topic", "commands.all"}, {"topic", "prices.set", "to", "store-1"}}
			hq.push(line(fmt.Sprint("m", i), append(others[i%2], "data", noise(60<<10))...))
		}
		hq.send(price("p2"))
		away.start()
		away.awaitTill("p1", "p2")
		assert.Zero(t, hq.status().Storage.Damaged)
	})
}

func TestASlowSiteDelaysNoOther(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, ", timeout: 1h", "")
		nat := startProxy(t, hq.addr)
		startShop(t, both, strings.Replace(hq.invite("store-1"), hq.addr, nat.Addr(), 1))
		fast := startShop(t, both, hq.invite("store-2"))
		hq.awaitConnected("store-1", true)
		nat.Set(proxytest.Silent)

		ids, lines := series("p", 3000, "topic", "prices.set")
		hq.send(lines...)
		fast.awaitTill(ids...)
		assert.EqualValues(t, len(ids), hq.site("store-1").Pending)
	})
}

func TestASiteCannotSendToTheSitesOfAnotherDestination(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", `  - {name: depots, sites: ["depot-*"], topics: ["prices.*", "commands.*"]}`)
		store := startShop(t, both, hq.invite("store-1"))
		depot := startShop(t, both, hq.invite("depot-1"))
		store.send(commandFor("from-a-store", "depot-1"), price("to-all"))
		store.drain()
		hq.send(price("p1"))
		depot.awaitTill("p1")
		hq.awaitDead(2)
	})
}

func TestAReplyToASitesMessageGoesToThatSiteAlone(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		app := newApp(t, always(http.StatusOK))
		const orders = `  - {name: orders, sink: %q, topics: [orders], reply_topic: commands.reply}`
		hq := startHeadOffice(t, "", fmt.Sprintf(orders, app.URL))
		asks := startShop(t, both, hq.invite("store-1"))
		hq.invite("store-2")
		asks.send(line("o1", "topic", "orders"))
		hq.awaitDeliveredTo("store-1", 1)
		assert.Contains(t, asks.read("till"), `"in-reply-to":"o1"`)
		assert.Zero(t, hq.site("store-2").Pending)

		hq.send(line("o2", "topic", "orders"))
		hq.awaitDeliveredTo("store-1", 2)
		assert.EqualValues(t, 1, hq.site("store-2").Pending, "a reply to head office's own message is a broadcast")
	})
}

func TestExpiredBroadcastsAtAFullHeadOfficeDoNotStopASite(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "storage: {max_bytes: 2MiB}")
		returns := hq.invite("store-1")
		hq.invite("store-2")
		sent := 0
		brief := func() string { return price(fmt.Sprint("p", sent), "expires_in", "1ms", "data", noise(20<<10)) }
		for ; hq.post(brief()) == http.StatusAccepted; sent++ {
			require.Less(t, sent, 300)
		}
		require.Greater(t, sent, 20)

		time.Sleep(2 * time.Millisecond) // wait until the last message has expired too
		site := startShop(t, both, returns)
		hq.awaitSite("store-1", "all to be dead letters", func(s api.Site) bool {
			return s.Pending == 0 && s.Dead+s.RemoteDead == uint64(sent)
		})
		assert.Empty(t, site.ids("till"))
	})
}

func TestAReplayedBroadcastGoesOnToASitesOwnSites(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", "")
		region := reserve(t)
		above := hq.invite("store-region")
		hq.send(price("p1"), commandFor("c1", "store-region"))
		require.Equal(t, 2, hq.run(hq.AddDead, api.Filter{}))

		region.role = config.Secondary
		region.token = hq.token
		const more = `  - {name: up, to: %q, topics: [none], receive: [%s]}
  - {name: till, sink: "file://$DIR/till", topics: ["prices.*", "commands.*"]}`
		region.startOn(strings.Replace(headOffice, "name: hq", "name: region", 1), "", fmt.Sprintf(more, above, both))
		site := startShop(t, both, region.invite("store-1"))
		require.Equal(t, 2, hq.run(hq.ReplayDead, api.Filter{}))
		hq.send(price("p2"))
		hq.awaitDeliveredTo("store-region", 3)
		region.awaitTill("p1", "c1", "p2")
		assert.Equal(t, []string{"p1", "p2"}, site.ids("till"))
	})
}
