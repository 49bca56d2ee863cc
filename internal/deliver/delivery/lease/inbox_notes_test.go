package lease

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/deliver/dispatch"
)

func TestANoteIsReadBackAsItWasWritten(t *testing.T) {
	now := time.UnixMilli(5_000_000)
	all := []dispatch.Saved{
		{Home: 901, Position: 900, Attempts: 1, Leased: true, LeaseID: math.MaxUint64, Ends: now.Add(time.Hour)},
		{Home: 3, Ref: 7, Attempts: 4, Leased: true, LeaseID: 1, Ends: now.Add(time.Second), InBatch: true},
		{Position: 5000, Sampled: true, Alone: true},
	}
	note := encodeNote(all, now)
	assert.Equal(t, all, decodeNote(note, now.Add(time.Minute)))
	assert.Equal(t, all[:2], decodeNote(note[:len(note)-1], now))

	earlier := now.Add(-24 * time.Hour)
	assert.Equal(t, earlier.Add(time.Hour), decodeNote(note, earlier)[0].Ends, "the clock has gone back")
}
