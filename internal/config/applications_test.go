package config

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheGuidesConfigsLoad(t *testing.T) {
	for _, guide := range []string{"ship", "files", "standby", "postgres", "inbound-webhooks", "partner-api"} {
		page, err := os.ReadFile("../../docs/guides/" + guide + ".md")
		require.NoError(t, err)
		samples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
		require.NotEmpty(t, samples)
		for _, sample := range samples {
			c := load(t, sample[1], home, "GITHUB_SECRET=s3cret", "PARTNER_SECRET=s3cret", "FORGE_SECRET=s")
			assert.Empty(t, c.Unused)
			assert.NotContains(t, c.Routing(), "s3cret")
		}
	}
}

func TestMistakesInApplicationsAreNamed(t *testing.T) {
	const sink = "\ndestinations: [{sink: stdout, topics: t}]"
	const source = "sources: [{postgres: 'postgres://db/x?table=t', "
	for _, test := range []struct{ yaml, want string }{
		{"sources: [{name: a}]" + sink, "line 1: sources[0]: want exactly one of these keys: postgres"},
		{"sources: [{postgres: 'postgres://u:s3cret@db/x'}]" + sink, "name one table"},
		{source + "columns: {aggregatetype: topic}}]" + sink, `sources[0].columns: "aggregatetype" is not a field`},
		{source + "columns: {time: created_at}}]" + sink, "time cannot come from a column"},
		{source + "columns: {key: ''}}]" + sink, "key needs the name of a column"},
		{source + "columns: {key: }}]" + sink, "key needs the name of a column"},
		{source + "columns: {data: a, data_base64: b}}]" + sink, "not both"},
		{source + "columns: [topic, data]}]" + sink, `want "key: value" pairs`},
		{source + "poll: 40}]" + sink, "sources[0].poll"},
		{source + "poll: 0s}]" + sink, "sources[0].poll"},
		{"sources: [&s {postgres: 'postgres://db/x?table=t'}, *s]" + sink, "another source is named"},
		{"destinations: [{sink: 'postgres://u:s3cret@db/x?table=t', tls: {ca: a.pem}}]", "sslrootcert"},
		{"destinations: [{sink: 'http://a', oauth2: {client_id: a, client_secret: s3cret}}]",
			"oauth2.token_url: want a URL"},
		{"destinations: [{sink: 'http://a', oauth2: {token_url: 'http://a', client_id: a}}]",
			"oauth2.client_secret: is missing"},
		{"destinations: [{sink: 'http://a', token: s3cret, oauth2: {token_url: 'http://a'}}]", "keep one"},
		{"destinations: [{sink: stdout, oauth2: {client_secret: s3cret}}]", "only a webhook takes this key"},
		{"destinations: [{sink: 'http://a', reply_topic: r}]", `no destination would get "r"`},
		{"destinations: [{name: a, sink: 'http://a', reply_topic: r}, {name: b, sink: 'http://b', reply_topic: s}]",
			"cycle, through a, b"},
		{"inbound: [{provider: none}]" + sink, "inbound[0].name"},
		{"inbound: [{name: t}]" + sink, "provider: want one of github, hmac, none, shopify, slack, standard"},
		{"inbound: [{name: t, provider: github}]" + sink, "secrets: give the secret"},
		{"inbound: [{name: t, provider: github, secrets: ['']}]" + sink, "it is empty"},
		{"inbound: [{name: t, provider: standard-webhooks, secrets: 'whsec_s3cret!'}]" + sink, "base64"},
		{"inbound: [{name: u, provider: none}]" + sink, `no destination would get "u"`},
		{"inbound: [{name: t, provider: none, id_header: Authorization}]" + sink, "holds no secret"},
		{"inbound: [{name: t, provider: none}]\nauth: {token: s3cret}" + sink, "needs a secret of its own"},
		{"inbound: [{name: t, provider: none}]\nrole: secondary\nlisten: 0.0.0.0:7080" + sink,
			"needs a secret of its own"},
	} {
		file := filepath.Join(t.TempDir(), "relay.yaml")
		require.NoError(t, os.WriteFile(file, []byte(test.yaml), 0o600))
		_, err := Load(Source{File: file, Env: []string{home}})
		require.ErrorContains(t, err, test.want, test.yaml)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestConfigCheckSaysThatClientCertificatesShutProvidersOut(t *testing.T) {
	c := load(t,
		"inbound: [{name: t, provider: none}]\ntls: {cert: c, key: k, client_ca: ca}\ndestinations: [{sink: stdout}]")
	assert.Contains(t, c.Routing(), "tls.client_ca shuts out")
}
