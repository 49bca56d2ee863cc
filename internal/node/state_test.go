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
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

const keepState = ", keep: state"

// value returns a price. Its key is the first letter of its id, so "a2" replaces "a1".
func value(id string, fields ...string) string { return price(id, append(fields, "key", id[:1])...) }

func deletion(id string) string {
	return fmt.Sprintf(`{"id":%q,"topic":"prices.set","key":%q,"data_base64":""}`, id, id[:1])
}

func (r *relay) awaitValues(want api.Values) {
	r.t.Helper()
	r.awaitFirst(fmt.Sprintf("the state %+v", want), func(d api.Destination) bool {
		got := *d.Sites.State
		got.Bytes = 0
		return got == want
	})
}

// wipeShop gives a shop an empty data directory and an empty till.
func (r *relay) wipeShop() {
	r.wipe()
	require.NoError(r.t, os.Remove(r.path("till")))
	r.start()
}

func TestANewOrWipedSiteGetsTheCurrentValues(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, keepState, "storage: {retain: 0s}")
		one := startShop(t, both, hq.invite("store-1"))
		hq.send(value("a1"), value("b1"), value("c1"), price("no-key"), commandFor("for-1", "store-1"))
		one.awaitTill("a1", "b1", "c1", "no-key", "for-1")
		hq.send(value("a2"), deletion("c2"))
		hq.awaitValues(api.Values{Keys: 2, Deleted: 1})
		time.Sleep(5 * time.Second)

		hq.restart()
		two := startShop(t, both, hq.invite("store-2"))
		two.awaitTill("b1", "a2", "c2")
		one.wipeShop()
		hq.send(value("d1"))
		one.awaitTill("b1", "a2", "c2", "d1")
		hq.settle()

		hq.restart()
		two.restart()
		hq.send(value("d2"))
		two.awaitTill("b1", "a2", "c2", "d1", "d2")
		assert.EqualValues(
			t,
			5,
			hq.settle().Destinations[0].Delivered-hq.site("store-1").Delivered,
			"nothing is repeated",
		)
	})
}

func TestASiteThatIsRestoredFromABackupCatchesUp(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, keepState, "")
		site := startShop(t, both, hq.invite("store-1"))
		hq.send(value("a1"), value("b1"))
		hq.awaitDeliveredTo("store-1", 2)
		site.stop()
		backup := t.TempDir()
		require.NoError(t, os.CopyFS(backup, os.DirFS(site.dir)))
		site.start()
		hq.send(value("a2"))
		hq.awaitDeliveredTo("store-1", 3)

		site.stop()
		require.NoError(t, os.RemoveAll(site.dir))
		require.NoError(t, os.CopyFS(site.dir, os.DirFS(backup)))
		site.start()
		site.awaitTill("a1", "b1", "a2")
	})
}

func TestARestoredSiteCatchesUpThoughItsTopicsHaveGrown(t *testing.T) {
	growsFirst := map[string]bool{"before the restore": true, "at the restore": false}
	eachInVirtualTime(t, growsFirst, func(t *testing.T, growsFirst bool) {
		hq := startHeadOffice(t, keepState, "")
		invite := hq.invite("store-1")
		site := startShop(t, `"prices.*"`, invite)
		hq.send(value("a1"))
		hq.awaitDeliveredTo("store-1", 1)
		site.stop()
		backup := t.TempDir()
		require.NoError(t, os.CopyFS(backup, os.DirFS(site.dir)))
		site.start()
		hq.send(value("a2"))
		hq.awaitDeliveredTo("store-1", 2)
		if growsFirst {
			require.NoError(t, site.reload(shop, invite, both, "file://$DIR/till"))
			time.Sleep(5 * time.Second)
		}

		site.stop()
		require.NoError(t, os.RemoveAll(site.dir))
		require.NoError(t, os.CopyFS(site.dir, os.DirFS(backup)))
		site.startOn(shop, invite, both, "file://$DIR/till")
		site.awaitTill("a1", "a2")
	})
}

