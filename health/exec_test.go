//go:build unix

package health_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/health"
)

func TestExecReportsTheExitStatusAndNothingElse(t *testing.T) {
	for _, c := range []struct {
		argv []string
		want outcome
	}{
		{[]string{"true"}, holds("exec true exited with status 0")},
		{[]string{"sh", "-c", "echo secret; exit 3"}, fails("exec sh exited with status 3")},
		{[]string{"test", "$HOME; false", "=", "$HOME; false"}, holds("exec test exited with status 0")},
		{[]string{"sh", "-c", "kill -9 $$"}, unknown("exec sh: signal: killed")},
		{nil, unknown("exec: no command is given")},
	} {
		assert.Equal(t, c.want, run(t, health.Exec(c.argv)))
	}
	assert.True(t, run(t, health.Exec([]string{filepath.Join(t.TempDir(), "missing")})).Err)
}

func TestExecKillsAHungProgramAndItsChildren(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan health.Result, 1)
	go func() {
		result <- health.Exec([]string{"sh", "-c", `(sleep 30; echo survived) >"$0" & wait`, fifo}).Check(ctx)
	}()

	// Use a named pipe to watch the child process. Opening the pipe waits until the child has started, and reading it
	// ends when the child has exited.
	pipe, err := os.Open(fifo)
	require.NoError(t, err)
	defer pipe.Close()
	cancel()
	assert.Equal(t, unknown("exec sh: context canceled"), outcome(<-result))
	lastWords, err := io.ReadAll(pipe)
	require.NoError(t, err)
	assert.Empty(t, string(lastWords))
}
