package config

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// refused checks that the file is refused for that reason, and that the error does not repeat "hunter2".
func refused(t *testing.T, text, want string) {
	t.Helper()
	_, err := Load(source(t, text))
	if assert.ErrorContains(t, err, want, "%.200s", text) {
		assert.NotContains(t, strings.ToLower(err.Error()), "hunter2")
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"\nretry:\n  initia: 1s":               `line 3: retry: unknown key "initia"; the nearest valid key is "initial"`,
		"ttl: 1h":                              `nearest valid key is "dedupe.ttl"`,
		"sink: stdout":                         `nearest valid key is "destinations.sink"`,
		"auth: {token:hunter2}":                `unknown key "token…"`,
		"name: a\nname: b":                     `line 2: duplicate key "name", first set on line 1`,
		"name: a\n---\nname: b":                "a second YAML document",
		"name: [a":                             "not valid YAML",
		"retry:\n\tmax: 1s":                    "line 2 is indented with a tab",
		"```yaml":                              "line 1 is a Markdown fence",
		"name:\u00a0a":                         "line 1 has a no-break space",
		"name: [a]":                            "name: want a single value",
		"retry: false":                         `retry: want "key: value" pairs`,
		"\nname: ${NOPE}":                      "line 2: the variable NOPE is not set",
		"name: ${A:-hunter2}":                  "write a variable as ${NAME}",
		"auth: {token: *hunter2}":              "put it in quotes",
		"auth:\n  token: !hunter2":             "must be in quotes",
		"auth: {token: 'hunter2 '}":            "printable ASCII",
		"auth: {token_file: hunter2}":          "auth.token_file: cannot read the file",
		"auth: {token: a, token_file: b}":      "give token or token_file, not both",
		"auth: {open: hunter2}":                "auth.open: want true or false",
		"name: a b":                            "name: a name is 1 to 128",
		"role: boss":                           "want primary or secondary",
		"data_dir: ~/relay":                    "only a shell expands ~",
		"listen: 7070":                         "listen: want host:port",
		"listen: 'http://hunter2@a:1'":         "listen: want host:port",
		"listen: 127.0.0.1:7081":               "must differ from listen",
		"log: {format: xml}":                   "want text or json",
		"log: {level: loud}":                   "want debug, info",
		"retry: {max: 30}":                     "want a duration with a unit",
		"retry: {initial: 2m, max: 1m}":        "retry.max: must be at least retry.initial",
		"retry: {jitter: 2}":                   "from 0 to 1",
		"retry: {multiplier: NaN}":             "want a number",
		"retry: {max_attempts: -1}":            "want a whole number",
		"health: {interval: 0}":                "must be longer than 0",
		"dedupe: {ttl: 0}":                     "at least 1ms",
		"dedupe: {redis: 'r:6379'}":            "starts with redis://",
		"dedupe: {redis: 'redis://:hunter2'}":  "malformed Redis URL",
		"storage: {max_bytes: 63KiB}":          "at least 64KiB",
		"limits: {message_bytes: 33MiB}":       "from 1 to 32MiB",
		"limits: {in_flight_bytes: 1MiB}":      "must fit the largest request, which is 32 MiB",
		"tls: {cert: c}":                       "tls.cert: needs key too",
		"tls: {client_ca: c, terminated: yes}": "only when it does TLS itself",
		"x: &a [*a]":                           "too large or too deeply nested",
		strings.Repeat("# filler\n", 1<<17):    "larger than 1 MiB",
	} {
		refused(t, text+toStdout, want)
	}
	refused(t, "", "no destination")
	refused(t, "destinations: {sink: stdout}", "want a list")

	bomb := "a0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	refused(t, bomb, "too large")
}

