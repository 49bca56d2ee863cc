package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBadSettingsForSitesAreRefused(t *testing.T) {
	const till = `{name: till, sink: stdout}`
	for _, test := range []struct{ destinations, want string }{
		{`{sites: ["a*"], sink: stdout}`, "want either to"},
		{`{sites: ["a/b"]}`, "want a list of invites' names"},
		{`{sites: ["a*"], budget: 1GiB/day}`, "budget: only another relay"},
		{`{sites: ["a*"], bandwidth: 1MiB}`, "set it at each site"},
		{`{sites: ["a*"], concurrency: 2}`, "only a webhook"},
		{`{sites: ["a*"], stop_when: {file: /x}}`, "for as long as it takes"},
		{`{sites: ["a*"], keep: newest}`, "keep: want all, latest or state"},
		{`{to: "http://hq", keep: state}`, "state is for a destination with `sites`"},
		{`{sink: stdout, receive: [a]}`, "receive: only another relay"},
		{`{to: "http://hq", receive: [a]}, ` + till, "only a site can receive"},
		{`{to: "http://t@hq", receive: [a]}`, "add a destination with a sink"},
		{`{to: "http://t@hq", receive: ["a "]}, ` + till, "want a list of patterns"},
		{`{to: "http://t@hq", receive: [a]}, {name: b, to: "http://u@hq", receive: [b]}`,
			"receives from the same secondary"},
	} {
		from := source(t, "destinations: ["+test.destinations+"]")
		from.Role = Secondary
		_, err := Load(from)
		assert.ErrorContains(t, err, test.want, test.destinations)
	}
	from := source(t, `destinations: [{sites: ["a*"]}]`)
	from.Role = Primary
	_, err := Load(from)
	assert.ErrorContains(t, err, "only a secondary has sites")
}

func TestEveryDestinationUnderAReceivingInviteSaysSo(t *testing.T) {
	c, err := Load(source(t, `destinations:
  - {name: bulk, to: "http://t@hq"}
  - {name: urgent, to: "http://t@hq", receive: [a]}
  - {name: other, to: "http://u@partner"}
  - {name: newer, to: "http://v@hq"}`))
	require.NoError(t, err)
	assert.Equal(t, []bool{true, true, false, true},
		[]bool{c.Destinations[0].IsSite, c.Destinations[1].IsSite, c.Destinations[2].IsSite, c.Destinations[3].IsSite})
}
