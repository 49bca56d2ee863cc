//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/porttest"
)

// A daemon is one relay process under test. It keeps its ports, its directory and its log across restarts.
type daemon struct {
	t           testing.TB
	role        string
	dir         string // the process's working directory
	addr, admin string
	env         map[string]string
	flags       []string
	stdout      io.Writer

	cmd    *exec.Cmd
	exited chan struct{}
}

// primary starts a primary whose config file has the given lines.
func primary(t testing.TB, config ...string) *daemon {
	return newDaemon(t, "primary", config...).brisk().start()
}

func secondary(t testing.TB, config ...string) *daemon {
	return newDaemon(t, "secondary", config...).brisk().start()
}

// to returns the config line for one destination that is a link, with any further keys.
func to(url string, keys ...string) string   { return destination("to", url, keys) }
func sink(url string, keys ...string) string { return destination("sink", url, keys) }

func destination(kind, url string, keys []string) string {
	return fmt.Sprintf("destinations: [{%s: %q, %s}]", kind, url, strings.Join(keys, ", "))
}

// dedupeIn returns the config line that makes dedupe use the Redis at the given URL.
func dedupeIn(redis string) string { return "dedupe: {redis: '" + redis + "'}" }

// newDaemon returns a daemon with relay's default timers, and the given lines as its config. The daemon is not started
// yet.
func newDaemon(t testing.TB, role string, config ...string) *daemon {
	d := &daemon{t: t, role: role, dir: t.TempDir(), addr: porttest.Reserve(t), admin: porttest.Reserve(t)}
	d.env = map[string]string{"RELAY_LISTEN": d.addr, "RELAY_ADMIN_LISTEN": d.admin, "RELAY_DATA_DIR": d.dataDir()}
	d.configure(config...)
	writeFile(t, d.logFile(), "")
	t.Cleanup(d.finish)
	return d
}

// brisk shortens the delays between retries and checks.
func (d *daemon) brisk() *daemon {
	d.env["RELAY_RETRY_INITIAL"] = "20ms"
	d.env["RELAY_RETRY_MAX"] = "200ms"
	d.env["RELAY_HEALTH_INTERVAL"] = "50ms"
	return d
}

func (d *daemon) url() string        { return "http://" + d.addr }
func (d *daemon) dataDir() string    { return filepath.Join(d.dir, "data") }
func (d *daemon) configFile() string { return filepath.Join(d.dir, "relay.yaml") }
func (d *daemon) logFile() string    { return filepath.Join(d.dir, "log") }
func (d *daemon) log() string        { return readFile(d.t, d.logFile()) }

func (d *daemon) configure(lines ...string) {
	writeFile(d.t, d.configFile(), strings.Join(lines, "\n"))
}

