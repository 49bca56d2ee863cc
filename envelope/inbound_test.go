package envelope_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
)

func TestInboundHeadersSurviveABlockAndALine(t *testing.T) {
	e := envelope.Envelope{ID: "1", Topic: "t", Origin: "o", Time: time.UnixMilli(1).UTC(), Data: []byte("x")}
	assert.Empty(t, e.AppendOptions(nil))
	e.Headers = envelope.InboundHeaders(http.Header{
		"X-Hub-Signature-256":    {"sha256=00"},
		"X-Twice":                {"a", "b"},
		"X-Odd":                  {"caf\xe9\tnoir"},
		"X-Empty":                {""},
		"Connection":             {"close, x-hop"},
		"X-Hop":                  {"1"},
		"Authorization":          {"Bearer s"},
		"Cookie":                 {"c=1"},
		"Content-Type":           {"text/plain"},
		"X_http_method_override": {"DELETE"},
	})
	require.NoError(t, e.Validate())
	want := `{"headers":{"x-empty":"","x-hub-signature-256":"sha256=00","x-odd":"caf\ufffd\tnoir","x-twice":"a, b"}}`
	assert.JSONEq(t, want, string(e.AppendOptions(nil)))

	block, _ := envelope.Pack([]envelope.Envelope{e})
	unpacked, err := block.Unpack(nil)
	require.NoError(t, err)
	assert.Equal(t, e.Headers, unpacked[0].Headers)

	var parsed envelope.Envelope
	require.NoError(t, new(envelope.Parser).Parse(&parsed, e.AppendJSON(nil)))
	assert.Equal(t, e.Headers, parsed.Headers)
}

func TestALineCannotCarryAHeaderThatIsNeverKept(t *testing.T) {
	for _, header := range []string{
		`"Authorization":"x"`, `"host":"x"`, `"X-HTTP-Method-Override":"DELETE"`, `"":"x"`, `"x":"a\r\nb: c"`,
	} {
		line := `{"id":"1","topic":"t","data":1,"headers":{` + header + `}}`
		var e envelope.Envelope
		require.NoError(t, new(envelope.Parser).Parse(&e, []byte(line)))
		e.Origin = "o"
		assert.Error(t, e.Validate(), header)
	}
}