func TestBadDestinationsAreRefused(t *testing.T) {
	pin := strings.Repeat("ab", 32)
	for keys, want := range map[string]string{
		"name: a":                                 "line 2: destinations[0]: want either to",
		"to: 'http://a', sink: stdout":            "want either to",
		"name: a/b, sink: stdout":                 "want 1 to 64",
		"name: '..', sink: stdout":                "not only dots",
		"to: 'hq:7080'":                           "starts with http://",
		"to: 'https://hunter2/x@hq'":              "not a valid URL",
		"to: 'https://hunter2%@hq'":               "not a valid URL",
		"to: 'https://hq:99999'":                  "not a valid URL",
		"to: 'https://hq?token=hunter2'":          "takes no query",
		"to: 'https://hunter2@hq#sha256=ab'":      "cut short",
		"to: 'http://hq#sha256=" + pin + "'":      "must start with https://",
		"to: 'http://a', concurrency: 16":         "concurrency: only a webhook takes this key",
		"sink: stdout, token: hunter2":            "only a relay or a webhook",
		"sink: 'amqp://hunter2@a'":                "want https://host/path",
		"sink: 'redis://:hunter2@r'":              "name the stream",
		"sink: 'redis://r?stream=s&maxlen=x'":     "maxlen must be",
		"sink: 'file://data/inbox'":               "three slashes",
		"sink: 'file:///data/'":                   "want the path of a file",
		"sink: 'file:a#1'":                        "percent-encode",
		"sink: stdout, topics: []":                "takes nothing",
		"sink: stdout, topics: 'a, b'":            "want a list of patterns",
		"sink: stdout}\n  - {sink: stdout":        `line 3: destinations[1].name: another destination is named "default"`,
		"sink: file:x}\n  - {sink: file:./x":      "writes to this file",
		"sink: 'http://a', on_dead: stop":         "want hold_key or continue",
		"sink: 'http://a', dead_on: 200":          "from 300 to 599",
		"sink: 'http://a', allow: /x":             "want a method and a path",
		"sink: 'http://a', concurrency: 0":        "from 1 to 4096",
		"sink: 'http://a', headers: {a hunter2}":  `want "Name: value"`,
		`sink: 'http://a', headers: {a: "x\ny"}`:  "line break",
		"sink: 'http://a', headers: {a: x, A: y}": "set twice",

		"sink: 'http://a', signing_secrets: whsec_hunter2!":  "want whsec_",
		"sink: 'http://a', dead_on: 409, success_on: 409":    "409 is in success_on too",
		"sink: stdout, send_when: {}":                        "want exactly one of",
		"sink: stdout, send_when: {file: a, tcp: 'a:1'}":     "want exactly one of",
		"sink: stdout, send_when: {all: []}":                 "at least one check",
		"sink: stdout, send_when: {exec: test -f x}":         "no shell is run",
		"sink: stdout, stop_when: {any: [{not: {tcp: a}}]}":  "stop_when.any[0].not.tcp: want host:port",
		"sink: stdout, stop_when: {redis: {url: redis://r}}": "name the key",
	} {
		refused(t, "destinations:\n  - {"+keys+"}", want)
	}
}

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	_, err := Load(source(t, "nam: a\nheartbeat: x"+toStdout, "RELAY_RETRY_ENABLED=maybe"))
	require.ErrorContains(t, err, "RELAY_RETRY_ENABLED: retry.enabled: want true or false")
	assert.Len(t, strings.Split(err.Error(), "\n"), 3)
}

func TestNothingStartsOpenByAccident(t *testing.T) {
	for _, address := range []string{":7070", "0.0.0.0:7070", "[::]:7070", "192.0.2.1:7070", "localhost.example:7070"} {
		refused(t, "role: primary\nadmin: {token: t}\nlisten: '"+address+"'"+toStdout, "needs auth.token")
		refused(t, "auth: {token: t}\ntls: {cert: c, key: k, client_ca: a}\nadmin: {listen: '"+address+"'}"+toStdout, "needs admin.token")
	}
	for text, want := range map[string]struct{ needsToken, ownCertificate bool }{
		"role: primary\nlisten: '[::1]:1'":                                  {false, false},
		"role: primary\nlisten: ':1'\nauth: {token: t}":                     {true, false},
		"role: primary\nlisten: ':1'\ntls: {cert: c, key: k, client_ca: a}": {false, false},
		"listen: localhost:1":                                               {false, false},
		"listen: ':1'":                                                      {true, true},
		"listen: ':1'\ntls: {terminated: true}":                             {true, false},
		"listen: ':1'\ntls: {client_ca: a}":                                 {false, true},
		"listen: ':1'\nadmin: {listen: ':2'}\nauth: {open: true}":           {false, true},
	} {
		c := load(t, text+toStdout)
		assert.Equal(t, want.needsToken, c.NeedsToken(), text)
		assert.Equal(t, want.ownCertificate, c.OwnCertificate(), text)
	}
}

func TestURLsAreTakenApart(t *testing.T) {
	peer, err := parsePeer("https://a%2Fb:c@[::1]:7080/relay/#sha256=" + strings.Repeat("AB", 32))
	require.NoError(t, err)
	assert.Equal(t, Peer{"https://[::1]:7080/relay", "a/b:c", bytes.Repeat([]byte{0xab}, 32)}, peer)

	for raw, want := range map[string]string{
		"file:///a/b%20c": "/a/b c", "file:/a": "/a", "file://localhost/a": "/a", "file:a": "a", "file://./a": "a", "file://../a": "../a",
	} {
		assert.Equal(t, want, load(t, "", "RELAY_SINK="+raw).Destinations[0].File)
	}
	for raw, want := range map[string]Stream{
		"rediss://:p@r:1/2?stream=a:b&maxlen=9":                 {"rediss://:p@r:1/2", "a:b", 9},
		"redis+sentinel://a:1,b/m?sentinel_password=p&stream=s": {"redis+sentinel://a:1,b/m?sentinel_password=p", "s", 0},
		"redis+cluster://a:1,b:2?stream=s":                      {"redis+cluster://a:1,b:2", "s", 0},
	} {
		assert.Equal(t, want, load(t, "", "RELAY_SINK="+raw).Destinations[0].Stream)
	}
}