// launch starts the process. It returns true once the daemon serves requests, and false if the process exits first.
func (d *daemon) launch() bool {
	d.t.Helper()
	log, err := os.OpenFile(d.logFile(), os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(d.t, err)
	defer log.Close()
	earlier := len(d.log())

	cmd := relayCommand(append([]string{d.role, "--config", d.configFile()}, d.flags...)...)
	exited := make(chan struct{})
	cmd.Dir = d.dir
	cmd.Stdout = d.stdout
	cmd.Stderr = log
	for name, value := range d.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	require.NoError(d.t, cmd.Start())
	d.cmd = cmd
	d.exited = exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	await(d.t, "the "+d.role+" to start", func() bool {
		return !d.running() || strings.Contains(d.log()[earlier:], "relay is running")
	})
	return d.running()
}

func (d *daemon) start() *daemon {
	d.t.Helper()
	require.True(d.t, d.launch(), "the %s does not start", d.role)
	return d
}

// refusal starts a daemon that must refuse to run, and returns its exit status and its log output.
func (d *daemon) refusal() (code int, message string) {
	d.t.Helper()
	earlier := len(d.log())
	require.False(d.t, d.launch(), "the %s started", d.role)
	return d.cmd.ProcessState.ExitCode(), d.log()[earlier:]
}

func (d *daemon) running() bool {
	select {
	case <-d.exited:
		return false
	default:
		return d.cmd != nil
	}
}

func (d *daemon) signal(s syscall.Signal) {
	d.t.Helper()
	require.NoError(d.t, d.cmd.Process.Signal(s), "the %s has died", d.role)
}

// kill sends SIGKILL to the daemon, and waits until the process has exited.
func (d *daemon) kill() {
	d.t.Helper()
	d.signal(syscall.SIGKILL)
	<-d.exited
}

// stop sends SIGTERM, and returns the exit status.
func (d *daemon) stop() int {
	d.t.Helper()
	d.signal(syscall.SIGTERM)
	await(d.t, "the "+d.role+" to stop", func() bool { return !d.running() })
	return d.cmd.ProcessState.ExitCode()
}

// freeze sends SIGSTOP to the daemon, and waits until all its threads have stopped. The daemon's connections stay open
// and silent.
func (d *daemon) freeze() {
	d.signal(syscall.SIGSTOP)
	require.NoError(d.t, unix.Waitid(unix.P_PID, d.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))
}

func (d *daemon) thaw() { d.signal(syscall.SIGCONT) }

// finish kills the daemon at the end of its test. If the test has failed, finish first prints the daemon's log and
// status.
func (d *daemon) finish() {
	log := d.log()
	assert.NotRegexp(d.t, `(?m)^(panic:|fatal error:|WARNING: DATA RACE)|panic serving`, log)
	if d.t.Failed() {
		d.t.Logf("the log of the %s at %s ends:\n%s", d.role, d.addr, log[max(len(log)-3000, 0):])
	}
	if d.running() {
		d.thaw()
		if d.t.Failed() {
			d.t.Logf("its status: %s", d.ask(http.MethodGet, "/v1/status", "").body)
		}
		d.kill()
	}
}

// ask calls the admin API.
func (d *daemon) ask(method, path, body string) answer {
	var headers []string
	if token := d.env["RELAY_ADMIN_TOKEN"]; token != "" {
		headers = []string{"Authorization", "Bearer " + token}
	}
	return request(method, "http://"+d.admin+path, strings.NewReader(body), headers...)
}

// must calls the admin API and returns the response's body. It fails the test unless the status is 200.
func (d *daemon) must(method, path, body string) string {
	d.t.Helper()
	a := d.ask(method, path, body)
	require.Equal(d.t, http.StatusOK, a.status, a.body)
	return a.body
}

func (d *daemon) pause()  { d.must(http.MethodPost, "/v1/pause", "") }
func (d *daemon) resume() { d.must(http.MethodPost, "/v1/resume", "") }
func (d *daemon) reload() { d.must(http.MethodPost, "/v1/reload", "") }

func (d *daemon) status() (s api.Status) {
	d.t.Helper()
	require.NoError(d.t, json.Unmarshal([]byte(d.must(http.MethodGet, "/v1/status", "")), &s))
	return s
}

// destination returns the status of the first destination.
func (d *daemon) destination() api.Destination {
	d.t.Helper()
	return d.status().Destinations[0]
}

func (d *daemon) awaitState(state string) (found api.Destination) {
	d.t.Helper()
	await(d.t, "the state "+state, func() bool { found = d.destination(); return found.State == state })
	return found
}

// awaitError waits until the first destination's last error matches a pattern.
func (d *daemon) awaitError(pattern string) (found api.Destination) {
	d.t.Helper()
	re := regexp.MustCompile(pattern)
	await(d.t, "an error like "+pattern, func() bool {
		found = d.destination()
		return re.MatchString(found.LastError)
	})
	return found
}

func (d *daemon) awaitAccepted(n int) {
	d.t.Helper()
	await(d.t, fmt.Sprintf("the %s to accept %d", d.role, n), func() bool { return d.status().Accepted >= uint64(n) })
}

// metric returns the value of the named Prometheus metric, which must have only one series.
func (d *daemon) metric(name string) float64 {
	d.t.Helper()
	return number(d.t, d.must(http.MethodGet, "/metrics", ""), name)
}

// number finds the line of a text that starts with the given name, and returns the number after the name. It skips any
// Prometheus labels between the name and the number.
func number(t testing.TB, text, name string) float64 {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + name + `(?:\{.*\})?\s+(\S+)`).FindStringSubmatch(text)
	require.NotNil(t, match, "there is no %s", name)
	value, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return value
}

// settle waits until the first destination has no pending messages, and has a receipt for every forwarded message.
func (d *daemon) settle() (found api.Destination) {
	d.t.Helper()
	await(d.t, "every receipt", func() bool { found = d.destination(); return found.Pending+found.Forwarded == 0 })
	return found
}

// wipe kills the daemon, and deletes its data directory.
func (d *daemon) wipe() {
	d.t.Helper()
	d.kill()
	require.NoError(d.t, os.RemoveAll(d.dataDir()))
}

// drain waits until each daemon in turn has nothing left to deliver.
func drain(daemons ...*daemon) {
	for _, d := range daemons {
		d.t.Helper()
		await(d.t, "the "+d.role+" to drain", func() bool {
			var pending uint64
			for _, destination := range d.status().Destinations {
				pending += destination.Pending
			}
			return pending == 0
		})
	}
}
