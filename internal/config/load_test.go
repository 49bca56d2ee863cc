package config

import (
	"encoding/binary"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/relay/relay/internal/base/duration"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	toStdout = "\ndestinations: [{sink: stdout}]\n"
	home     = "HOME=/home/ann"
)

func write(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "relay.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func source(t testing.TB, text string, env ...string) Source {
	t.Helper()
	return Source{File: write(t, text), Env: append([]string{home}, env...)}
}

func load(t *testing.T, text string, env ...string) *Config {
	t.Helper()
	c, err := Load(source(t, text, env...))
	require.NoError(t, err)
	return c
}

func TestOneFlagGivesTheDefaults(t *testing.T) {
	got, err := Load(Source{Role: Secondary, Flags: Flags{Sink: "stdout", DataDir: "d"}})
	require.NoError(t, err)

	want := Default(Secondary)
	want.DataDir = "d"
	want.Auth.InvitesFile = filepath.Join("d", "invites")
	require.NoError(t, want.AddDestination(DefaultName, "stdout"))
	assert.Equal(t, want, got)
	assert.Equal(t, "127.0.0.1:7080", got.Listen)
	assert.Error(t, want.AddDestination("other", "ftp://host"))
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	src := source(t,
		"name: file\nheartbeat: 1m\ndedupe: {group: file}\nauth: {token_file: /missing}"+toStdout,
		"RELAY_NAME=env", "RELAY_DEDUPE_GROUP=${env}", "RELAY_RETRY_ENABLED=true", "RELAY_AUTH_TOKEN=t",
		"RELAY_LOG_LEVEL=debug", "RELAY_ADMIN_HOSTS=a, b", "RELAY_TLS_TERMINATED=1", "RELAY_HEARTBEAT=",
		"RELAY_PORT=tcp://10.0.0.1:7070")
	src.Flags = Flags{Name: "flag", Retry: new(false)}
	c, err := Load(src)
	require.NoError(t, err)

	assert.Equal(t, "flag", c.Name)
	assert.Equal(t, "${env}", c.Dedupe.Group)
	assert.Equal(t, time.Minute, c.Heartbeat)
	assert.Equal(t, "t", c.Auth.Token)
	assert.Equal(t, slog.LevelDebug, c.Log.Level)
	assert.Equal(t, []string{"a", "b"}, c.Admin.Hosts)
	assert.True(t, c.TLS.Terminated)
	assert.False(t, c.Destinations[0].Retry.Enabled)
}

func TestToAndSinkSetTheDefaultDestination(t *testing.T) {
	src := source(t, "destinations: [{name: other, sink: stdout}, {sink: 'file:x', rate: 5}]", "RELAY_SINK=file:y")
	c, err := Load(src)
	require.NoError(t, err)
	assert.Equal(t, "y", c.Destinations[1].File)

	src.Flags.To = []string{"http://a", "http://b"}
	c, err = Load(src)
	require.NoError(t, err)
	assert.Equal(t, []Peer{{URL: "http://a"}, {URL: "http://b"}}, c.Destinations[1].Peers)
	assert.Equal(t, Rate(5), c.Destinations[1].Rate)

	src.File = write(t, "destinations: [{name: other, sink: stdout}]")
	_, err = Load(src)
	assert.ErrorContains(t, err, `--to: sets the destination named "default"`)

	src.Flags.Sink = "stdout"
	_, err = Load(src)
	assert.ErrorContains(t, err, "give --to or --sink, not both")
}

