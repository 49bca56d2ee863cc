package node_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/proxytest"
)

const (
	camera = "sources: [{dir: $DIR/spool, topic: %s, done: delete, quiet_for: 100ms, part_bytes: 4KiB}]\n"
	album  = quick + "name: shore\ndestinations: [{sink: 'dir:$DIR/album'}]\n%s"
)

// spoolOf returns the config of a source on the node's folder "spool", which it makes.
func (r *relay) spoolOf(topic string) string {
	require.NoError(r.t, os.MkdirAll(r.path("spool"), 0o750))
	return fmt.Sprintf(camera, topic)
}

func startShip(t *testing.T, to, more string) *relay {
	ship := reserve(t)
	return ship.startOn(link+"\nname: ship\n%s%s", to, "", ship.spoolOf("photos"), more)
}

// spool puts a file into the node's folder "spool".
func (r *relay) spool(name, text string) {
	require.NoError(r.t, os.MkdirAll(filepath.Dir(r.path("spool/"+name)), 0o750))
	require.NoError(r.t, os.WriteFile(r.path("spool/"+name), []byte(text), 0o600))
}

func (r *relay) awaitFile(name, text string) {
	r.t.Helper()
	eventually(r.t, func() string { return fmt.Sprintf("%s: %+v", name, r.status()) }, func() bool {
		return r.read(name) != ""
	})
	require.True(r.t, r.read(name) == text, "%s has other bytes", name)
}

func (r *relay) awaitFilesLeft(n uint64) api.Status {
	r.t.Helper()
	return r.await(fmt.Sprint(n, " files left"), func(s api.Status) bool {
		return s.Sources[0].Accepted > 0 && s.Sources[0].Unsettled == n
	})
}

// awaitPartOf waits until a sink has some parts of a file, and at least the given bytes.
func (r *relay) awaitPartOf(bytes int64) {
	r.t.Helper()
	r.await("some parts", func(s api.Status) bool { return len(s.Transfers) > 0 && s.Transfers[0].DoneBytes >= bytes })
}

func slowProxy(t *testing.T, target string, bandwidth int) *proxytest.Proxy {
	proxy := proxytest.New(
		listen(t, "127.0.0.1:0"),
		target,
		proxytest.Options{Dial: worldOf(t).dial, Bandwidth: bandwidth},
	)
	t.Cleanup(proxy.Close)
	return proxy
}

func TestAFileGoesOnAfterACutOrARestartAtEitherEnd(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		shore := reserve(t).startOn(album, "")
		proxy := slowProxy(t, shore.addr, 8000)
		ship := startShip(t, proxy.URL(), "")
		photo := noise(200_000)
		ship.spool("day 1/a.jpg", photo)

		cut := func() {
			proxy.Set(proxytest.Cut)
			proxy.Set(proxytest.Healthy)
		}
		for i, interrupt := range []func(){cut, ship.restart, shore.restart} {
			shore.awaitPartOf(int64(i+1) * 40_000)
			assert.NoFileExists(t, shore.path("album/ship/day 1/a.jpg"))
			interrupt()
		}
		shore.awaitFile("album/ship/day 1/a.jpg", photo)
		assert.EqualValues(t, len(photo)/4096+1, ship.awaitFilesLeft(0).Accepted, "no part was read twice")
		assert.NoFileExists(t, ship.path("spool/day 1/a.jpg"))
	})
}

func TestAnAlarmPassesBetweenTheParts(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		shore := reserve(t).startOn(album, "")
		ship := startShip(t, slowProxy(t, shore.addr, 8000).URL(), "")
		ship.spool("a.jpg", noise(500_000))
		shore.awaitPartOf(100_000)
		ship.send(line("alarm"))
		time.Sleep(3 * time.Second)
		assert.Equal(t, "alarm", shore.read("album/ship/alarm"))
	})
}

func TestAFileIsSentAgainIfTheSinkHasLostItsParts(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		shore := reserve(t).startOn(album, "")
		ship := startShip(t, slowProxy(t, shore.addr, 20_000).URL(), "")
		photo := noise(100_000)
		ship.spool("a.jpg", photo)
		shore.awaitPartOf(20_000)
		require.NoError(t, os.RemoveAll(shore.path("album/.relay")))

		shore.awaitDead(1)
		assert.Equal(t, []string{api.Incomplete}, slices.Collect(maps.Values(shore.reasons())))
		shore.awaitFile("album/ship/a.jpg", photo)
		shore.awaitDead(0)
		ship.awaitFilesLeft(0)
		ship.settle()
	})
}

