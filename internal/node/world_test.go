package node_test

import (
	"flag"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime/debug"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/testkit/memnet"
	"github.com/relay/relay/internal/testkit/pgtest"
	"github.com/relay/relay/internal/testkit/porttest"
	"github.com/relay/relay/internal/testkit/proxytest"
	"github.com/relay/relay/transport"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the tests in real time mostly wait; the command line still wins
	debug.SetGCPercent(400)            // with a small heap, the default spends a quarter of the time collecting
	pgtest.Main(m)
}

// A world is the network that a test's nodes, servers and clients share.
//
// Most tests run in virtual time, on a network in memory. There the clock moves only while every goroutine waits.
// So a sleep costs almost nothing, and a busy machine changes no result. A test that needs Redis or PostgreSQL
// runs in real time on real sockets, and must not depend on how long anything takes.
type world struct {
	dial    transport.DialFunc
	listen  func(addr string) (net.Listener, error)
	reserve func() string // returns an address that no other listener gets
}

// virtualWorlds has the world of each running test that is in virtual time, by its *testing.T.
var virtualWorlds sync.Map

func worldOf(t *testing.T) world {
	if w, ok := virtualWorlds.Load(t); ok {
		return w.(world)
	}
	system := node.System()
	return world{dial: system.Dial, listen: system.Listen, reserve: func() string { return porttest.Reserve(t) }}
}

// inVirtualTime runs a parallel test in virtual time. The test cannot have subtests.
func inVirtualTime(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	begin := startOfVirtualTime()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(begin))
		network := memnet.New()
		virtualWorlds.Store(t, world{dial: network.Dial, listen: network.Listen, reserve: network.Reserve})
		t.Cleanup(func() {
			virtualWorlds.Delete(t)
			network.Close()
			time.Sleep(time.Minute) // a bubble must not end while a goroutine sleeps
		})
		test(t)
	})
}

// startOfVirtualTime is close to the real time, since a node compares its clock with the times of real files.
// It is never in the last ten minutes before midnight, when a budget renews.
func startOfVirtualTime() time.Time {
	now := time.Now()
	midnight := now.Add(10 * time.Minute).Truncate(24 * time.Hour)
	if midnight.After(now) {
		return midnight
	}
	return now
}

// eachInVirtualTime runs a parallel subtest in virtual time for each case.
func eachInVirtualTime[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T) { test(t, c) })
		})
	}
}

// inParallel runs a parallel subtest in real time for each case.
func inParallel[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c)
		})
	}
}

// unsynced is the real filesystem without fsync, which is slow and matters only in a power cut.
// A test of a power cut uses memfs.
type unsynced struct{ vfs.OS }

type unsyncedFile struct{ vfs.File }

func (u unsynced) OpenFile(name string, flag int) (vfs.File, error) {
	f, err := u.OS.OpenFile(name, flag)
	if err != nil {
		return nil, err
	}
	return unsyncedFile{f}, nil
}

func (unsynced) SyncDir(string) error { return nil }

func (unsyncedFile) Sync() error { return nil }

// newTransport returns an HTTP transport into the test's world. Each request gets its own connection, so
// that no request fails on a connection to a node that has since restarted.
func newTransport(t *testing.T) *http.Transport {
	return &http.Transport{DialContext: worldOf(t).dial, DisableKeepAlives: true}
}

func newClient(t *testing.T) *http.Client { return &http.Client{Transport: newTransport(t)} }

func listen(t *testing.T, addr string) net.Listener {
	listener, err := worldOf(t).listen(addr)
	require.NoError(t, err)
	return listener
}

// serve runs an HTTP server until the test ends.
func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	return serveAt(t, "127.0.0.1:0", handler)
}

func serveAt(t *testing.T, addr string, handler http.HandlerFunc) *httptest.Server {
	server := &httptest.Server{Listener: listen(t, addr), Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// startProxy runs a TCP proxy to an address until the test ends.
func startProxy(t *testing.T, target string) *proxytest.Proxy {
	proxy := proxytest.New(listen(t, "127.0.0.1:0"), target, proxytest.Options{Dial: worldOf(t).dial})
	t.Cleanup(proxy.Close)
	return proxy
}
