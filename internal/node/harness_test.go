package node_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
)

// quick is config text that makes the retry and health timers short, so that tests spend no time in backoff.
const quick = "retry: {initial: 20ms, max: 100ms}\nhealth: {interval: 20ms}\n"

const (
	poll = 5 * time.Millisecond
	// patience is how long a test waits for something that must happen.
	patience = 2 * time.Minute
	// longEnough is how much virtual time a test lets pass to show that something does not happen. It is longer than
	// the tests' retry and health timers, and longer than a link waits before it asks for receipts.
	longEnough = 5 * time.Second
)

// A relay is a node that runs in the test's process. A test controls the node through the methods that the admin API
// uses.
type relay struct {
	admin.Backend
	Node  *node.Node
	t     *testing.T
	dir   string
	fs    vfs.FS      // holds the data directory and the file sinks; the config and conditions use real files
	addr  string      // if set, the address at which the node listens, also after a restart
	role  config.Role // the node's role; empty means primary
	token string      // the node's auth.token, if it has a token
	log   io.Writer   // where the node logs; nil means the test's output
	stop  func()
	halt  func() // stops the node without checking for errors; use it after a disk failure
}

// start runs a node with the given config, which is a format string. In the config, $DIR stands for the node's
// temporary directory.
func start(t *testing.T, yaml string, args ...any) *relay {
	return prepare(t, unsynced{}).startOn(yaml, args...)
}

// prepare returns a relay that has not started yet.
func prepare(t *testing.T, fsys vfs.FS) *relay { return &relay{t: t, dir: t.TempDir(), fs: fsys} }

// reserve returns a relay that is not started yet, but already has its address. The address stays the same across
// restarts.
func reserve(t *testing.T) *relay {
	r := prepare(t, unsynced{})
	r.addr = worldOf(t).reserve()
	return r
}

func (r *relay) startOn(yaml string, args ...any) *relay {
	r.write(yaml, args...)
	r.start()
	return r
}

func (r *relay) path(name string) string { return filepath.Join(r.dir, name) }

func (r *relay) write(yaml string, args ...any) {
	text := strings.ReplaceAll(fmt.Sprintf(yaml, args...), "$DIR", filepath.ToSlash(r.dir))
	require.NoError(r.t, os.WriteFile(r.path("relay.yaml"), []byte(text), 0o600))
}

func (r *relay) open() (*node.Node, error) {
	env := node.System()
	env.FS = r.fs
	env.Dial = worldOf(r.t).dial
	env.Listen = worldOf(r.t).listen
	env.Logger = slog.New(slog.NewTextHandler(cmp.Or(r.log, r.t.Output()), nil))
	env.Load = func() (*config.Config, error) {
		return config.Load(config.Source{
			Role: cmp.Or(r.role, config.Primary), File: r.path("relay.yaml"),
			Flags: config.Flags{Listen: cmp.Or(r.addr, "127.0.0.1:0"), Admin: "127.0.0.1:0", DataDir: r.path("data")},
		})
	}
	cfg, err := env.Load()
	require.NoError(r.t, err)
	return node.Open(cfg, env)
}

// openWhenFree opens the node, and retries while its port or its directory is in use. They can stay in use for a moment
// after a stop. That is because a child process that another test starts holds copies of all open files until it calls
// exec.
func (r *relay) openWhenFree() (n *node.Node, err error) {
	eventually(r.t, func() string { return err.Error() }, func() bool {
		n, err = r.open()
		return err == nil || !strings.Contains(err.Error(), "in use")
	})
	return n, err
}

func (r *relay) start() {
	n, err := r.openWhenFree()
	require.NoError(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- n.Run(ctx) }()
	var once sync.Once
	r.Node = n
	r.Backend = n
	r.stop = func() { once.Do(func() { cancel(); assert.NoError(r.t, <-done) }) }
	r.halt = func() { once.Do(func() { cancel(); <-done }) }
	r.t.Cleanup(r.stop)
	r.await("its destinations", func(s api.Status) bool { return len(s.Destinations) > 0 })
}

func (r *relay) restart() {
	r.stop()
	r.start()
}

// wipe stops the node, and deletes its data directory.
func (r *relay) wipe() {
	r.stop()
	require.NoError(r.t, os.RemoveAll(r.path("data")))
}

