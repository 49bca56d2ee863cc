package duration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour, "36500d": longest,
	} {
		got, ok := Parse(text)
		assert.True(t, ok, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "5", "d", "-1s", "-1d", "1d-1h", "1h2d", "1d1d", "36500d1s", "9999999999d"} {
		_, ok := Parse(text)
		assert.False(t, ok, text)
	}
}
