//go:build linux

package e2e

import (
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/redistest"
)

func TestANodeOfAnyNameIsInvitedAndRevoked(t *testing.T) {
	t.Parallel()
	const name = "दुकान-店-12"
	app := newInbox(t)
	s := secondary(t, sink(app.url()))
	invitation := invite(s, name)
	invitation.Scheme = "http" // a secondary that listens on loopback does not use TLS
	p := primary(t, "name: "+name, to(invitation.String()))
	sales := send(p, "sales", 3)
	drain(p, s)
	requireOnce(t, app, sales)
	assert.Contains(t, readFile(t, app.path), `"origin":"`+name+`"`)

	code, out := cli(t, "revoke", name, "--admin", s.admin)
	require.Zero(t, code, out)
	send(p, "held", 1)
	p.awaitError("401")
}

func TestAReadTokenLooksAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := secondary(t, sink("stdout"))
	token := invite(s, "north").User.Username()
	file := filepath.Join(s.dir, "read-token")
	s.stop()
	writeFile(t, file, "looking\r\n")
	s.env["RELAY_ADMIN_TOKEN"] = "changing"
	s.env["RELAY_ADMIN_READ_TOKEN_FILE"] = file
	s.start()

	ask := func(method, path string) answer {
		return request(method, "http://"+s.admin+path, nil, "Authorization", "Bearer looking")
	}
	for _, path := range []string{"/v1/status", "/v1/messages", "/v1/dead/export", "/v1/invites", "/metrics"} {
		got := ask(http.MethodGet, path)
		assert.Equal(t, http.StatusOK, got.status, path)
		assert.NotContains(t, got.body, token)
	}
	for _, path := range []string{"/v1/invites", "/v1/pause", "/v1/discard", "/v1/reload"} {
		assert.Equal(t, http.StatusForbidden, ask(http.MethodPost, path).status, path)
	}
	assert.Equal(t, http.StatusForbidden, ask(http.MethodDelete, "/v1/invites/north").status)
}

func TestAnInheritedAuthorityDoesNotReplaceTheSystemsForDedupe(t *testing.T) {
	t.Parallel()
	public := redistest.NewTLS(t)
	private := redistest.NewTLS(t)
	app := newInbox(t)
	s := newDaemon(t, "secondary", sink(app.url()), dedupeIn(public.Start(t).URL()), "tls: {ca: '"+private.Cert+"'}")
	s.env["SSL_CERT_FILE"] = public.Cert
	s.env["RELAY_DEDUPE_TLS_CERT"] = public.Cert
	s.env["RELAY_DEDUPE_TLS_KEY"] = public.Key
	sales := send(s.start(), "sales", 3)
	drain(s)
	requireOnce(t, app, sales)

	s.stop()
	s.env["RELAY_DEDUPE_TLS_CA"] = private.Cert
	send(s.start(), "held", 1)
	s.awaitError("unknown authority")
}