func (r *relay) reload(yaml string, args ...any) error {
	r.write(yaml, args...)
	return r.Reload(r.t.Context())
}

// Addr returns the address at which the node takes messages.
func (r *relay) Addr() net.Addr { return r.Node.Addr() }

func (r *relay) url() string {
	if r.addr != "" {
		return "http://" + r.addr
	}
	return "http://" + r.Addr().String()
}

// offer posts lines to /v1/batch. It returns the HTTP status, and the explanation if the node refuses the batch.
func (r *relay) offer(lines ...string) (status int, detail string) {
	target := strings.Replace(r.url(), "//", "//:"+r.token+"@", min(len(r.token), 1))
	resp, err := newClient(r.t).Post(target+"/v1/batch", "", strings.NewReader(strings.Join(lines, "\n")))
	require.NoError(r.t, err)
	defer resp.Body.Close()
	var problem struct{ Detail string }
	require.NoError(r.t, json.NewDecoder(resp.Body).Decode(&problem))
	return resp.StatusCode, problem.Detail
}

// post posts lines to /v1/batch, and returns the HTTP status.
func (r *relay) post(lines ...string) int {
	status, _ := r.offer(lines...)
	return status
}

// push posts lines to /v1/batch, and repeats the request until the node accepts it, as a producer does after a 503.
func (r *relay) push(lines ...string) {
	r.t.Helper()
	var status int
	var detail string
	eventually(r.t, func() string { return fmt.Sprint("room: ", status, " ", detail) }, func() bool {
		status, detail = r.offer(lines...)
		return status == http.StatusAccepted
	})
}

func (r *relay) send(lines ...string) {
	r.t.Helper()
	require.Equal(r.t, http.StatusAccepted, r.post(lines...))
}

// line returns one message as a line for /v1/batch. By default the topic is "orders" and the payload is the id. The
// other arguments are fields: a name, its value, the next name, and so on.
func line(id string, fields ...string) string {
	if !slices.Contains(fields, "topic") {
		fields = append(fields, "topic", "orders")
	}
	if !slices.Contains(fields, "data") {
		fields = append(fields, "data", id)
	}
	text := fmt.Sprintf(`{"id":%q`, id)
	for pair := range slices.Chunk(fields, 2) {
		text += fmt.Sprintf(",%q:%q", pair[0], pair[1])
	}
	return text + "}"
}

// series returns n numbered ids that begin with the prefix, and a line for /v1/batch for each id.
func series(prefix string, n int, fields ...string) (ids, lines []string) {
	for i := range n {
		ids = append(ids, fmt.Sprintf("%s%d", prefix, i))
		lines = append(lines, line(ids[i], fields...))
	}
	return ids, lines
}

func eventually(t *testing.T, what func() string, condition func() bool) {
	t.Helper()
	// A long wait looks less often, because each look takes real time.
	for began := time.Now(); !condition(); time.Sleep(max(poll, time.Since(began)/200)) {
		if time.Since(began) > patience {
			t.Fatal("timed out waiting for " + what())
		}
	}
}

func (r *relay) status() api.Status {
	s, err := r.Status(r.t.Context())
	require.NoError(r.t, err)
	return s
}

func (r *relay) pause(destination string, paused bool) {
	require.NoError(r.t, r.SetPaused(r.t.Context(), destination, paused))
}

func (r *relay) awaitDead(n uint64) api.Status {
	r.t.Helper()
	return r.await(fmt.Sprint(n, " dead letters"), func(s api.Status) bool { return s.Dead == n })
}

func (r *relay) await(what string, condition func(api.Status) bool) (s api.Status) {
	r.t.Helper()
	eventually(r.t, func() string { return fmt.Sprintf("%s: %+v", what, s) }, func() bool {
		s = r.status()
		return condition(s)
	})
	return s
}

// awaitFirst waits until the given function returns true for the status of the node's first destination.
func (r *relay) awaitFirst(what string, condition func(api.Destination) bool) api.Destination {
	r.t.Helper()
	return r.await(what, func(s api.Status) bool { return condition(s.Destinations[0]) }).Destinations[0]
}

func (r *relay) awaitState(state string) api.Destination {
	r.t.Helper()
	return r.awaitFirst(state, func(d api.Destination) bool { return d.State == state })
}

