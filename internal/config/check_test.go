package config

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// refused checks that loading a config file fails, with an error that contains the wanted text. It also checks that the
// error does not contain "hunter2", the secret that the tests use.
func refused(t *testing.T, text, want string) {
	t.Helper()
	_, err := Load(source(t, text))
	if assert.ErrorContains(t, err, want, "%.200s", text) {
		assert.NotContains(t, strings.ToLower(err.Error()), "hunter2")
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"\nretry:\n  initia: 1s":          `line 3: retry: unknown key "initia"; the nearest valid key is "initial"`,
		"ttl: 1h":                         `nearest valid key is "dedupe.ttl"`,
		"sink: stdout":                    `nearest valid key is "destinations.sink"`,
		"auth: {token:hunter2}":           `unknown key "token…"`,
		"name: a\nname: b":                `line 2: duplicate key "name", first set on line 1`,
		"name: a\n---\nname: b":           "a second YAML document",
		"name: [a":                        "not valid YAML",
		"retry:\n\tmax: 1s":               "line 2 is indented with a tab",
		"```yaml":                         "line 1 is a Markdown fence",
		"name:\u00a0a":                    "line 1 has a no-break space",
		"name: [a]":                       "name: want a single value",
		"retry: false":                    `retry: want "key: value" pairs`,
		"\nname: ${NOPE}":                 "line 2: the variable NOPE is not set",
		"name: ${A:-hunter2}":             "write a variable as ${NAME}",
		"auth: {token: *hunter2}":         "put it in quotes",
		"auth:\n  token: !hunter2":        "must be in quotes",
		"auth: {token: 'hunter2 '}":       "printable ASCII",
		"auth: {token_file: hunter2}":     "auth.token_file: cannot read the file",
		"auth: {token: a, token_file: b}": "give token or token_file, not both",
		"auth: {open: hunter2}":           "auth.open: want true or false",
		"name: a b":                       "name: a name is 1 to 255",
		"name: a/b":                       "name: a name is",
		"admin: {read_token: hunter2}":    "needs a different admin.token",
		"admin: {read_token: hunter2, token: hunter2}":  "needs a different admin.token",
		"retry: {max_attempts: 3}":                      "retry.max_attempts: only a webhook or an inbox counts",
		"dedupe: {redis: 'redis://r', tls: {ca: a}}":    "dedupe.tls: needs a dedupe.redis that starts with rediss",
		"dedupe: {redis: 'rediss://r', tls: {cert: c}}": "dedupe.tls.cert: needs key too",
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
	for _, test := range []struct{ keys, want string }{
		{"name: a", "line 2: destinations[0]: want either to"},
		{"to: 'http://a', sink: stdout", "want either to"},
		{"name: a/b, sink: stdout", "want 1 to 64"},
		{"name: '..', sink: stdout", "not only dots"},
		{"to: 'hq:7080'", "starts with http://"},
		{"to: 'https://hunter2/x@hq'", "not a valid URL"},
		{"to: 'https://hunter2%@hq'", "not a valid URL"},
		{"to: 'https://hq:99999'", "not a valid URL"},
		{"to: 'https://hq?token=hunter2'", "takes no query"},
		{"to: 'https://hunter2@hq#sha256=ab'", "cut short"},
		{"to: 'http://hq#sha256=" + pin + "'", "must start with https://"},
		{"to: 'http://a', concurrency: 16", "concurrency: only a webhook takes this key"},
		{"sink: stdout, token: hunter2", "only a relay, a webhook or an inbox"},
		{"sink: 'amqp://hunter2@a'", "want https://host/path"},
		{"sink: 'redis://:hunter2@r'", "name the stream"},
		{"sink: 'redis://r?stream=s&maxlen=x'", "maxlen must be"},
		{"sink: 'file://data/inbox'", "three slashes"},
		{"sink: 'file:///data/'", "want the path of a file"},
		{"sink: 'file:a#1'", "percent-encode"},
		{"sink: stdout, topics: []", "takes nothing"},
		{"sink: stdout, topics: 'a, b'", "want a list of patterns"},
		{"sink: stdout}\n  - {sink: stdout", `line 3: destinations[1].name: another destination is named "default"`},
		{"sink: file:x}\n  - {sink: file:./x", "writes to this file"},
		{"sink: 'http://a', on_dead: stop", "want hold_key or continue"},
		{"sink: 'http://a', dead_on: 200", "from 300 to 599"},
		{"sink: 'http://a', allow: /x", "want a method and a path"},
		{"sink: 'http://a', concurrency: 0", "from 1 to 4096"},
		{"sink: 'http://a', headers: {a hunter2}", `want "Name: value"`},
		{`sink: 'http://a', headers: {a: "x\ny"}`, "line break"},
		{"sink: 'http://a', headers: {a: x, A: y}", "set twice"},

		{"sink: 'http://a', signing_secrets: whsec_hunter2!", "want whsec_"},
		{"sink: 'http://a', dead_on: 409, success_on: 409", "409 is in success_on too"},
		{"sink: stdout, send_when: {}", "want exactly one of"},
		{"sink: stdout, send_when: {file: a, tcp: 'a:1'}", "want exactly one of"},
		{"sink: stdout, send_when: {all: []}", "at least one check"},
		{"sink: stdout, send_when: {exec: test -f x}", "no shell is run"},
		{"sink: stdout, stop_when: {any: [{not: {tcp: a}}]}", "stop_when.any[0].not.tcp: want host:port"},
		{"sink: stdout, stop_when: {redis: {url: redis://r}}", "name the key"},

		{"sink: 'http://user:12/hunter2@host/hook'", "the @ after the host"},
		{"sink: 'http://first.last:12?hunter2@host'", "the @ after the host"},
		{"sink: 'http://user:p@ss/hunter2@host'", "the @ after the host"},
		{"sink: 'https://app.example/hook?tag=#hunter2'", "write it as %23"},
		{"sink: stdout, send_when: {http: 'http://u:1/hunter2@a'}", "the @ after the host"},
		{"sink: 'http://a', signing_secrets: whsk_hunter2", "ed25519"},
		{"sink: 'http://a', headers: {relay-query: hunter2}", "relay sets it"},
		{"sink: 'http://a', tls: {ca: a}", "tls: has no effect without TLS"},
		{"sink: 'redis://r?stream=s', tls: {cert: c, key: k}", "tls: has no effect without TLS"},
		{"sink: stdout, send_when: {http: 'http://a', tls: {ca: a}}", "send_when.tls: has no effect without TLS"},
		{"sink: 'redis://r?stream=a&stream=b'", "gives a parameter twice"},
		{"to: 'http://a', retry: {max_attempts: 3}", "retry.max_attempts: only a webhook or an inbox counts"},
		{"sink: file:x, retry: {max_attempts: 3}", "retry.max_attempts: only a webhook or an inbox counts"},
		{"sink: 'redis://r?stream=s', retry: {max_attempts: 3}",
			"retry.max_attempts: only a webhook or an inbox counts"},
	} {
		refused(t, "destinations:\n  - {"+test.keys+"}", test.want)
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
		refused(t, "auth: {token: t}\ntls: {cert: c, key: k, client_ca: a}\nadmin: {listen: '"+address+"'}"+toStdout,
			"needs admin.token")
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
	assert.Equal(t, Peer{URL: "https://[::1]:7080/relay", Token: "a/b:c", Pin: bytes.Repeat([]byte{0xab}, 32)}, peer)

	for raw, want := range map[string]string{
		"file:///a/b%20c":    "/a/b c",
		"file:/a":            "/a",
		"file://localhost/a": "/a",
		"file:a":             "a",
		"file://./a":         "a",
		"file://../a":        "../a",
	} {
		assert.Equal(t, want, load(t, "", "RELAY_SINK="+raw).Destinations[0].File)
	}
	for raw, want := range map[string]string{
		"rediss://:p@r:1/2?stream=a:b&maxlen=9":                 "a:b",
		"redis+sentinel://a:1,b/m?sentinel_password=p&stream=s": "s",
		"redis+cluster://a:1,b:2?stream=s":                      "s",
	} {
		assert.Equal(t, want, load(t, "", "RELAY_SINK="+raw).Destinations[0].Stream)
	}
}

func TestARequestsURLIsEncodedOnce(t *testing.T) {
	for raw, want := range map[string]string{
		"http://a/hook?branch=North Quay":        "http://a/hook?branch=North%20Quay",
		"http://a?q=%20+x&r[]=50%&s={\"é€\"}|":   "http://a?q=%20+x&r[]=50%25&s=%7B%22%C3%A9%E2%82%AC%22%7D%7C",
		"https://u:p%2F@a/b%2Fc d ":              "https://u:p%2F@a/b%2Fc%20d",
		"http://app:8080/?notify=ops@a.example":  "http://app:8080/?notify=ops@a.example",
		"https://api.example/users/a@b.example":  "https://api.example/users/a@b.example",
		"http://127.0.0.1:8080/@scope/package/x": "http://127.0.0.1:8080/@scope/package/x",
	} {
		d := load(t, "destinations: [{sink: '${URL}', send_when: {not: {http: '${URL}'}}}]", "URL="+raw).Destinations[0]
		assert.Equal(t, want, d.Sink)
		assert.Equal(t, want, d.SendWhen.Not.HTTP)
	}
}

func TestOnlyAWebhookWaitsThirtySeconds(t *testing.T) {
	for keys, want := range map[string]time.Duration{
		"sink: 'http://a'":               30,
		"sink: 'http://a', timeout: 10s": 10,
		"to: 'http://a'":                 10,
		"sink: 'redis://r?stream=s'":     10,
	} {
		assert.Equal(t, want*time.Second, load(t, "destinations: [{"+keys+"}]").Destinations[0].Timeout, keys)
	}
	assert.Equal(t, 30*time.Second, load(t, "", "RELAY_SINK=http://a").Destinations[0].Timeout)
}

func TestNamesAndTopicsMayBeInAnyScript(t *testing.T) {
	c := load(t, "name: दुकान-12\ndestinations: [{sink: stdout, topics: [sensors/*/température, 売上.*]}]")
	assert.Equal(t, "दुकान-12", c.Name)
	assert.Equal(t, []string{"sensors/*/température", "売上.*"}, c.Destinations[0].Topics)
}

func TestTLSFilesAreInheritedBesideTheSystemsAuthorities(t *testing.T) {
	c := load(t, `
tls: {ca: top}
dedupe: {redis: "rediss://r"}
destinations:
  - sink: https://app
    tls: {cert: c, key: k, server_name: app}
    send_when: {any: [{http: "https://a"}, {redis: {url: "rediss://r", key: k}, tls: {ca: own}}]}
`, "RELAY_DEDUPE_TLS_SERVER_NAME=redis")
	checks := c.Destinations[0].SendWhen.Any
	assert.Equal(t, ClientTLS{CA: "top", SystemToo: true, ServerName: "redis"}, c.Dedupe.TLS)
	assert.Equal(t, ClientTLS{CA: "top", SystemToo: true, Cert: "c", Key: "k"}, checks[0].TLS)
	assert.Equal(t, ClientTLS{CA: "own", Cert: "c", Key: "k"}, checks[1].TLS)
}

func TestSettingsWithNoEffectAreNamed(t *testing.T) {
	const toRelay = "\ndestinations: [{to: 'http://a'}]"
	for _, test := range []struct{ text, want string }{
		{"retry: {max_attempts: 3}\ndestinations: [{sink: 'http://a'}, {name: b, sink: stdout}]",
			"retry.max_attempts has no effect: destination b does not count attempts"},

		{"heartbeat: 1m" + toStdout, "heartbeat has"},
		{"dedupe: {ttl: 1h}" + toRelay, "dedupe.ttl has"},
		{"dedupe: {group: g}" + toStdout, "dedupe.group has"},
		{"dedupe: {redis: 'redis://r', max_memory: 1MiB}" + toStdout, "dedupe.max_memory has"},
		{"dedupe: {redis: 'redis://r?maxlen=1'}" + toStdout, "maxlen in dedupe.redis has"},
		{"dedupe: {redis: 'redis://r?sentinel_password=p'}" + toStdout, "sentinel_password in dedupe.redis has"},
		{"admin: {token: t, hosts: a}" + toStdout, "admin.hosts has"},
		{"dedupe: {redis: 'redis://r/1?db=2'}" + toStdout, "dedupe.redis gives db twice"},
		{"dedupe: {redis: 'redis://:a@r/1?db=1&password=b'}" + toStdout, "dedupe.redis gives password twice"},
		{"destinations: [{sink: inbox, health: {interval: 2s}}]", "destinations[0].health has"},
		{"auth: {open: true}" + toStdout, "auth.open has"},
		{"tls: {terminated: true}" + toRelay, "tls.terminated has"},
		{"destinations: [{sink: 'http://a', allow: ['HEAD /x', '* /y', 'GET /z']}]",
			`"HEAD /x" in destinations[0].allow has`},
		{"destinations: [{sink: 'http://a', allow: 'PUT /x?y=1'}]", `"PUT /x?y=1" in destinations[0].allow has`},
		{"tls: {ca: a}" + toRelay, "tls.ca has"},
		{"destinations: [{sink: stdout, timeout: 1s}]", "destinations[0].timeout has"},
		{"destinations: [{sink: file:x, bandwidth: 1MiB}]", "destinations[0].bandwidth has"},
		{"destinations: [{to: 'http://own@a', token: t}]", "destinations[0].token has"},
		{"destinations: [{sink: 'http://u:p@a', token: t}]", "a user part with no effect"},
		{"destinations: [{sink: 'redis://r?stream=s&read_timeout=1s'}]", "read_timeout in destinations[0].sink has"},
	} {
		c := load(t, test.text)
		assert.Len(t, c.Unused, 1, test.text)
		assert.Contains(t, c.Routing(), test.want)
	}
}

func TestAMisspeltVariableIsNamed(t *testing.T) {
	c := load(t, "name: ${RELAY_NAME2}"+toStdout,
		"RELAY_AUTH_TOKN=secret", "RELAY_DATADIR=/d", "RELAY_ADMIN_TOKENFILE=f", "RELAY_NAME2=n",
		"RELAY_RETRY_ENABLD=", "RELAY_LOG_LEVEL=warn", "RELAY_PORT=tcp://10.0.0.1:7070", "RELAY_SERVICE_HOST=10.0.0.1")
	assert.Equal(t, []string{
		"RELAY_ADMIN_TOKENFILE has no effect: the nearest variable is RELAY_ADMIN_TOKEN_FILE",
		"RELAY_AUTH_TOKN has no effect: the nearest variable is RELAY_AUTH_TOKEN",
		"RELAY_DATADIR has no effect: the nearest variable is RELAY_DATA_DIR",
	}, c.Unused)
}
