//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/porttest"
)

// patience is the time limit for every wait in these tests. Only a failing test waits that long.
const patience = 2 * time.Minute

// relayPath is the path of the relay binary under test. Only TestMain changes it.
var relayPath = os.Getenv("E2E_BINARY")

// emulator is the program that runs relayPath if that is for another processor, such as qemu-arm-static.
var emulator = os.Getenv("E2E_EMULATOR")

func TestMain(m *testing.M) {
	// These tests mostly wait, so run 8 in parallel. A -parallel flag on the command line overrides this number.
	_ = flag.Set("test.parallel", "8")
	flag.Parse()
	debug.SetGCPercent(400) // collect garbage less often, because the tests make much garbage on a small heap
	if relayPath == "" {
		dir, err := os.MkdirTemp("", "relay-e2e")
		if err != nil {
			panic(err)
		}
		defer os.RemoveAll(dir)
		relayPath = filepath.Join(dir, "relay")
		build := exec.Command("go", "build", "-buildvcs=false", "-o", relayPath, "../cmd/relay")
		if out, err := build.CombinedOutput(); err != nil {
			panic(fmt.Sprintf("cannot build relay: %v\n%s", err, out))
		}
	}
	m.Run()
}

// dependOnSources reads every directory of the module, so that "go test" counts them as inputs of these tests. After an
// edit of relay's code, "go test" then runs the tests again and does not reuse a cached result.
var dependOnSources = sync.OnceFunc(func() {
	_ = filepath.WalkDir("..", func(_ string, entry fs.DirEntry, _ error) error {
		if entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		return nil
	})
})

// command prepares a child process with an empty environment. The child is killed if the test process dies.
func command(program string, args ...string) *exec.Cmd {
	dependOnSources()
	cmd := exec.Command(program, args...)
	cmd.Env = []string{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// relayCommand is like command, for the relay binary under test.
func relayCommand(args ...string) *exec.Cmd {
	if emulator == "" {
		return command(relayPath, args...)
	}
	return command(emulator, append([]string{relayPath}, args...)...)
}

// cli runs a relay command, waits for it to exit, and returns its exit status and output.
func cli(t testing.TB, args ...string) (code int, output string) {
	t.Helper()
	cmd := relayCommand(args...)
	out, err := cmd.CombinedOutput()
	require.NotNil(t, cmd.ProcessState, "%v", err)
	return cmd.ProcessState.ExitCode(), string(out)
}

func await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	pause := 2 * time.Millisecond
	for deadline := time.Now().Add(patience); !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// nowhere returns a URL that refuses connections.
func nowhere(t testing.TB) string { return "http://" + porttest.Reserve(t) }

// An answer is an HTTP response. If the request got no response, the status is zero and the body has the error.
type answer struct {
	status int
	header http.Header
	body   string
}

// request makes one HTTP request. The last arguments are headers: a name, its value, the next name, and so on.
func request(method, url string, body io.Reader, headers ...string) answer {
	req, err := http.NewRequest(method, url, body)
	if err != nil {
		return answer{body: err.Error()}
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	// Use a new connection for each request, because a reused connection may lead to a daemon that has since been
	// killed.
	client := &http.Client{Timeout: patience, Transport: &http.Transport{ExpectContinueTimeout: patience}}
	defer client.CloseIdleConnections()
	resp, err := client.Do(req)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return answer{body: err.Error()}
	}
	return answer{resp.StatusCode, resp.Header, string(text)}
}

func get(url string) answer { return request(http.MethodGet, url, nil) }

func post(url, body string, headers ...string) answer {
	return request(http.MethodPost, url, strings.NewReader(body), headers...)
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func writeFile(t testing.TB, path, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

// copyDir copies the first directory to the second path. It first deletes anything that is at the second path.
func copyDir(t testing.TB, from, to string) {
	t.Helper()
	require.NoError(t, os.RemoveAll(to))
	require.NoError(t, os.CopyFS(to, os.DirFS(from)))
}

// filesIn returns the paths of the files beneath a directory, in order.
func filesIn(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}