func TestAFileThatIsLargerThanBothJournalsArrives(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		const small = "storage: {max_bytes: 512KiB}"
		shore := reserve(t).startOn(album, small)
		ship := startShip(t, shore.url(), small)
		video := noise(2 << 20)
		ship.spool("video", video)
		shore.awaitFile("album/ship/video", video)
		ship.awaitFilesLeft(0)
	})
}

func TestLinksAndBadNamesStayAndStopNothing(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		shore := reserve(t).startOn(album, "")
		ship := startShip(t, shore.url(), "")
		require.NoError(t, os.Symlink(ship.path("relay.yaml"), ship.path("spool/link")))
		require.NoError(t, os.Symlink(ship.dir, ship.path("spool/folder link")))
		ship.spool("two\nlines", "x")
		ship.spool("good", "x")
		shore.awaitFile("album/ship/good", "x")

		s := ship.awaitFilesLeft(3)
		assert.Equal(t, 3, s.Sources[0].Stuck)
		assert.Contains(t, fmt.Sprint(s.Transfers), "it is a link")
		assert.Contains(t, fmt.Sprint(s.Transfers), "rename it")
		assert.EqualValues(t, 1, s.Accepted)
	})
}

const (
	catalogueOffice = quick + `name: hq
auth: {token: head-office-token}
destinations: [{name: shops, sites: ["store-*"], topics: [catalogue, arrived]}, {name: files, sink: "dir:$DIR/files",
  topics: [scans], reply_topic: arrived}]
%s`
	catalogueShop = quick + `name: %s
destinations:
  - {name: hq, to: [%s], topics: [scans], receive: [%s]}
  - {name: files, sink: "dir:$DIR/files", topics: [catalogue]}
  - {name: till, sink: "file://$DIR/till", topics: [arrived]}
%s`
)

func TestAFileGoesToAllSitesAndAnAbsentSiteDelaysNoOther(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := reserveHeadOffice(t)
		hq.startOn(catalogueOffice, hq.spoolOf("catalogue"))
		present := start(t, catalogueShop, "store-1", hq.invite("store-1"), "catalogue", "")
		absent := hq.invite("store-2")
		hq.awaitConnected("store-1", true)
		catalogue := noise(300_000)
		hq.spool("spring.pdf", catalogue)
		present.awaitFile("files/hq/spring.pdf", catalogue)
		time.Sleep(longEnough)
		assert.Equal(t, api.TransferSent, hq.awaitFilesLeft(1).Transfers[0].State)

		start(t, catalogueShop, "store-2", absent, "catalogue", "").awaitFile("files/hq/spring.pdf", catalogue)
		hq.awaitFilesLeft(0)
	})
}

func TestOnlyTheSiteThatSentAFileHearsOfItsArrival(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := reserveHeadOffice(t).startOn(catalogueOffice, "")
		other := start(t, catalogueShop, "store-2", hq.invite("store-2"), "arrived", "")
		sender := reserve(t)
		sender.startOn(catalogueShop, "store-1", hq.invite("store-1"), "arrived", sender.spoolOf("scans"))
		scan := noise(10_000)
		sender.spool("a.pdf", scan)
		hq.awaitFile("files/store-1/a.pdf", scan)

		time.Sleep(longEnough)
		assert.Len(t, sender.ids("till"), 1)
		assert.Contains(t, sender.read("till"), `"path":"store-1/a.pdf"`)
		assert.Empty(t, other.ids("till"))
	})
}

func TestFilesThatAreDeadAtTheFarEndStopNoOther(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		shore := start(t, album, "")
		require.NoError(t, os.MkdirAll(shore.path("album/ship"), 0o750))
		require.NoError(t, os.WriteFile(shore.path("album/ship/bad"), nil, 0o600))
		ship := startShip(t, shore.url(), "storage: {max_bytes: 1MiB}")
		const refused = 150
		for i := range refused {
			ship.spool(fmt.Sprint("bad/", i), strings.Repeat("x", 4000))
		}
		shore.awaitDead(refused)
		ship.spool("good.txt", "good")
		shore.awaitFile("album/ship/good.txt", "good")
	})
}
