package delivery

import (
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
)

// Settings are all that an engine is told, at the start and at each reload.
type Settings struct {
	// Destinations whose *Spec is the one in force go on undisturbed.
	Destinations []*driver.Spec
	RetryEnabled bool
	Heartbeat    time.Duration
}
