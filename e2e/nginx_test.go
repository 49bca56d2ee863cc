//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/porttest"
	"github.com/relay/relay/internal/testkit/programtest"
	"github.com/relay/relay/internal/testkit/proxytest"
)

const nginxConfig = `daemon off; master_process off; pid pid; events {}
http {
	access_log access.log;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	%s
}`

const nginxServer = `upstream relays { %s }
server {
	listen %s;
	client_max_body_size 1m;
	if (-f %s/healed) { break; }
	%s
	location / { proxy_pass http://relays; }
}`

// passUpgrades is the nginx config that lets a link's stream, a WebSocket, pass through nginx.
const passUpgrades = `proxy_http_version 1.1;
	proxy_set_header Upgrade $http_upgrade;
	proxy_set_header Connection $http_connection;`

// An nginx is a running nginx that acts as a proxy in front of some secondaries. It has nginx's default limit of 1 MiB
// on request bodies.
type nginx struct {
	t        testing.TB
	url, dir string
}

// startNginx starts an nginx in front of the given daemons. The nginx applies the given rules, such as answering with
// an error, until the test calls heal.
func startNginx(t testing.TB, rules string, upstreams ...*daemon) nginx {
	var servers string
	for _, d := range upstreams {
		servers += "server " + d.addr + " max_fails=0; "
	}
	addr := porttest.Reserve(t)
	dir := t.TempDir()
	return runNginx(t, addr, dir, fmt.Sprintf(nginxServer, servers, addr, dir, rules))
}

// runNginx starts an nginx in a directory. The given lines go into the http block of its config, and must make nginx
// listen at addr.
func runNginx(t testing.TB, addr, dir, lines string) nginx {
	programtest.Find(t, "nginx")
	writeFile(t, filepath.Join(dir, "nginx.conf"), fmt.Sprintf(nginxConfig, lines))
	cmd := command("nginx", "-p", dir, "-c", "nginx.conf", "-e", "error.log")
	cmd.Stderr = os.Stderr
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	n := nginx{t, "http://" + addr, dir}
	await(t, "nginx to start", func() bool { return get(n.url+"/live").status != 0 })
	return n
}

func (n nginx) heal() { writeFile(n.t, filepath.Join(n.dir, "healed"), "") }

func (n nginx) log() string { return readFile(n.t, filepath.Join(n.dir, "access.log")) }

// answered returns how many batches nginx has answered with the given HTTP status.
func (n nginx) answered(status int) int {
	return strings.Count(n.log(), fmt.Sprintf(`/v1/envelopes HTTP/1.1" %d `, status))
}

// In this test the proxy refuses only POST requests. So the primary's health checks pass, and the primary keeps sending
// the same batch.
func TestAProxysErrorsAreNotBlamedOnTheMessages(t *testing.T) {
	t.Parallel()
	for _, status := range []int{400, 401, 403, 404, 500} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			app := newInbox(t)
			s := secondary(t, sink(app.url()))
			front := startNginx(t, fmt.Sprintf("if ($request_method = POST) { return %d; }", status), s)
			p := primary(t, to(front.url))
			sales := send(p, "sales", 100)
			await(t, "several refusals", func() bool {
				return front.answered(status) >= 6 || p.destination().Pending < 100
			})
			require.EqualValues(t, 100, p.destination().Pending)
			p.awaitError(fmt.Sprint(status))

			front.heal()
			drain(p, s)
			requireOnce(t, app, sales)
			assert.Zero(t, p.status().Dead)
		})
	}
}

func TestSomeoneElsesAnswerIsNoAcknowledgement(t *testing.T) {
	t.Parallel()
	for name, portal := range map[string]struct{ rules, cause string }{
		"a login page": {`default_type text/html; return 200 "<html>Welcome aboard</html>";`, "captive portal"},
		"nothing":      {`return 200 "";`, "captive portal"},
		"empty JSON":   {`default_type application/json; return 200 "{}";`, "captive portal"},
		"a redirect":   {`if ($uri = /login) { return 200 "Welcome"; } return 302 /login;`, "302"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := newInbox(t)
			s := secondary(t, sink(app.url()))
			front := startNginx(t, portal.rules, s)
			p := primary(t, to(front.url))
			sales := send(p, "sales", 100)
			stuck := p.awaitState("waiting")
			assert.EqualValues(t, 100, stuck.Pending)
			assert.Contains(t, stuck.LastError, portal.cause)
			assert.Contains(t, stuck.Cause, portal.cause)

			front.heal()
			drain(p, s)
			requireOnce(t, app, sales)
		})
	}
}

func TestBatchesShrinkToFitThePathAndATooLargeMessageBlocksNothing(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	s := secondary(t, sink(app.url()))
	front := startNginx(t, "", s)
	p := primary(t, to(front.url))

	p.pause()
	photos := (&series{topic: "photos", noise: 8 << 10}).send(p, 400)
	video := (&series{topic: "video", noise: 2 << 20}).send(p, 1)
	photos.send(p, 200)
	p.resume()
	drain(p, s)
	requireOnce(t, app, photos)
	assert.Greater(t, front.answered(http.StatusRequestEntityTooLarge), 1, "a batch of photos was refused too")
	assert.EqualValues(t, 1, p.status().Dead)
	assert.Contains(t, p.must(http.MethodGet, "/v1/messages?state=dead&reason=too_large", ""), `"video-0"`)

	p.configure(to(s.url()))
	p.reload()
	p.must(http.MethodPost, "/v1/dead/replay", `{"all": true}`)
	drain(p, s)
	requireOnce(t, app, photos, video)
}

// throughNginx maps each carrier to the nginx rules under which a link uses that carrier. A link uses a stream only if
// nginx passes WebSocket upgrades.
var throughNginx = map[string]string{"stream": passUpgrades, "post": ""}

func TestKillsAndCutsBehindNginxLeaveEachMessageOnce(t *testing.T) {
	t.Parallel()
	for carrier, rules := range throughNginx {
		t.Run(carrier, func(t *testing.T) {
			t.Parallel()
			app := newInbox(t)
			s := secondary(t, sink(app.url()))
			link := proxytest.Start(t, strings.TrimPrefix(startNginx(t, rules, s).url, "http://"), proxytest.Options{})
			p := pair{primary(t, to(link.URL())), s, link}
			first := send(p.primary, "first", 1)
			assert.Equal(t, carrier, p.primary.settle().Carrier)
			requireOnce(t, app, append(p.torment(), first)...)
		})
	}
}

func TestAStreamThatNginxClosesWhileItIsIdleCostsNoAttempt(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	s := secondary(t, sink(app.url()))
	front := startNginx(t, passUpgrades+"proxy_read_timeout 2s;", s)
	p := primary(t, to(front.url))
	sales := send(p, "sales", 10)
	p.settle()
	await(t, "nginx to close the stream", func() bool {
		return strings.Contains(front.log(), `/v1/link HTTP/1.1" 101 `)
	})
	// Wait until nginx has closed the stream. nginx logs a stream just before closing it, and answers this request only
	// afterwards.
	get(front.url + "/live")

	sales.send(p, 10)
	assert.Equal(t, "stream", p.settle().Carrier)
	requireOnce(t, app, sales)
	assert.NotRegexp(t, `relay_attempts_total.*"failed"} [1-9]`, p.must(http.MethodGet, "/metrics", ""))
}