func TestDestinationsInheritAndOverride(t *testing.T) {
	c := load(t, `
destinations:
  - &base {name: a, to: [https://own@a, https://b], token: shared, retry: {max: 2s}, health: {timeout: 9s}}
  - <<: *base
    name: b
    retry: {enabled: off}
    tls: {ca: own.pem}
  - {name: c, sink: "http://c"}
retry: {initial: 5s, max_attempts: 3}
tls: {ca: all.pem}
`, "RELAY_HEALTH_INTERVAL=7s")
	a := c.Destinations[0]
	b := c.Destinations[1]
	assert.Equal(t, Retry{true, 2 * time.Second, 2 * time.Second, 2, 0.2, 3}, a.Retry)
	assert.Equal(t, Retry{false, 5 * time.Second, 30 * time.Second, 2, 0.2, 3}, b.Retry)
	assert.Equal(t, Health{7 * time.Second, 9 * time.Second}, b.Health)
	assert.Equal(t, []string{"all.pem", "own.pem"}, []string{a.TLS.CA, b.TLS.CA})
	assert.Equal(t, []Peer{{URL: "https://a", Token: "own"}, {URL: "https://b", Token: "shared"}}, b.Peers)
}

func TestDefaultsGiveWayToWhatIsSet(t *testing.T) {
	assert.Equal(t, time.Hour, load(t, "retry: {initial: 1h}"+toStdout).Retry.Max)
	assert.Equal(t, time.Millisecond,
		load(t, "", "RELAY_RETRY_MAX=1ms", "RELAY_SINK=stdout").Destinations[0].Retry.Initial)
	assert.Equal(t, 512*MiB, load(t, "limits: {batch_bytes: 256MiB}"+toStdout).Limits.InFlightBytes)
	assert.Equal(t, []int{400, 413, 415},
		load(t, "destinations: [{sink: 'http://a', success_on: 422}]").Destinations[0].DeadOn)
}

func TestVariablesExpandOnceAndOnlyInValues(t *testing.T) {
	const hostile = "x\"}\nauth: {open: true} # ${N}"
	c := load(t, `
# ${UNSET}
dedupe: {group: &g ${HOSTILE}, ttl: ${N}d}
destinations:
  - sink: http://app
    concurrency: ${N}
    send_when: {exec: [sh, *g, "$${HOME} $$ $N"]}
`, "HOSTILE="+hostile, "N=2")
	assert.Equal(t, hostile, c.Dedupe.Group)
	assert.False(t, c.Auth.Open)
	assert.Equal(t, 2*day, c.Dedupe.TTL)
	assert.Equal(t, 2, c.Destinations[0].Concurrency)
	assert.Equal(t, []string{"sh", hostile, "${HOME} $$ $N"}, c.Destinations[0].SendWhen.Exec)
}

func TestSecretsComeFromFiles(t *testing.T) {
	const text = `
auth: {token: "", token_file: ${TOKEN}}
destinations:
  - {name: a, to_file: ${PEERS}}
  - {name: b, sink_file: ${HOOK}, token_file: ${TOKEN}, headers_file: ${HEADERS}, signing_secrets_file: ${KEYS}}
`
	c := load(t, text,
		"TOKEN="+write(t, "\uFEFFt0\r\n\r\n"),
		"PEERS="+write(t, "http://a\n\nhttp://b\n"),
		"HOOK="+write(t, "http://app/x\n"),
		"HEADERS="+write(t, "x-key: a:b\n"),
		"KEYS="+write(t, "whsec_YQ==\nYg==\n"),
		"RELAY_DEDUPE_REDIS_FILE="+write(t, "redis://r\n"),
	)
	assert.Equal(t, "t0", c.Auth.Token)
	assert.Equal(t, "redis://r", c.Dedupe.Redis)
	assert.Len(t, c.Destinations[0].Peers, 2)
	assert.Equal(t, map[string]string{"X-Key": "a:b", "Authorization": "Bearer t0"}, c.Destinations[1].Headers)
	assert.Equal(t, []string{"whsec_YQ==", "Yg=="}, c.Destinations[1].SigningSecrets)

	for text, want := range map[string]string{"\r\n": "the file is empty", "a\nb\n": "more than one line"} {
		_, err := Load(source(t, toStdout, "RELAY_AUTH_TOKEN_FILE="+write(t, text)))
		assert.ErrorContains(t, err, want)
	}
	_, err := Load(source(t, toStdout, "RELAY_AUTH_TOKEN_FILE=x", "RELAY_AUTH_TOKEN=y"))
	assert.ErrorContains(t, err, "RELAY_AUTH_TOKEN_FILE is set too")
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = "name: ${N}\nretry:\n  max: 1m\ndestinations:\n  - sink: file:café\n"
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+clean)))
	require.NoError(t, err)
	for _, text := range []string{
		"\uFEFF" + clean, string(wide), "---\n" + clean + "---\n", clean + "log:\nheartbeat:",
		strings.ReplaceAll(clean, "\n", "  \r\n\r\n"),
	} {
		assert.Equal(t, load(t, clean, "N=n"), load(t, text, "N=n"), "%q", text)
	}
}

