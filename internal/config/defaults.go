package config

import (
	"log/slog"
	"time"

	"github.com/relay/relay/internal/api"
)

const day = 24 * time.Hour

// Default returns the default config of a role. The config has no data directory and no destination, so the caller must
// set DataDir and call AddDestination.
func Default(role Role) *Config {
	c := &Config{
		Role:    role,
		Admin:   Admin{Remote: api.RemoteOff},
		Storage: Storage{MaxBytes: 10 * GiB, MinFree: 256 * MiB, Retain: time.Hour, History: 7 * day},
		Limits:  Limits{MessageBytes: 8 * MiB, BatchBytes: 32 * MiB, InFlightBytes: 64 * MiB},
		Retry:   Retry{Enabled: true, Initial: time.Second, Max: 30 * time.Second, Multiplier: 2, Jitter: 0.2},
		Health:  Health{Interval: time.Second, Timeout: 5 * time.Second},
		Dedupe:  Dedupe{TTL: day, MaxMemory: GiB},
		Log:     Log{Format: "text", Level: slog.LevelInfo},
		Loop:    Loop{WatchEvery: time.Second, StallAfter: 2 * time.Second},
	}
	c.Listen, c.Admin.Listen = role.addresses()
	return c
}

func (r Role) addresses() (listen, admin string) {
	if r == Secondary {
		return "127.0.0.1:7080", "127.0.0.1:7081"
	}
	return "127.0.0.1:7070", "127.0.0.1:7071"
}

// newDestination returns a destination with default settings. The defaults for retry, health and the TLS CA come from
// c.
func (c *Config) newDestination() Destination {
	return Destination{
		Name:     DefaultName,
		Topics:   []string{"*"},
		Retry:    c.Retry,
		Health:   c.Health,
		TLS:      ClientTLS{CA: c.TLS.CA},
		Timeout:  10 * time.Second,
		WhenFull: Refuse,
		Link:     Link{ResendAfter: 10 * time.Minute, Keep: KeepAll, Carrier: CarrierStream},
		Webhook:  Webhook{Concurrency: 32, DeadOn: []int{400, 413, 415, 422}, OnDead: HoldKey},
	}
}
