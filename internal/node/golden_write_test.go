package node_test

import (
	"errors"
	"flag"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/proxytest"
	"github.com/relay/relay/internal/testkit/redistest"
)

var writeGolden = flag.Bool("write-golden", false, "write the newest format's missing directories in testdata")

// This test checks that testdata has every golden directory (a saved data directory) in the newest format. With
// -write-golden, it first writes the missing directories. A directory of a released format never changes.
func TestTheNewestFormatHasEveryGolden(t *testing.T) {
	for name, write := range goldenWriters() {
		dir := goldenPath(journal.Format, name)
		if _, err := os.Stat(dir); err != nil && *writeGolden {
			t.Run(name, func(t *testing.T) { write(t, dir) })
		}
		require.DirExists(t, dir, "run this test with -write-golden")
	}
}

// goldenWriters returns the function that writes each saved data directory for testdata, keyed by the directory's name.
func goldenWriters() map[string]func(t *testing.T, dir string) {
	writers := map[string]func(t *testing.T, dir string){
		"paused":  writePaused,
		"stopped": writeStopped,
		"killed":  writeKilled,
		"doubt":   writeDoubt,
		"claim":   writeClaim,
	}
	for name, s := range stories() {
		writers[name] = s.write
	}
	return writers
}

// save copies a node's data directory and its file sink to dir. If the node is running but idle, the copy is the same
// as what kill -9 would leave.
func (r *relay) save(dir string) {
	require.NoError(r.t, fs.WalkDir(os.DirFS(r.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() ||
			slices.Contains([]string{"relay.yaml", "open", "data/lock", "data/reserve"}, name) {
			return err
		}
		require.NoError(r.t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o750))
		return os.WriteFile(filepath.Join(dir, name), []byte(r.read(name)), 0o600)
	}))
}

// newSite starts a node whose data directory will be saved in testdata, and the webhook and the relay that the node
// sends to. The node's send_when conditions are true.
func newSite(t *testing.T, fsys vfs.FS, maxBytes string, answer func(string) int) *site {
	s := &site{relay: prepare(t, fsys), app: newApp(t, answer), hq: start(t, inbox, ""), maxBytes: maxBytes}
	s.link = proxytest.Start(t, s.hq.Addr().String(), proxytest.Options{})
	s.relay.touch("open")
	s.configure("orders")
	s.relay.start()
	return s
}

// awaitRow waits until a search finds a message that matches the given line. The line has the form "ID DESTINATION
// STATE REASON", where the reason may be missing.
func (s *site) awaitRow(row string) {
	s.relay.t.Helper()
	eventually(s.relay.t, func() string { return row + " in " + strings.Join(s.rows(), ", ") }, func() bool {
		return slices.Contains(s.rows(), row)
	})
}

func writePaused(t *testing.T, dir string) {
	s := newSite(t, vfs.OS{}, roomy, func(id string) int { return map[string]int{"refused": 400, "failing": 500}[id] })
	s.relay.pause("link", true)
	shop := start(t, link+"\nname: shop", s.relay.url(), "")
	shop.send(line("done"), line("done"), line("done", "data", "other"), line("late", "delay", "3650d"))
	s.relay.awaitCounts(1, 1, 1)
	s.relay.send(call("refused", "key", "k"), call("behind", "key", "k"), call("failing"))
	s.relay.await("parked calls", func(s api.Status) bool { return s.Destinations[1].Retrying == 2 })
	s.relay.pause("", true)
	_, lines := series("m", 100, "data", padding) // the payloads' sizes are chosen so that each block codec is used
	s.relay.send(lines...)
	s.relay.send(everyField, onward(uuid, "data", padding))
	s.relay.stop()
	require.NoError(t, os.Remove(s.relay.path("inbox")))
	s.relay.save(dir)
}

func writeStopped(t *testing.T, dir string) {
	s := reachEveryState(t)
	s.relay.stop()
	s.relay.save(dir)
	s.saveReceiver(dir)
}