func TestDurationsAndSizes(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0":     0,
		"1.5d":  36 * time.Hour,
		"1d12h": 36 * time.Hour,
		"250ms": 250 * time.Millisecond,
	} {
		got, ok := duration.Parse(text)
		assert.True(t, ok, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "30", "-1s", "d", "1d-1h", "NaNd", "1e9d", "7days"} {
		_, ok := duration.Parse(text)
		assert.False(t, ok, text)
	}
	for text, want := range map[string]Size{
		"0":       0,
		"4096":    4096,
		"64KiB":   64 * KiB,
		"1.5 GiB": 1536 * MiB,
		"2MB":     2e6,
	} {
		got, ok := parseSize(text)
		assert.True(t, ok, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "-1", "1,5GiB", "1.000", "9EiB", "lots"} {
		_, ok := parseSize(text)
		assert.False(t, ok, text)
	}
}

func TestRole(t *testing.T) {
	assert.Equal(t, Secondary, load(t, toStdout).Role)
	assert.Equal(t, Primary, load(t, "destinations: [{to: 'http://a'}]").Role)
	assert.Equal(t, "127.0.0.1:7071", load(t, "role: primary"+toStdout).Admin.Listen)

	src := source(t, "role: primary"+toStdout)
	src.Role = Secondary
	_, err := Load(src)
	assert.ErrorContains(t, err, "line 1: role: this config is not for a secondary")
}

func TestDefaultDataDir(t *testing.T) {
	type env = map[string]string
	assert.Equal(t, "/var/lib/relay",
		stateDir("linux", env{"STATE_DIRECTORY": "/var/lib/relay:/b", "XDG_STATE_HOME": "/x"}))
	assert.Equal(t, "/x/relay", stateDir("linux", env{"XDG_STATE_HOME": "/x", "HOME": "/h"}))
	assert.Equal(t, "/h/.local/state/relay", stateDir("linux", env{"XDG_STATE_HOME": "relative", "HOME": "/h"}))
	assert.Equal(t, "/h/Library/Application Support/relay", stateDir("darwin", env{"HOME": "/h"}))
	assert.Equal(t, "/app/relay", stateDir("windows", env{"LOCALAPPDATA": "/app"}))
	assert.Equal(t, "/s/secondary", load(t, toStdout, "STATE_DIRECTORY=/s").DataDir)

	for _, noHome := range []string{"HOME=", "HOME=/", "HOME=/nonexistent"} {
		_, err := Load(source(t, toStdout, noHome))
		assert.ErrorContains(t, err, "--data-dir to a directory that survives a restart")
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("retry: {max: 1d}\n" +
		"destinations: [&a {to: 'https://t@h#sha256=00', send_when: {not: {file: ${HOME}}}}, {<<: *a}]")
	f.Add(toStdout)
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := Load(source(t, strings.ReplaceAll(text, "_file", ""))); err == nil {
			assert.Contains(t, c.Routing(), "destination")
			assert.Empty(t, RestartOnly(c, c))
		}
	})
}

func TestASecretsFileMayEndItsLinesInAnyWay(t *testing.T) {
	for _, ending := range []string{"\n", "\r\n", "\r", " \n\n"} {
		c := load(t, "destinations: [{sink: 'http://a', signing_secrets_file: '${FILE}'}]",
			"FILE="+write(t, "\uFEFFone"+ending+"two"+ending))
		assert.Equal(t, []string{"one", "two"}, c.Destinations[0].SigningSecrets, "%q", ending)
	}
}
