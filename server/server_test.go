package server_test

import (
	"bytes"
	"net/http"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/client"
	"github.com/relay/relay/server"
)

func start(t *testing.T, o server.Options) *server.Server {
	o.FreePorts = true
	relay, err := server.Start(o)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, relay.Close()) })
	return relay
}

func TestAMessageOutlastsARestartAndCrossesALink(t *testing.T) {
	var out bytes.Buffer
	hq := start(t, server.Options{Config: "destinations: [{sink: stdout}]", DataDir: t.TempDir(), Stdout: &out})
	link := "name: shop\ndestinations: [{to: '" + hq.URL() + "'"
	dir := t.TempDir()
	connect := func(relay *server.Server) *client.Client {
		c, err := client.New(relay.URL())
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}

	offline := start(t, server.Options{Config: link + ", send_when: {file: " + dir + "/online}}]", DataDir: dir})
	id, err := connect(offline).Send(t.Context(), client.Message{Topic: "orders", Data: []byte("order 1042")})
	require.NoError(t, err)
	require.NoError(t, offline.Close())

	online := start(t, server.Options{Config: link + "}]", DataDir: dir})
	_, err = connect(online).Await(t.Context(), "orders", id)
	require.NoError(t, err)
	status, err := http.Get(online.AdminURL() + "/v1/status")
	require.NoError(t, err)
	assert.Equal(t, http.StatusOK, status.StatusCode)
	require.NoError(t, hq.Close())
	assert.Contains(t, out.String(), "order 1042")
}

func TestABadConfigIsAnError(t *testing.T) {
	for config, want := range map[string]string{
		"":            "give either",
		"targets: []": `line 1: unknown key "targets"`,
		"destinations: [{sink: 'https://app.test', tls: {ca: /missing.pem}}]": "missing.pem",
	} {
		_, err := server.Start(server.Options{Config: config, DataDir: t.TempDir(), FreePorts: true})
		assert.ErrorContains(t, err, want)
	}
}

func TestTheClientPullsInNoServer(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", "../client").Output()
	require.NoError(t, err)
	assert.NotRegexp(t, `relay/(server|dedupe|internal/[^b])|redis|pgx`, string(packages))
}