func writeKilled(t *testing.T, dir string) {
	s := reachEveryState(t)
	time.Sleep(2 * time.Second) // wait until the node has saved its progress
	s.relay.save(dir)
	s.saveReceiver(dir)
}

func (s *site) saveReceiver(dir string) {
	s.hq.drain()
	s.hq.stop()
	s.hq.save(filepath.Join(dir, "hq"))
}

// reachEveryState starts a node, and brings its messages into all the states that everyState lists. The messages fill
// several segments of the journal.
func reachEveryState(t *testing.T) *site {
	var recovered atomic.Bool
	s := newSite(t, vfs.OS{}, "256KiB", func(id string) int {
		switch {
		case id == "unfinished":
			<-t.Context().Done()
		case id == "k0" || id == "past-refused":
			return http.StatusBadRequest
		case id == "f0" || id == "recovered" && !recovered.Load():
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})

	// Create finished messages, such as delivered messages and duplicates.
	s.relay.send(line("done"), line("done"), line("done", "data", "other"), line("waited", "delay", "20ms"),
		onward("sent"))
	s.awaitRow("waited file delivered")
	s.awaitRow("sent link delivered")
	start(t, link+"\nname: shop", s.relay.url(), "").send(line("unknown", "topic", "unknown"))
	s.awaitRow("unknown (unrouted) dead unrouted")
	s.relay.pause("", true)
	s.configure("orders, retired")
	require.NoError(t, s.relay.Reload(t.Context()))
	s.relay.send(line("retired", "topic", "retired"), onward("expired", "expires_in", "1ms"))
	s.configure("orders")
	require.NoError(t, s.relay.Reload(t.Context()))
	time.Sleep(10 * time.Millisecond)
	s.relay.pause("", false)
	s.relay.awaitDead(4)

	// Create the webhook's messages. One is delivered after it was parked, some stay parked, and some finish while an
	// earlier call is still under way.
	s.relay.send(call("recovered"))
	s.awaitRow("recovered hook retrying")
	recovered.Store(true)
	require.NoError(t, s.relay.RetryNow(t.Context()))
	s.awaitRow("recovered hook delivered")
	s.relay.send(
		call("k0", "key", "k"),
		call("k1", "key", "k"),
		call("k2", "key", "k"),
		call("f0", "key", "f"),
		call("f1", "key", "f"),
	)
	s.relay.await("parked calls", func(s api.Status) bool { return s.Destinations[1].Retrying == 4 })
	s.relay.send(call("unfinished"), call("past0"), call("past-refused"), call("past1"))
	s.relay.await("calls past it", func(s api.Status) bool {
		return s.Destinations[1].Delivered == 3 && s.Destinations[1].Dead == 2
	})

	// Create backlogs. Some of their records have been parked, and some have been requeued.
	s.relay.send(line("late", "delay", "3650d"), line("requeued", "delay", "1s"))
	s.relay.await("two delays", func(s api.Status) bool { return s.Destinations[0].Delayed == 2 })
	s.relay.pause("file", true)
	s.relay.pause("link", true)
	s.awaitRow("requeued file pending")
	s.relay.send(line("p0"), line("junk"), line("added"), line("replayed"), onward("o0"), onward("junk"), onward("o1"))
	require.Equal(t, 2, s.relay.run(s.relay.Discard, api.Filter{ID: "junk"}))
	s.relay.run(s.relay.AddDead, api.Filter{ID: "added"})
	s.relay.run(s.relay.AddDead, api.Filter{ID: "replayed"})
	s.relay.run(s.relay.ReplayDead, api.Filter{ID: "replayed"})
	s.awaitRow("replayed file pending")
	for _, id := range []string{"p1", "p2", "p3"} {
		s.relay.send(line(id, "data", noise(20<<10)))
	}
	s.relay.send(line("p0"))
	s.relay.await("its verdict", func(s api.Status) bool { return s.Duplicates == 2 })
	segments, err := filepath.Glob(s.relay.path("data/messages/*.j*"))
	require.NoError(t, err)
	require.Greater(t, len(segments), 1)
	return s
}

// A stallingFS is the real filesystem, on which the file sink's Sync can be made to hang.
type stallingFS struct {
	vfs.OS
	stall *sync.Mutex
}

type stallingFile struct {
	vfs.File
	stall *sync.Mutex
}

func (s stallingFS) OpenFile(name string, flag int) (vfs.File, error) {
	f, err := s.OS.OpenFile(name, flag)
	if err != nil || filepath.Base(name) != "inbox" {
		return f, err
	}
	return stallingFile{f, s.stall}, nil
}

func (f stallingFile) Sync() error {
	f.stall.Lock()
	defer f.stall.Unlock()
	return f.File.Sync()
}

// loseRepliesOnceAccepted puts a proxy on the link. Once the receiver has accepted another message, the proxy replaces
// each of the receiver's replies with a 502.
func (s *site) loseRepliesOnceAccepted() {
	accepted := s.hq.status().Accepted
	front := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.hq.Addr().String()})
	front.ModifyResponse = func(reply *http.Response) error {
		upgrades := reply.StatusCode == http.StatusSwitchingProtocols
		if status, err := s.hq.Status(reply.Request.Context()); err != nil || upgrades || status.Accepted > accepted {
			return errors.New("the reply is lost")
		}
		return nil
	}
	server := httptest.NewServer(front)
	s.relay.t.Cleanup(server.Close)
	s.link = proxytest.Start(s.relay.t, server.Listener.Addr().String(), proxytest.Options{})
	s.configure("orders")
	require.NoError(s.relay.t, s.relay.Reload(s.relay.t.Context()))
}

