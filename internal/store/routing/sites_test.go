package routing

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/envelope"
)

type roster []string

func (r roster) Has(site string) bool { return slices.Contains(r, site) }

func TestWhereAMessageGoesOnANodeWithSites(t *testing.T) {
	table := Table{
		{Destination: "shops", Topics: []string{"prices", "commands"}, Sites: roster{"a", "b"}},
		{Destination: "archive", Topics: []string{"prices", "sales"}, Sink: true},
		{Destination: "up", Topics: []string{"orders"}},
	}
	routes := func(table Table, envelopes ...envelope.Envelope) (all [][]string) {
		entry := table.Pack(nil, envelopes)[0]
		for i := range envelopes {
			var names []string
			for _, r := range entry.Routes {
				if IsDestination(r.Destination) && r.Has(i) {
					names = append(names, r.Destination)
				}
			}
			all = append(all, names)
		}
		return all
	}
	assert.Equal(t, [][]string{
		{"shops", "archive"},
		{"shops:b", "archive"},
		{"shops:a"},
		{"archive", Unrouted},
		{"up"},
	}, routes(table,
		envelope.Envelope{Topic: "prices", Origin: "hq"},
		envelope.Envelope{Topic: "prices", Origin: "hq", To: "b"},
		envelope.Envelope{Topic: "commands", Origin: "hq", To: "a"},
		envelope.Envelope{Topic: "prices", Origin: "hq", To: "nobody"},
		envelope.Envelope{Topic: "orders", Origin: "hq", To: "beyond"},
	))
	assert.Equal(t, [][]string{{"archive"}, {Unrouted}}, routes(table.From(table.Classify(Sender{Name: "a"})),
		envelope.Envelope{Topic: "prices", Origin: "a"},
		envelope.Envelope{Topic: "commands", Origin: "a/till", To: "b"},
	))
	assert.Equal(t, [][]string{{"shops", "archive"}, {"archive"}, {Unrouted}}, routes(table.Below("up"),
		envelope.Envelope{Topic: "prices", Origin: "above"},
		envelope.Envelope{Topic: "prices", Origin: "above", To: "this-node"},
		envelope.Envelope{Topic: "orders", Origin: "above"},
	))
}