func TestASiteGetsTheValuesOfATopicThatItNewlyAsksFor(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, keepState, "")
		invite := hq.invite("store-1")
		site := startShop(t, `"prices.*"`, invite)
		askFor := func(topics string) {
			require.NoError(t, site.reload(shop, invite, topics, "file://$DIR/till"))
			time.Sleep(5 * time.Second)
		}
		hq.send(value("a1"), line("rule", "topic", "commands.rule", "key", "a"))
		site.awaitTill("a1")
		hq.awaitValues(api.Values{Keys: 2, Unsettled: 1})
		assert.Zero(t, hq.status().Dead, "a value that no site asks for is no dead letter")

		askFor(`"commands.*"`)
		site.awaitTill("a1", "rule")
		hq.send(value("a2"))
		hq.awaitValues(api.Values{Keys: 2, Unsettled: 1})
		askFor(both)
		site.awaitTill("a1", "rule", "a2")
		hq.awaitValues(api.Values{Keys: 2})
		hq.awaitDeliveredTo("store-1", 3)
	})
}

func TestASiteCostsNothingForTheValuesThatItDoesNotAskFor(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, keepState, "")
		startShop(t, `"commands.*"`, hq.invite("store-1"))
		startShop(t, both, hq.invite("store-2"))
		hq.awaitConnected("store-1", true)
		hq.send(value("a1"))
		hq.awaitValues(api.Values{Keys: 1})
		time.Sleep(5 * time.Second)
		assert.Equal(t, map[string]string{"store-2": api.Delivered}, hq.statesOf("a1"))

		hq.stop()
		j, err := journal.Open(journal.Options{FS: vfs.OS{}, Dir: hq.path("data/messages"), ReadOnly: true})
		require.NoError(t, err)
		assert.Empty(t, j.Notes(notekey.Unwanted))
	})
}

func TestASiteCanBeForgottenWhileValuesWaitForIt(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, keepState, "")
		hq.send(value("a1"), value("b1"))
		time.Sleep(3 * time.Second)
		hq.pause("shops", true)
		site := startShop(t, both, hq.invite("store-1"))
		hq.awaitSite("store-1", "the values to wait", func(s api.Site) bool { return s.Pending == 2 })
		assert.Equal(t, map[string]string{"store-1": api.Pending}, hq.statesOf("a1"))
		site.stop()
		_, err := hq.Forget(t.Context(), "store-1", true)
		require.NoError(t, err)

		hq.pause("shops", false)
		time.Sleep(3 * time.Second)
		hq.awaitValues(api.Values{Keys: 2, Unsettled: 2})
		startShop(t, both, hq.invite("store-1")).awaitTill("a1", "b1")
	})
}

func TestAValueSettlesOverTheSitesThatWereKnownWhenItCame(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, keepState, "")
		assert.Equal(t, http.StatusUnprocessableEntity, hq.post(price("no-key")))
		feeder := start(t, quick+"destinations: [{to: %q}]", hq.invite("feeder"))
		feeder.send(value("a1"), value("a2"), value("b1"))
		hq.awaitValues(api.Values{Keys: 2, Unsettled: 2})
		feeder.awaitFirst("a1 to end", func(d api.Destination) bool { return d.Superseded == 1 && d.Forwarded == 2 })
		assert.Equal(t, map[string]string{"": api.Superseded}, hq.statesOf("a1"))
		assert.Equal(t, map[string]string{"": api.Pending}, hq.statesOf("a2"))

		first := hq.invite("store-1")
		time.Sleep(5 * time.Second)
		assert.EqualValues(t, 2, feeder.status().Destinations[0].Forwarded, "an invite is not a delivery")
		site := startShop(t, both, first)
		assert.EqualValues(t, 2, feeder.settle().Destinations[0].Delivered)

		site.stop()
		feeder.send(value("c1"))
		hq.awaitValues(api.Values{Keys: 3, Unsettled: 1})
		time.Sleep(3 * time.Second)
		stuck := newApp(t, always(http.StatusServiceUnavailable))
		start(t, shop, hq.invite("store-2"), both, stuck.URL)
		startShop(t, both, hq.invite("store-3")).awaitTill("a2", "b1", "c1")
		time.Sleep(5 * time.Second)
		assert.EqualValues(t, 1, feeder.status().Destinations[0].Forwarded, "store-1 lacks c1")
		site.start()
		assert.EqualValues(t, 3, feeder.settle().Destinations[0].Delivered, "store-2 came later")
	})
}

