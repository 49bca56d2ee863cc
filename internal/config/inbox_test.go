package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnInboxTakesOnlyTheKeysThatApplyToIt(t *testing.T) {
	c, err := Load(source(t, "destinations: [{sink: inbox, on_dead: continue, retry: {max_attempts: 3}, timeout: 1s}]"))
	require.NoError(t, err)
	assert.Equal(t, inboxLeases, c.Destinations[0].Concurrency)
	assert.Equal(t, []string{"destinations[0].timeout has no effect: each fetch sets the length of its leases"},
		c.Unused)

	refused(t, "destinations: [{sink: inbox, dead_on: [404]}]", "only a webhook takes this key")
	refused(t, "destinations: [{sink: inbox, concurrency: 0}]", "must be from 1 to 65536")
	refused(t, "listen: 0.0.0.0:7080\ndestinations: [{sink: inbox}]", "needs one of its own")
	refused(t, "auth: {token: hunter2}\ndestinations: [{sink: inbox}]", "needs one of its own")
}
