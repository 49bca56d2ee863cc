package driver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/deliver/operate"
)

func TestAStateIsReadBackAsItWasWritten(t *testing.T) {
	full := State{
		Paused:    true,
		NotBefore: time.UnixMilli(5000),
		Asked:     time.Minute,
		Losses:    operate.Losses{NotRetained: time.UnixMilli(7000)},
	}
	for _, s := range []State{{}, full} {
		assert.Equal(t, s, DecodeState(s.Encode()))
		assert.Equal(t, s, DecodeState(append(s.Encode(), 1)), "a later format may add to the end")
	}
	assert.Zero(t, DecodeState(nil))
}

func TestAClockThatHasGoneBackDoesNotLengthenARetryAfter(t *testing.T) {
	s := State{NotBefore: time.Now().Add(time.Hour), Asked: time.Minute}
	assert.Equal(t, time.Minute, s.Wait())
}