func TestAnAbsentSiteCostsNoMoreThanTheCurrentValues(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, keepState, "storage: {max_bytes: 1MiB, retain: 0s}")
		invite := hq.invite("store-1")
		hq.send(price("no-key"), value("z1"))
		for i := range 60 { // three times max_bytes in all
			var lines []string
			for _, key := range "abcde" {
				lines = append(lines, value(fmt.Sprintf("%c%d", key, i), "data", noise(14<<10)))
			}
			hq.push(lines...)
			time.Sleep(time.Second)
		}
		hq.awaitSite("store-1", "only the newest to wait", func(s api.Site) bool { return s.Pending == 7 })
		assert.EqualValues(t, 59*5, hq.status().Destinations[0].Superseded)
		hq.restart()
		startShop(t, both, invite).awaitTill("no-key", "z1", "a59", "b59", "c59", "d59", "e59")
	})
}

func TestValuesAndDeletesExpire(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, keepState, "")
		invite := hq.invite("store-1")
		hq.send(value("a1"), value("a2", "expires_in", "10s"), value("b1"), deletion("b2"), value("c1"))
		hq.awaitValues(api.Values{Keys: 2, Deleted: 1, Unsettled: 3})
		time.Sleep(12 * time.Second)
		hq.awaitValues(api.Values{Keys: 1, Deleted: 1, Unsettled: 2})
		assert.Zero(t, hq.status().Dead)

		hq.stop()
		time.Sleep(30 * 24 * time.Hour)
		hq.start()
		hq.awaitValues(api.Values{Keys: 1, Unsettled: 1})
		startShop(t, both, invite).awaitTill("c1")
	})
}

func TestASiteTakesNoValueAfterANewerOneFromAnotherOffice(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		slow := startHeadOffice(t, keepState, "")
		fast := startHeadOffice(t, keepState, "")
		site := startShop(t, both, slow.invite("store-1"), fast.invite("store-1"))
		slow.pause("shops", true)
		slow.send(value("a1"), value("b1"))
		time.Sleep(time.Second)
		fast.send(value("a2"), deletion("b2"))
		site.awaitTill("a2", "b2")

		site.restart()
		slow.send(value("c1"))
		slow.pause("shops", false)
		site.awaitTill("a2", "b2", "c1")
		assert.EqualValues(t, 2, slow.settle().Destinations[0].Superseded)
		assert.Equal(t, map[string]string{"store-1": api.Superseded}, slow.statesOf("a1"))
	})
}

func TestALateValueDoesNotReplaceANewerOneOfAnotherOrigin(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, keepState, "")
		feeder := start(t, quick+"destinations: [{name: hq, to: %q}]", hq.invite("feeder"))
		feeder.pause("hq", true)
		feeder.send(value("a1"))
		time.Sleep(time.Second)
		hq.send(value("a2"), value("b1"))
		time.Sleep(time.Second)
		feeder.send(value("b2"))
		feeder.pause("hq", false)
		feeder.awaitFirst("a1 to end", func(d api.Destination) bool { return d.Superseded == 1 })
		startShop(t, both, hq.invite("store-1")).awaitTill("a2", "b2")
	})
}

func TestAParkedValueIsNotDeliveredAfterANewerOne(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, keepState, "")
		app := newApp(t, func(id string) int {
			if strings.HasSuffix(id, "1") {
				return http.StatusUnprocessableEntity
			}
			return http.StatusOK
		})
		holdsNoKey := strings.Replace(shop, "name: till,", "name: till, on_dead: continue,", 1)
		site := start(t, holdsNoKey, hq.invite("store-1"), both, app.URL)
		hq.send(value("a1"), value("b1"), value("c0", "delay", "20s"))
		site.awaitDead(2)
		hq.send(value("a2"), value("c2"))
		hq.awaitSite("store-1", "2 delivered", func(s api.Site) bool { return s.Delivered == 2 })

		app.set(always(http.StatusOK))
		site.run(site.ReplayDead, api.Filter{})
		time.Sleep(30 * time.Second)
		assert.EqualValues(t, 2, hq.settle().Destinations[0].Superseded)
		assert.ElementsMatch(t, []string{"a2", "c2", "b1"}, app.got())
	})
}

func TestValuesGoWhenKeepIsEdited(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, keepState, "")
		hq.send(value("a1"))
		only, err := hq.Node.OnlyCopies(t.Context())
		require.NoError(t, err)
		assert.EqualValues(t, 1, only)

		require.NoError(t, hq.reload(headOffice, "", ""))
		assert.Nil(t, hq.awaitDead(1).Destinations[0].Sites.State, "a value that no site took is not lost")
		require.NoError(t, hq.reload(headOffice, keepState, ""))
		hq.send(value("b1"))
		startShop(t, both, hq.invite("store-1")).awaitTill("b1")
	})
}
