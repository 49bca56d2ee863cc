//go:build unix

package main

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startProcess starts a primary in a separate process. The primary's sink is its stdout.
func startProcess(t *testing.T, stdout io.Writer, args ...string) (*exec.Cmd, *stream, shell) {
	t.Helper()
	args = daemonArgs("primary", t.TempDir(), append(args, "--sink", "stdout")...)
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	logs := new(stream)
	cmd.Env = []string{"TEST_AS_RELAY=1", "GORACE=atexit_sleep_ms=0"}
	cmd.Stdout = stdout
	cmd.Stderr = logs
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	addresses := logs.await(t, runningPattern)
	return cmd, logs, shell{t: t, url: addresses[0], primary: addresses[1]}
}

func TestHangupReloadsAndTerminateStopsCleanly(t *testing.T) {
	t.Parallel()
	file := writeFile(t, "retry: {enabled: true}")
	cmd, logs, s := startProcess(t, io.Discard, "--config", file)
	require.NoError(t, os.WriteFile(file, []byte("retry: {enabled: false}"), 0o600))
	require.NoError(t, cmd.Process.Signal(syscall.SIGHUP))
	logs.await(t, "reloaded")
	assert.False(t, s.status().Retry.Enabled)

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	assert.NoError(t, cmd.Wait())
	assert.Contains(t, logs.String(), "stopping", "the last logs are flushed")
}

func TestAClosedStdoutIsOnlyAFailedSend(t *testing.T) {
	t.Parallel()
	reader, stdout, err := os.Pipe()
	require.NoError(t, err)
	defer stdout.Close()
	reader.Close()
	cmd, logs, s := startProcess(t, stdout)
	s.ok("send", "t", "x")
	logs.await(t, "broken pipe")
	assert.EqualValues(t, 1, s.status().Destinations[0].Pending)

	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	assert.NoError(t, cmd.Wait())
}

func TestAStuckStdoutDoesNotOutlastAStop(t *testing.T) {
	t.Parallel()
	reader, stdout, err := os.Pipe()
	require.NoError(t, err)
	defer stdout.Close()
	defer reader.Close()
	cmd, _, s := startProcess(t, stdout)
	s.ok("send", "t", strings.Repeat("x", 1<<20))
	// Wait until the daemon has begun to write the message. The message is larger than a pipe's buffer, so the write
	// blocks.
	_, err = reader.Read(make([]byte, 1))
	require.NoError(t, err)

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait()
	assert.True(t, cmd.ProcessState.Exited(), "it had to be killed")
}
