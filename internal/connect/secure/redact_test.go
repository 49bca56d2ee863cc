package secure

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRedact(t *testing.T) {
	for raw, want := range map[string]string{
		"https://secret@hq:7080/secret?secret#secret": "https://hq:7080",
		"redis://:secret@[::1]:6379/0":                "redis://[::1]:6379",
		"https://hooks.example/secret@secret":         "https://hooks.example",
		"https://sec/ret@hq":                          "https://(hidden)",
		"https://a:secret%@hq":                        "(hidden URL)",
		"secret":                                      "(hidden URL)",
	} {
		assert.Equal(t, want, Redact(raw))
	}
}

func TestScrubKeepsTheCauseAndDropsTheURL(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://secret@127.0.0.1:0/secret", nil)
	require.NoError(t, err)
	_, err = http.DefaultClient.Do(r)

	err = Scrub(fmt.Errorf("send: %w", err))
	assert.EqualError(t, err, "send: context canceled")
	assert.ErrorIs(t, err, context.Canceled)

	_, err = http.NewRequest(http.MethodGet, "https://user:secret", nil)
	assert.EqualError(t, Scrub(err), "not a valid URL")
	assert.NoError(t, Scrub(nil))
}
