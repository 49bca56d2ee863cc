//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/porttest"
	"github.com/relay/relay/internal/testkit/programtest"
)

const exampleToken, exampleSecret = "t0ken", "whsec_c2VjcmV0LWtleQ=="

// An example is a running program from examples/.
type example struct {
	*exec.Cmd
	t      *testing.T
	stdout string
	stderr string
}

func startExample(t *testing.T, relay *daemon, script string, args ...string) example {
	name := map[string]string{".py": "python3", ".mjs": "node"}[filepath.Ext(script)]
	interpreter := programtest.Find(t, name)
	dir := t.TempDir()
	e := example{
		command(interpreter, append([]string{"../examples/" + script}, args...)...),
		t,
		filepath.Join(dir, "out"),
		filepath.Join(dir, "err"),
	}
	e.Env = []string{
		"PATH=" + os.Getenv("PATH"),
		"PYTHONDONTWRITEBYTECODE=1",
		"RELAY_URL=" + relay.url(),
		"RELAY_TOKEN=" + exampleToken,
		"SIGNING_SECRET=" + exampleSecret,
	}
	create := func(path string) *os.File {
		f, err := os.Create(path)
		require.NoError(t, err)
		t.Cleanup(func() { _ = f.Close() })
		return f
	}
	e.Stdout = create(e.stdout)
	e.Stderr = create(e.stderr)
	require.NoError(t, e.Start())
	t.Cleanup(func() {
		e.kill()
		if t.Failed() {
			t.Logf("%s said:\n%s", script, readFile(t, e.stderr))
		}
	})
	return e
}

func (e example) kill() {
	_ = e.Process.Kill()
	_ = e.Wait()
}

func (e example) awaitRetry() {
	await(e.t, "a failed try", func() bool { return strings.Contains(readFile(e.t, e.stderr), "trying again") })
}

func TestExamplesSendVerifyAndWorkAnInbox(t *testing.T) {
	t.Parallel()
	for language, scripts := range map[string]struct{ send, verify, work string }{
		"python": {"python/send.py", "python/verify_webhook.py", "python/work_inbox.py"},
		"node":   {"node/send.mjs", "node/verify-webhook.mjs", "node/work-inbox.mjs"},
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			const payload = `{"note":"café","total":12}`
			hookAddr := porttest.Reserve(t)
			_, port, _ := net.SplitHostPort(hookAddr)
			secrets := "signing_secrets: [whsec_b2xk, '" + exampleSecret + "']"
			d := newDaemon(t, "primary",
				"auth: {token: "+exampleToken+"}",
				"destinations:",
				"- {name: work, sink: inbox, token: "+exampleToken+", topics: [shop/*]}",
				"- {name: hook, sink: 'http://"+hookAddr+"', "+secrets+", topics: [shop/*]}",
			).brisk()
			send := startExample(t, d, scripts.send, "shop/orders", payload)
			hook := startExample(t, d, scripts.verify, port)
			work := startExample(t, d, scripts.work, "work")
			send.awaitRetry()
			d.start()
			require.NoError(t, send.Wait())
			drain(d)
			assert.Equal(t, payload+"\n", readFile(t, hook.stdout))
			assert.Equal(t, payload+"\n", readFile(t, work.stdout))

			assert.Equal(t, http.StatusUnauthorized, post("http://"+hookAddr, payload).status)
			now := fmt.Sprint(time.Now().Unix())
			headers := []string{
				"webhook-id", "1",
				"webhook-timestamp", now,
				"webhook-signature", "v1," + strings.Repeat("A", 43) + "=",
			}
			assert.Equal(t, http.StatusUnauthorized, post("http://"+hookAddr, payload, headers...).status)
			unrouted := startExample(t, d, scripts.send, "other", payload)
			require.Error(t, unrouted.Wait())
			assert.Contains(t, readFile(t, unrouted.stderr), "no destination takes the topic")
		})
	}
}

func TestExampleTillKeepsItsSalesThroughACrash(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	db := filepath.Join(dir, "till.db")
	out := filepath.Join(dir, "sales")
	d := newDaemon(t, "primary", sink("file:"+out))
	first := startExample(t, d, "python/till.py", db, "100", "250")
	first.awaitRetry()
	first.kill()
	unsent := readFile(t, db)

	d.start()
	require.NoError(t, startExample(t, d, "python/till.py", db).Wait())
	// Put the sent rows back, as if the program had crashed before deleting them.
	writeFile(t, db, unsent)
	require.NoError(t, startExample(t, d, "python/till.py", db, "999").Wait())
	drain(d)
	assert.Regexp(t, `^.*"cents": 100.*\n.*"cents": 250.*\n.*"sale": 3, "cents": 999.*\n$`, readFile(t, out))
}
