package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABatchHasItsDefaults(t *testing.T) {
	c := load(t, "destinations: [{sink: 'http://db/write', batch: {}}]")
	assert.Equal(t, &Batch{Max: 1000, Bytes: MiB, Format: "lines"}, c.Destinations[0].Batch)
}

func TestAWebhookGetsTheSecretsOfProvidersThatSignATime(t *testing.T) {
	c := load(t, `
inbound: [{name: a, provider: stripe, secrets: [old, new]}, {name: b, provider: github, secrets: other}]
destinations: [{name: a, sink: 'http://app'}, {name: b, sink: 'http://app', provider_secrets: []}]`)
	assert.Equal(t, []string{"old", "new"}, c.Destinations[0].ProviderSecrets)
	assert.Empty(t, c.Destinations[1].ProviderSecrets)
}

func TestMistakesInBatchesAndProvidersAreNamed(t *testing.T) {
	const (
		batched = "destinations: [{sink: 'http://db', batch: {"
		hook    = "destinations: [{sink: stdout}]\ninbound: [{name: a, secrets: s, "
	)
	for text, want := range map[string]string{
		batched + "max: 0}}]":                               "batch.max",
		batched + "format: csv}}]":                          "want lines, array or payloads",
		batched + "}, reply_topic: r}]":                     "reply_topic: does not go with batch",
		batched + "}, allow: ['PUT /*']}]":                  "allow: does not go with batch",
		batched + "}, concurrency: 8}]":                     "one call goes at a time",
		batched + "}, retry: {max_attempts: 3}}]":           "not with batch",
		"destinations: [{sink: stdout, batch: {}}]":         "only a webhook takes this key",
		hook + "provider: hmac}]":                           "signature: header must name",
		hook + "provider: stripe, signature: {header: X}}]": "only the provider hmac",
		hook + "provider: stripe, topic: '*{event}'}]":      "topic",
	} {
		_, err := Load(Source{Text: text, Flags: Flags{DataDir: "/data"}})
		assert.ErrorContains(t, err, want, text)
	}
}