// awaitCounts waits until the first destination has exactly the given counts.
func (r *relay) awaitCounts(pending, delivered, dead uint64) api.Destination {
	r.t.Helper()
	what := fmt.Sprintf("%d pending, %d delivered, %d dead", pending, delivered, dead)
	return r.awaitFirst(what, func(d api.Destination) bool {
		return d.Pending == pending && d.Delivered == delivered && d.Dead == dead
	})
}

func (r *relay) drain() api.Status {
	r.t.Helper()
	return r.await("no backlog", func(s api.Status) bool {
		return !slices.ContainsFunc(s.Destinations, func(d api.Destination) bool { return d.Pending > 0 })
	})
}

// settle waits until the node has no pending messages, and has a receipt for every forwarded message.
func (r *relay) settle() api.Status {
	r.t.Helper()
	return r.await("every receipt", func(s api.Status) bool {
		return !slices.ContainsFunc(s.Destinations, func(d api.Destination) bool { return d.Pending+d.Forwarded > 0 })
	})
}

func (r *relay) search(f api.Filter) []api.Message {
	page, err := r.Search(r.t.Context(), api.Query{Filter: f, Limit: 1000, Details: true})
	require.NoError(r.t, err)
	return page.Messages
}

// reasons returns the reason of each dead letter, by id.
func (r *relay) reasons() map[string]string {
	reasons := map[string]string{}
	for _, m := range r.search(api.Filter{State: api.Dead}) {
		reasons[m.ID] = m.Reason
	}
	return reasons
}

// run runs an operator's command, and returns how many messages it changed.
func (r *relay) run(command func(context.Context, api.Selection) (api.Result, error), f api.Filter) int {
	r.t.Helper()
	result, err := command(r.t.Context(), api.Selection{Filter: f, All: f == api.Filter{}})
	require.NoError(r.t, err)
	return result.Count
}

// read returns the content of a file sink, or "" if the file does not exist yet.
func (r *relay) read(file string) string {
	f, err := r.fs.OpenFile(r.path(file), os.O_RDONLY)
	if errors.Is(err, os.ErrNotExist) {
		return ""
	}
	require.NoError(r.t, err)
	defer f.Close()
	data, err := io.ReadAll(io.NewSectionReader(f, 0, math.MaxInt64))
	require.NoError(r.t, err)
	return string(data)
}

// ids returns the ids of the messages in a file sink, in order.
func (r *relay) ids(file string) (ids []string) {
	for text := range strings.Lines(r.read(file)) {
		ids = append(ids, strings.Split(text, `"`)[3])
	}
	return ids
}

// An app is a test server for a webhook sink. The test chooses its answers, and the app records the calls.
type app struct {
	*httptest.Server
	mu       sync.Mutex
	answer   func(id string) int
	calls    []string
	accepted []string
}

func newApp(t *testing.T, answer func(id string) int) *app {
	a := &app{answer: answer}
	a.Server = serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		id := r.Header.Get("Relay-Id")
		a.mu.Lock()
		answer := a.answer
		a.calls = append(a.calls, id)
		a.mu.Unlock()
		status := answer(id)
		if status == http.StatusOK {
			a.mu.Lock()
			a.accepted = append(a.accepted, id)
			a.mu.Unlock()
		}
		w.WriteHeader(status)
		_, _ = fmt.Fprintf(w, "status %d", status)
	})
	return a
}

// orFile returns the app's URL if useApp is true, and otherwise the URL of the file sink "inbox".
func (a *app) orFile(useApp bool) string {
	if useApp {
		return a.URL
	}
	return "file://$DIR/inbox"
}

func always(status int) func(string) int { return func(string) int { return status } }

// failing returns a function that chooses a test webhook's answers. Messages whose id has the prefix get the given HTTP
// status, and other messages get 200.
func failing(prefix string, status int) func(string) int {
	return func(id string) int {
		if strings.HasPrefix(id, prefix) {
			return status
		}
		return http.StatusOK
	}
}

func (a *app) set(answer func(string) int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.answer = answer
}

func (a *app) got() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.accepted)
}

func (a *app) awaitCalled(t *testing.T, n int) {
	t.Helper()
	eventually(t, func() string { return fmt.Sprintf("%d calls, and not %d", n, a.called()) }, func() bool {
		return a.called() >= n
	})
}

func (a *app) called() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.calls)
}
