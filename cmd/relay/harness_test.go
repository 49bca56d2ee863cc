package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
)

const patience, poll = 2 * time.Minute, 5 * time.Millisecond

// TestMain makes the test binary act as the relay command if TEST_AS_RELAY is set. Tests use this to run relay in a
// separate process.
func TestMain(m *testing.M) {
	if os.Getenv("TEST_AS_RELAY") != "" {
		main()
	}
	// These tests mostly wait, so run 8 in parallel. A -parallel flag on the command line overrides this number.
	_ = flag.Set("test.parallel", "8")
	os.Exit(m.Run())
}

// A stream collects a command's output. A test can read the output while the command still writes.
type stream struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *stream) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// await waits until the output matches a regular expression, and returns the text of the expression's groups.
func (s *stream) await(t *testing.T, pattern string) []string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	found := func() bool { return re.MatchString(s.String()) }
	require.Eventually(t, found, patience, poll, "no %q in:\n%s", pattern, s)
	return re.FindStringSubmatch(s.String())[1:]
}

// A shell runs relay commands in the test's process. The commands get test addresses as their defaults, so they never
// reach a real relay on this machine.
type shell struct {
	t                  *testing.T
	stdin              io.Reader
	env                []string
	primary, secondary string // the default admin addresses of the two roles
	url                string
}

// A job is a relay command that a test has started, and that may still be running.
type job struct {
	stdout, stderr stream
	interrupt      context.CancelFunc
	wait           func() int
}

func (s shell) start(args ...string) *job {
	ctx, cancel := context.WithCancel(context.Background())
	j := &job{interrupt: cancel}
	code := make(chan int, 1)
	j.wait = sync.OnceValue(func() int { return <-code })
	a := app{
		stdin: s.stdin, stdout: &j.stdout, stderr: &j.stderr, env: s.env,
		primary:   &config.Config{Role: config.Primary, Listen: s.url, Admin: config.Admin{Listen: s.primary}},
		secondary: &config.Config{Role: config.Secondary, Admin: config.Admin{Listen: s.secondary}},
	}
	if a.stdin == nil {
		a.stdin = strings.NewReader("")
	}
	go func() { code <- a.run(ctx, append([]string{}, args...)) }()
	s.t.Cleanup(func() { j.stop() })
	return j
}

func (j *job) stop() int {
	j.interrupt()
	return j.wait()
}

func (s shell) piping(input string) shell {
	s.stdin = strings.NewReader(input)
	return s
}

// ok returns the stdout of a command that must succeed.
func (s shell) ok(args ...string) string {
	s.t.Helper()
	j := s.start(args...)
	require.Zero(s.t, j.wait(), "relay %v: %s", args, &j.stderr)
	return j.stdout.String()
}

// fails runs a command that must exit with the given status, and returns its stderr.
func (s shell) fails(code int, args ...string) string {
	s.t.Helper()
	j := s.start(args...)
	require.Equal(s.t, code, j.wait(), "relay %v: %s%s", args, &j.stdout, &j.stderr)
	return j.stderr.String()
}

// A daemon is a real node that listens on free ports, together with a shell whose commands go to that node.
type daemon struct {
	shell
	*job
	dir string
}

const runningPattern = `listen=(\S+) admin=(\S+)`

func daemonArgs(role, dir string, more ...string) []string {
	return append([]string{role, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--data-dir", dir}, more...)
}

func startDaemon(t *testing.T, role string, args ...string) daemon {
	t.Helper()
	d := daemon{shell: shell{t: t}, dir: t.TempDir()}
	d.job = d.start(daemonArgs(role, d.dir, args...)...)
	addresses := d.stderr.await(t, runningPattern)
	d.url = addresses[0]
	d.primary = addresses[1]
	d.secondary = addresses[1]
	return d
}

// startOutbox starts a primary whose sink is its stdout. The argument is extra text for its config file.
func startOutbox(t *testing.T, settings string) daemon {
	t.Helper()
	file := writeFile(t, "role: primary\n"+settings)
	return startDaemon(t, "primary", "--sink", "stdout", "--name", "shop", "--config", file)
}

func (s shell) status() (status api.Status) {
	s.t.Helper()
	require.NoError(s.t, json.Unmarshal([]byte(s.ok("status", "--json")), &status))
	return status
}

// A delivery is one message, parsed from a line that the stdout sink has printed.
type delivery struct {
	ID, Topic, Key string
	ContentType    string          `json:"content_type"`
	Data           json.RawMessage `json:"data"`
	DataBase64     []byte          `json:"data_base64"`
}

// delivered waits until the node has no pending messages, and returns every message that it has delivered.
func (d daemon) delivered() (all []delivery) {
	d.t.Helper()
	d.ok("drain", "--timeout", patience.String())
	for line := range strings.Lines(d.stdout.String()) {
		var m delivery
		require.NoError(d.t, json.Unmarshal([]byte(line), &m))
		all = append(all, m)
	}
	return all
}

func (d daemon) payloads() (payloads []string) {
	d.t.Helper()
	for _, m := range d.delivered() {
		payloads = append(payloads, string(m.Data))
	}
	return payloads
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// closedAddress returns an address that refuses connections until the test ends. The address is the client's end of an
// open TCP connection. Nothing listens on that port, and no other program can take it.
func closedAddress(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	conn, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}
