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
	// The tests that run in real time mostly wait, so run 8 in parallel. A -parallel flag on the command line overrides
	// this number.
	_ = flag.Set("test.parallel", "8")
	debug.SetGCPercent(400) // with the default, garbage collection takes a quarter of these tests' time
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

// virtualWorlds maps the *testing.T of each running test in virtual time to that test's network (its world).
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
			time.Sleep(time.Minute) // let sleeping goroutines finish, as synctest requires before the test ends
		})
		test(t)
	})
}

// startOfVirtualTime returns the time at which a test's virtual clock starts. The time is close to the real time,
// because a node compares its clock with the times of real files. It is never in the last ten minutes before midnight,
// because a link's budget renews at midnight.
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

// unsynced is the real filesystem, but skips every fsync. An fsync is slow, and matters only in a power cut. Tests of
// power cuts use package memfs instead.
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

// newTransport returns an HTTP transport that uses the test's network. Each request gets its own connection, so that no
// request fails on a connection to a node that has since restarted.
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
