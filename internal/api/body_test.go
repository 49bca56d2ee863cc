package api

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDecodeBody(t *testing.T) {
	var v struct {
		Names []string `json:"names"`
	}
	require.NoError(t, DecodeBody([]byte("\ufeff {\"names\": [\"a\"]}\r\n"), &v))
	require.NoError(t, DecodeBody([]byte("\n"), &v))
	assert.Equal(t, []string{"a"}, v.Names)
	for body, cause := range map[string]string{
		`null`:         "not a JSON object",
		`{"names": 1}`: `"names" must be a list, not this number`,
		`{"name": []}`: `unknown field "name"`,
		`{} x`:         "goes on",
	} {
		assert.ErrorContains(t, DecodeBody([]byte(body), &v), cause)
	}
}
