//go:build linux

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABadRequestIsExplainedAndStoresNothing(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	p := primary(t, sink(app.url(), "topics: [sales]"))
	const good = `{"topic": "sales", "data": 1}` + "\n"
	const badID = `{"topic": "sales", "id": "a\nb", "data": 1}`
	large := `{"topic": "sales", "data": "` + strings.Repeat("x", 1<<20) + `"}` + "\n"
	for _, c := range []struct {
		name, path, id, body string
		status               int
		cause                string
	}{
		{"a malformed line", "/v1/batch", "", good + good + `{"topic": "sales", "data": }`, 400, "line 3"},
		{"a misspelt field", "/v1/batch", "", good + `{"tpoic": "sales", "data": 1}`, 400, "tpoic"},
		{"a bad topic in a batch", "/v1/batch", "", good + `{"topic": "a*b", "data": 1}`, 400, "line 2: .*topic"},
		{"a bad id in a batch", "/v1/batch", "", good + badID, 400, "line 2: .*id"},
		{"a topic that nothing takes", "/v1/batch", "", good + `{"topic": "stock", "data": 1}`, 422, "stock"},
		{"an oversized batch", "/v1/batch", "", strings.Repeat(large, 32), 413, "batch"},
		{"an oversized message", "/v1/topics/sales", "", strings.Repeat("x", 8<<20+1), 413, "message_bytes"},
		{"a bad topic", "/v1/topics/a%0Ab", "", "1", 400, "topic"},
		{"a bad id", "/v1/topics/sales", strings.Repeat("x", 256), "1", 400, "255"},
	} {
		// Send "Expect: 100-continue", as curl does for a large body. Otherwise the server may close the connection
		// while the refused body is being sent, and the answer would be lost.
		a := post(p.url()+c.path, c.body, "Idempotency-Key", c.id, "Expect", "100-continue")
		assert.Equal(t, c.status, a.status, c.name)
		assert.Equal(t, "application/problem+json", a.header.Get("Content-Type"), c.name)
		assert.Regexp(t, c.cause, a.body, c.name)
	}

	p.kill()
	assert.Zero(t, p.start().status().Accepted)
	sales := send(p, "sales", 1)
	drain(p)
	requireOnce(t, app, sales)
}

func TestADaemonThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	refused := func(t *testing.T, d *daemon, status int, causes ...string) {
		code, message := d.refusal()
		assert.Equal(t, status, code)
		for _, cause := range causes {
			assert.Contains(t, message, cause)
		}
	}
	t.Run("a misspelt key", func(t *testing.T) {
		d := newDaemon(t, "primary", to(nowhere(t)), "retry:", "  initail: 1s")
		refused(t, d, 2, "line 3", `"initail"`, `"initial"`)
		assert.NoDirExists(t, d.dataDir())
	})
	t.Run("a file where the directory should be", func(t *testing.T) {
		d := newDaemon(t, "primary", to(nowhere(t)))
		writeFile(t, d.dataDir(), "")
		refused(t, d, 1, d.dataDir(), "not a directory")
	})
	t.Run("an unwritable directory", func(t *testing.T) {
		d := newDaemon(t, "primary", to(nowhere(t)))
		require.NoError(t, os.Mkdir(d.dataDir(), 0o500))
		cause := "permission denied"
		// File permissions do not stop root. So for root, cause the failure by putting a directory where the lock file
		// belongs.
		if os.Geteuid() == 0 {
			cause = "is a directory"
			require.NoError(t, os.Mkdir(filepath.Join(d.dataDir(), "lock"), 0o700))
		}
		refused(t, d, 1, d.dataDir(), cause)
	})
	t.Run("a port in use", func(t *testing.T) {
		taken := serve(t, http.NotFound).Listener.Addr().String()
		for _, flag := range []string{"--listen", "--admin"} {
			d := newDaemon(t, "primary", to(nowhere(t)))
			d.flags = []string{flag, taken}
			refused(t, d, 1, taken, "in use")
		}
	})
}
