package main

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/config"
)

func TestAFlagBeatsAVariableOnlyWhenItIsGiven(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]bool{"--name=x": false, "--retry=true": true} {
		s := shell{t: t, env: []string{"RELAY_RETRY_ENABLED=false"}}
		j := s.start(daemonArgs("primary", t.TempDir(), "--sink", "stdout", "--log-format", "json", flag)...)
		s.primary = gjson.Get(j.stderr.await(t, `(.*relay is running.*)\n`)[0], "admin").Str
		assert.Equal(t, want, s.status().Retry.Enabled, flag)
		assert.Zero(t, j.stop())
	}
}

func TestAPortInUseIsAFailureAndABadCertificateAWrongConfig(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	stderr := d.fails(1, "primary", "--data-dir", t.TempDir(), "--sink", "stdout", "--admin", "127.0.0.1:0",
		"--listen", d.url)
	assert.Contains(t, stderr, "cannot listen on "+d.url)
	notPEM := writeFile(t, "")
	d.env = []string{"RELAY_TLS_CERT=" + notPEM, "RELAY_TLS_KEY=" + notPEM}
	assert.Contains(t, d.fails(2, daemonArgs("primary", t.TempDir(), "--sink", "stdout")...), "TLS")
}

func TestAStopThatHangsIsGivenUpInTime(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		start := time.Now()
		hung := make(chan error)
		defer close(hung)
		assert.ErrorContains(t, withStopLimit(ctx, func() error { return <-hung }), "still stopping")
		assert.Equal(t, time.Hour+stopWithin, time.Since(start))
		assert.Less(t, stopWithin+flushWithin, 5*time.Second)
	})
}

func TestLogsAreDroppedWholeAndCountedWhileStderrIsStuck(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		reader, stuck := io.Pipe()
		q := startLogQueue(stuck)
		log, _ := q.logger(config.Log{Format: "json"})
		const lines = 3000
		for range lines {
			log.Info(strings.Repeat("x", 1000))
		}
		start := time.Now()
		q.Close()
		assert.Equal(t, flushWithin, time.Since(start))

		go func() {
			<-q.done
			stuck.Close()
		}()
		text, _ := io.ReadAll(reader)
		kept := 0
		dropped := 0
		for line := range strings.Lines(string(text)) {
			require.True(t, gjson.Valid(line))
			if gjson.Get(line, "level").Str == slog.LevelInfo.String() {
				kept++
			}
			dropped += int(gjson.Get(line, "count").Int())
		}
		assert.Positive(t, dropped)
		assert.Equal(t, lines, kept+dropped)
	})
}

func devArgs(more ...string) []string {
	const free = "127.0.0.1:0"
	args := []string{"dev", "--listen", free, "--admin", free, "--secondary-listen", free, "--secondary-admin", free}
	return append(args, more...)
}

func TestDevDeliversWhatItsCurlLineSendsAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	dev := shell{t: t}.start(devArgs()...)
	curl := dev.stderr.await(t, `curl (\S+) -H 'Content-Type: (\S+)' -d '(.*)'`)
	resp, err := http.Post(curl[0], curl[1], strings.NewReader(curl[2]))
	require.NoError(t, err)
	assert.Equal(t, http.StatusAccepted, resp.StatusCode)
	assert.JSONEq(t, curl[2], gjson.Get(dev.stdout.await(t, `(.+)\n`)[0], "data").Raw)

	dashboard := dev.stderr.await(t, `secondary's dashboard: +(\S+)`)[0]
	assert.Contains(t, shell{t: t}.ok("status", "--admin", dashboard), "store-12")
	dir := dev.stderr.await(t, `data_dir=(\S+)secondary`)[0]
	assert.Zero(t, dev.stop())
	assert.NoDirExists(t, dir)
}

func TestTheDemoHasTraffic(t *testing.T) {
	t.Parallel()
	dev := shell{t: t}.start(devArgs("--demo")...)
	dev.stdout.await(t, "orders.paid")
	assert.Zero(t, dev.stop())
}

func TestDevStopsItsSecondaryIfThePrimaryCannotStart(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	args := devArgs()
	args[slices.Index(args, "--listen")+1] = d.url
	dev := d.start(args...)
	assert.Equal(t, 1, dev.wait())
	assert.NoDirExists(t, dev.stderr.await(t, `data_dir=(\S+)secondary(?s:.*)cannot listen`)[0])
}
