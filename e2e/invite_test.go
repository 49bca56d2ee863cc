//go:build linux

package e2e

import (
	"crypto/rand"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// exposed makes a secondary listen on all interfaces, and protects it with a random token. Tests still reach it at
// 127.0.0.1.
func exposed(s *daemon) *daemon {
	s.env["RELAY_LISTEN"] = strings.Replace(s.addr, "127.0.0.1", "0.0.0.0", 1)
	s.env["RELAY_AUTH_TOKEN"] = rand.Text()
	return s
}

func invite(s *daemon, name string) *url.URL {
	code, out := cli(s.t, "invite", name, "--url", "https://"+s.addr, "--admin", s.admin, "--json")
	require.Zero(s.t, code, out)
	u, err := url.Parse(gjson.Get(out, "url").Str)
	require.NoError(s.t, err)
	return u
}

func TestOneInvitePairsTwoDaemonsAndRevokingItStopsThatPrimaryAlone(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	s := exposed(newDaemon(t, "secondary", sink(app.url()))).start()
	invitation := invite(s, "north")
	require.Regexp(t, `^https://.+@.+#sha256=.+`, invitation.String())
	north := primary(t, "name: north", to(invitation.String()))
	south := primary(t, "name: south", to(invite(s, "south").String()))
	sales := send(north, "sales", 10)
	stock := send(south, "stock", 10)
	drain(north, south, s)
	written := readFile(t, filepath.Join(s.dataDir(), "invites")) + s.log() + north.log()
	assert.NotContains(t, written, invitation.User.Username())

	code, out := cli(t, "revoke", "north", "--admin", s.admin)
	require.Zero(t, code, out)
	held := send(north, "held", 10)
	assert.EqualValues(t, 10, north.awaitError("401").Pending)
	s.kill() // the certificate, the invites and the revocation must all survive a crash
	s.start()
	stock.send(south, 10)
	drain(south, s)
	requireOnce(t, app, sales, stock)

	north.configure("name: north", to(invite(s, "north").String()))
	north.reload()
	drain(north, s)
	requireOnce(t, app, sales, stock, held)
}

func TestAnInviteFixesTheOriginAndTheCertificate(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	s := exposed(newDaemon(t, "secondary", sink(app.url()))).start()
	other := exposed(newDaemon(t, "secondary", sink("stdout"))).start()
	invitation := invite(s, "north")
	mispinned := *invitation
	mispinned.Fragment = invite(other, "north").Fragment

	p := primary(t, "name: south", to(mispinned.String()))
	sales := send(p, "sales", 10)
	assert.EqualValues(t, 10, p.awaitError("pin").Pending)

	p.configure("name: south", to(invitation.String()))
	p.reload()
	drain(p, s)
	requireOnce(t, app, sales)
	assert.Equal(t, 10, strings.Count(readFile(t, app.path), `"origin":"north"`))
}

func TestAConfigThatIsOpenOffLoopbackIsRefused(t *testing.T) {
	t.Parallel()
	open := map[string]string{
		"auth.token": "listen: 0.0.0.0:0", "admin.token": "admin: {listen: '0.0.0.0:0'}",
	}
	for key, line := range open {
		file := newDaemon(t, "primary", to(nowhere(t)), "data_dir: data", line).configFile()
		code, message := cli(t, "config", "check", file)
		assert.Equal(t, 2, code, line)
		assert.Contains(t, message, key)
	}
}
