//go:build linux

package e2e

import (
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/redistest"
)

func TestTheExampleConfigsPairOnOneMachine(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	p := newDaemon(t, "primary")
	s := newDaemon(t, "secondary")
	ports := strings.NewReplacer(
		"127.0.0.1:7070", p.addr, "127.0.0.1:7071", p.admin,
		"127.0.0.1:7080", s.addr, "127.0.0.1:7081", s.admin, "127.0.0.1:6379", redis.Addr,
	)
	for _, d := range []*daemon{s, p} {
		config := ports.Replace(readFile(t, "../configs/"+d.role+".yaml"))
		require.NotRegexp(t, `:(70\d\d|6379)\b`, config)
		d.configure(config)
		d.env = nil
		d.start()
	}
	send(p, "sales", 10)
	sales := send(p, "sales", 20)
	drain(p, s)
	requireOnce(t, inbox{t, filepath.Join(s.dir, "data", "inbox.ndjson")}, sales)
	assert.Equal(t, "redis", s.status().Dedupe.Store)
	assert.Equal(t, "store-12", s.status().Origins[0].Name)
}

func TestNoEditOfTheConfigLosesABacklog(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	old := nowhere(t)
	s := secondary(t, sink(app.url()))
	spare := "- {name: spare, topics: [other], to: '" + old + "'}"
	p := primary(t, "destinations:", spare, "- {name: hq, to: '"+old+"'}")
	sales := send(p, "sales", 100)

	for edit, lines := range map[string][]string{
		"renamed": {"destinations:", spare, "- {name: head-office, to: '" + old + "'}"},
		"removed": {"destinations:", spare},
	} {
		before := readFile(t, p.configFile())
		p.configure(lines...)
		refused := p.ask(http.MethodPost, "/v1/reload", "")
		require.Equal(t, http.StatusBadRequest, refused.status, edit)
		assert.Contains(t, refused.body, "relay discard --destination hq", edit)
		sales.send(p, 10)

		p.kill()
		code, message := p.refusal()
		assert.Equal(t, 2, code, edit)
		assert.Contains(t, message, "relay discard --destination hq", edit)
		p.configure(before)
		p.start()
	}

	p.configure("destinations:", "- {name: hq, to: '"+s.url()+"'}")
	p.signal(syscall.SIGHUP)
	drain(p, s)
	requireOnce(t, app, sales)
}

func TestABadFileAtSIGHUPLeavesTheOldConfigRunning(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	p := primary(t, sink(app.url()))
	p.configure(sink(newInbox(t).url()), "retry: {initail: 1s}")
	p.signal(syscall.SIGHUP)
	await(t, "the complaint", func() bool { return strings.Contains(p.log(), "initail") })

	sales := send(p, "sales", 10)
	drain(p)
	requireOnce(t, app, sales)
}

func TestAnUnusedSettingIsLogged(t *testing.T) {
	t.Parallel()
	p := primary(t, sink("stdout"), "heartbeat: 1m")
	assert.Contains(t, p.log(), "heartbeat has no effect")
}
