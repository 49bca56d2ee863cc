//go:build linux

package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/porttest"
	"github.com/relay/relay/internal/testkit/redistest"
)

// Every secret in these tests contains this word, so a search for the word finds any leak.
const secret = "hunter2"

func TestSecretsStayOutOfEverythingThatRelaySays(t *testing.T) {
	t.Parallel()
	echo := serve(t, func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		w.Header().Set("Location", r.URL.String())
		status, _ := strconv.Atoi(r.Header.Get("X-Answer"))
		w.WriteHeader(cmp.Or(status, http.StatusInternalServerError))
		fmt.Fprintln(w, r.URL, user, password, r.Header.Get("Authorization"), r.Header.Get("X-Key"))
	}).Listener.Addr().String()
	redis := redistest.Start(t, "--user", "relay", "on", ">another", "+@all", "~*")
	down := porttest.Reserve(t)
	fill := strings.NewReplacer("SECRET", secret, "ECHO", echo, "DOWN", down, "REDIS", redis.Addr).Replace

	config := fill(`
log: {level: debug}
destinations:
  - {name: link-down, to: "http://SECRET-a@DOWN"}
  - {name: link-echo, to: "http://SECRET-b@ECHO"}
  - {name: hook-down, sink: "http://SECRET-c:SECRET-d@DOWN/SECRET-e?key=SECRET-f"}
  - {name: hook-echo, sink: "http://SECRET-g:SECRET-h@ECHO/SECRET-i?key=SECRET-j", signing_secrets: [SECRET-k]}
  - {name: hook-dead, sink: "http://ECHO/SECRET-l", token: SECRET-m, headers: {X-Answer: "422", X-Key: SECRET-n}}
  - {name: hook-away, sink: "http://ECHO/SECRET-o", headers: {X-Answer: "302"}}
  - {name: redis-login, sink: "redis://relay:SECRET-p@REDIS?stream=inbox"}
  - {name: sentinel-down, sink: "redis+sentinel://:SECRET-q@DOWN/main?stream=inbox&sentinel_password=SECRET-r"}
  - {name: cluster-down, sink: "redis+cluster://:SECRET-s@DOWN?stream=inbox"}
  - {name: when-http, to: "http://DOWN", send_when: {http: "http://SECRET-t@DOWN/health?key=SECRET-v"}}
  - {name: when-redis, to: "http://DOWN", send_when: {redis: {url: "redis://:SECRET-w@DOWN", key: go}}}`)
	p := newDaemon(t, "primary", config).brisk()
	dedupe := fill(dedupeIn("redis://relay:SECRET-x@REDIS"))
	s := newDaemon(t, "secondary", "log: {level: debug, format: json}", sink("stdout"), dedupe)

	for _, d := range []*daemon{p, s} {
		d.env["RELAY_AUTH_TOKEN"] = secret + "-y"
		d.env["RELAY_ADMIN_TOKEN"] = secret + "-z"
		offer := func(token string) answer {
			return post(d.url()+"/v1/topics/sales", "1", "Idempotency-Key", "order-1", "Authorization", "Bearer "+token)
		}
		d.start()
		require.Equal(t, http.StatusAccepted, offer(secret+"-y").status)
		await(t, "every destination to have something to report", func() bool {
			return !slices.ContainsFunc(d.status().Destinations, func(d api.Destination) bool {
				return d.Cause == "" && d.Dead == 0
			})
		})

		said := map[string]string{"a 401": offer(secret + "-wrong").body}
		paths := []string{
			"/", "/v1/status", "/metrics", "/v1/messages?details=true", "/v1/messages/order-1", "/v1/dead/export",
		}
		for _, path := range paths {
			said[path] = d.must(http.MethodGet, path, "")
		}
		_, said["config check"] = cli(t, "config", "check", d.configFile())
		d.configure(fill(`destinations: [{sink: "http://SECRET:SECRET@DOWN:port/SECRET"}]`))
		said["a failed reload"] = d.ask(http.MethodPost, "/v1/reload", "").body
		d.stop()
		said["the log"] = d.log()
		for where, text := range said {
			assert.NotContains(t, text, secret, where)
		}
	}
}

func TestABadURLIsNotQuoted(t *testing.T) {
	t.Parallel()
	fill := strings.NewReplacer("SECRET", secret, "DOWN", porttest.Reserve(t)).Replace
	for _, flags := range []string{
		"--to http://SECRET%zz@DOWN",
		"--to https://SECRET@DOWN#sha256=short",
		"--sink htp://DOWN/SECRET",
		"--sink redis://:SECRET/x@DOWN?stream=inbox",
		"--sink stdout --redis redis://:SECRET@DOWN/db?pasword=SECRET",
	} {
		d := newDaemon(t, "primary")
		d.flags = strings.Fields(fill(flags))
		code, message := d.refusal()
		assert.Equal(t, 2, code, flags)
		assert.NotContains(t, message, secret, flags)
	}
}

func TestDataFilesArePrivate(t *testing.T) {
	t.Parallel()
	s := newDaemon(t, "secondary")
	s.configure(sink("file://" + filepath.Join(s.dataDir(), "out", "inbox.ndjson")))
	send(s.start(), "sales", 10)
	require.Equal(t, http.StatusAccepted, post(s.url()+"/v1/topics/later", "1", "Relay-Delay", "1h").status)
	await(t, "one to be parked", func() bool { return s.destination().Delayed == 1 })
	s.stop()
	invite(exposed(s).start(), "store-12")
	s.stop()

	require.FileExists(t, filepath.Join(s.dataDir(), "out", "inbox.ndjson"))
	require.NoError(t, filepath.Walk(s.dataDir(), func(path string, info os.FileInfo, err error) error {
		if err == nil {
			assert.Zero(t, info.Mode().Perm()&0o077, "%s is %s", path, info.Mode())
		}
		return err
	}))
}
