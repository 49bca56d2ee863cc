// Package redistest runs real redis-server processes for tests: a single server, a master under a Sentinel, or a
// Cluster. The servers listen on loopback, and stop when the test ends. The test is skipped if redis-server is not
// installed.
package redistest

import (
	"crypto/tls"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/testkit/porttest"
	"github.com/relay/relay/internal/testkit/programtest"
)

const (
	host     = "127.0.0.1"
	patience = time.Minute
	snapshot = "dump.rdb"
)

// A Server is one redis-server process. It saves its data to disk only when a test asks, with Save.
type Server struct {
	Addr   string
	Client *redis.Client // a client for the test's own Redis commands

	t       testing.TB
	tls     *TLS
	dir     string
	args    []string
	process *os.Process
	exited  chan struct{}
}

// Start runs a server with extra arguments, such as "--maxmemory", "2mb".
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return (*TLS)(nil).Start(t, args...)
}

// Start runs a Redis server that speaks TLS, with extra arguments such as "--maxmemory", "2mb".
func (certs *TLS) Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return start(t, certs, serverConfig(t), func() []string { return args })
}

func serverConfig(t testing.TB) string {
	return "save \"\"\nrepl-diskless-sync-delay 0\n" + userConfig(t, Dedupe, Stream, Condition)
}

// start runs a redis-server on a free port. If the server does not come up, start tries another port, up to five times,
// because another program may have taken the port first.
func start(t testing.TB, certs *TLS, config string, args func() []string) *Server {
	t.Helper()
	programtest.Find(t, "redis-server")
	s := &Server{t: t, tls: certs, dir: t.TempDir()}
	t.Cleanup(s.Kill)
	for range 5 {
		port := freePort(t)
		file := filepath.Join(s.dir, "redis.conf")
		require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
		s.Addr = net.JoinHostPort(host, port)
		s.Client = certs.Open(t, s.URL()).(*redis.Client)
		common := []string{file, "--bind", host, "--dir", s.dir, "--logfile", "log"}
		s.args = slices.Concat(common, certs.listenOn(t, port), args())
		if s.launch() {
			return s
		}
	}
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	t.Fatalf("redis-server does not start:\n%s", log)
	return nil
}

// launch runs the process, and reports whether the server began to accept connections.
func (s *Server) launch() (up bool) {
	s.t.Helper()
	log := filepath.Join(s.dir, "log")
	require.NoError(s.t, os.WriteFile(log, nil, 0o600))
	cmd := exec.Command("redis-server", s.args...)
	exited := make(chan struct{})
	require.NoError(s.t, cmd.Start())
	s.process = cmd.Process
	s.exited = exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	Await(s.t, "redis-server to start", func() bool {
		select {
		case <-exited:
			return true
		default:
			text, _ := os.ReadFile(log)
			up = strings.Contains(string(text), "Ready to accept connections") ||
				strings.Contains(string(text), "+monitor")
			return up
		}
	})
	return up
}

// URL returns the server's URL.
func (s *Server) URL() string { return s.tls.scheme() + "://" + s.Addr }

// Do runs a command that must succeed, and returns its reply.
func (s *Server) Do(args ...any) any {
	s.t.Helper()
	reply, err := s.Client.Do(s.t.Context(), args...).Result()
	require.NoError(s.t, err, "%v", args)
	return reply
}

// Save makes Redis write its data to disk, as a snapshot that Restart loads.
func (s *Server) Save() { s.Do("save") }

// Kill ends the server at once, if it is running.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill()
		<-s.exited
	}
}

// Restart kills the server and starts it again at the same address. The server then has only the data of the last Save,
// or no data if Save was never called.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	Await(s.t, "redis-server to get its port back", s.launch)
	Await(s.t, "redis-server to answer", func() bool { return s.Client.Ping(s.t.Context()).Err() == nil })
}

// RestartEmpty kills the server, deletes its saved data, and starts it again at the same address.
func (s *Server) RestartEmpty() {
	s.t.Helper()
	s.Kill()
	require.NoError(s.t, os.RemoveAll(filepath.Join(s.dir, snapshot)))
	s.Restart()
}

// Freeze suspends the server's process until Thaw. Its connections stay open, but get no replies.
func (s *Server) Freeze() { require.NoError(s.t, s.process.Signal(stopSignal)) }

// Thaw resumes a server that Freeze has suspended.
func (s *Server) Thaw() { require.NoError(s.t, s.process.Signal(continueSignal)) }

func (s *Server) port() string { return strings.TrimPrefix(s.Addr, host+":") }

// Open returns a client with the settings that relay uses. The client is closed when the test ends.
func Open(t testing.TB, url string) redis.UniversalClient {
	t.Helper()
	return open(t, url, nil)
}

func open(t testing.TB, url string, config *tls.Config) redis.UniversalClient {
	t.Helper()
	client, err := redisconn.Open(url, new(net.Dialer).DialContext, config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Await calls a function repeatedly, on the caller's goroutine, until the function returns true. After a minute it
// fails the test. The text argument says what the test waited for, and appears in the failure message.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting for %s", what)
	}
}

func freePort(t testing.TB) string {
	_, port, _ := net.SplitHostPort(porttest.Reserve(t))
	return port
}

func listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", host+":0")
	require.NoError(t, err)
	return listener
}
