package mqttconn

import (
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
)

func TestFiltersOverlapPatterns(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"tele/#", "*"}:            true,
		{"tele/#", "tele"}:         true,
		{"tele/#", "cmd/*"}:        false,
		{"+/temp", "*/temp"}:       true,
		{"+/temp", "a/b/temp"}:     false,
		{"#", "$SYS/*"}:            false,
		{"$share/g/tele/+", "t*a"}: true,
	} {
		assert.Equal(t, want, Overlaps(pair[0], pair[1]), pair)
	}
	assert.True(t, Covers("a/#", "a/+/c"))
	assert.False(t, Covers("a/+", "a/#"))
}

func TestUserPropertiesKeepTheirCaseOrderAndRepeats(t *testing.T) {
	for _, properties := range [][]packets.User{
		{{Key: "a", Value: "1"}, {Key: "b", Value: "2"}},
		{{Key: "b", Value: "2"}, {Key: "a", Value: "1"}},
		{{Key: "Unit", Value: " °C "}, {Key: "Unit", Value: ""}, {Key: "two words", Value: `"`}},
		{{Key: "mqtt-retain", Value: "true"}},
	} {
		e := envelope.Envelope{ID: "1", Origin: "ship", Time: envelope.Now()}
		Fill(&e, &Message{Topic: "t", Properties: &packets.Properties{User: properties}})
		require.NoError(t, e.Validate())
		m, err := MessageOf(&e, time.Now())
		require.NoError(t, err)
		assert.Equal(t, properties, m.Properties.User)
		assert.False(t, m.Retain)
	}
}