// writeDoubt saves a node that does not know whether its last batches arrived. The file sink and the receiving relay
// each have a batch for which the node got no acknowledgement. Both batches skip some journal records.
func writeDoubt(t *testing.T, dir string) {
	var stall sync.Mutex
	s := newSite(t, stallingFS{stall: &stall}, roomy, always(200))
	both := func(ids ...string) {
		var lines []string
		for _, id := range ids {
			lines = append(lines, line(id), onward(id))
		}
		s.relay.send(lines...)
	}
	both("acknowledged")
	s.relay.settle()
	s.relay.pause("", true)
	both("d0", "junk", "d1", "added", "d2")
	s.relay.send(line("d0"))
	s.relay.await("its verdict", func(s api.Status) bool { return s.Duplicates == 1 })
	s.relay.run(s.relay.Discard, api.Filter{ID: "junk"})
	s.relay.run(s.relay.AddDead, api.Filter{ID: "added"})

	stall.Lock()
	defer stall.Unlock()
	s.loseRepliesOnceAccepted()
	s.relay.pause("", false)
	s.hq.awaitCounts(0, 4, 0)
	eventually(t, t.Name, func() bool { return len(s.relay.ids("inbox")) == 4 })
	both("unsent")
	time.Sleep(2 * time.Second) // wait until the node has saved its progress
	s.relay.save(dir)
	s.saveReceiver(dir)
}

// writeClaim saves a node that has two messages that wait for another node's dedupe claims.
func writeClaim(t *testing.T, dir string) {
	redis := redistest.Start(t)
	first := start(t, goldenMember, gated, redis.URL())
	standby := start(t, goldenMember, "", redis.URL())
	first.send(line("theirs"), line("ours"))
	first.await("its claims", func(s api.Status) bool { return s.Dedupe.Pending == 0 })
	standby.send(line("theirs"), line("done"), line("ours"))
	standby.awaitFirst("two copies that wait", func(d api.Destination) bool {
		return d.Retrying == 2 && d.Delivered == 1
	})
	standby.stop()
	standby.save(dir)
}
