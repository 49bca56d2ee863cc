package api

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/envelope"
)

func TestAClockOffsetLeavesOutWhatMayBeLatency(t *testing.T) {
	for d, want := range map[time.Duration]float64{
		0:                        0,
		1999 * time.Millisecond:  0,
		-1999 * time.Millisecond: 0,
		2 * time.Second:          2,
		-2600 * time.Millisecond: -3,
		2 * time.Hour:            7200,
	} {
		assert.Equal(t, want, ClockOffset(d), d)
	}
}

func TestAReceiptCarriesEveryReasonForADeadLetter(t *testing.T) {
	for _, reason := range []string{Refused, Conflict, Expired, Stopped, Unrouted, TooLarge, Attempts, Loop} {
		got, dead := envelope.Dead(reason).Dead()
		assert.True(t, dead)
		assert.Equal(t, reason, got)
	}
}
