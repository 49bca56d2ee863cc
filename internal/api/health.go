package api

import "time"

// Health is what a site last reported about itself. It holds no payload and no secret.
type Health struct {
	At      time.Time `json:"at,omitzero"` // when head office got the report, by head office's clock
	Version string    `json:"version"`
	// Full is set if the site refuses new messages for at least one destination, because it has no room or because its
	// disk fails.
	Full  bool    `json:"full"`
	Dead  uint64  `json:"dead"` // how many dead letters the site holds
	Stuck []Stuck `json:"stuck"`

	StorageBytes uint64 `json:"storage_bytes"` // the size of the site's data directory
	MaxBytes     uint64 `json:"max_bytes"`     // the site's setting storage.max_bytes
	FreeBytes    uint64 `json:"free_bytes"`    // the free space on the volume of the data directory

	Remote string `json:"remote"` // the site's setting admin.remote
}

// Stuck names a destination of a site at which a fault keeps messages from being sent.
type Stuck struct {
	Destination string `json:"destination"`
	Cause       string `json:"cause"`
}

// The values of the setting admin.remote. They say what head office may do at a site.
const (
	RemoteOff   = "off"
	RemoteRead  = "read"
	RemoteWrite = "write"
)

// The kinds of trouble that a site can have.
const (
	TroubleFull    = "full"    // the site refuses new messages
	TroubleStuck   = "stuck"   // one of the site's destinations is stuck
	TroubleSilent  = "silent"  // the site has missed three heartbeats
	TroubleDead    = "dead"    // the site holds dead letters, or head office holds some for the site
	TroubleAwaited = "awaited" // the site is not connected, and messages wait for it
	TroubleOld     = "old"     // the site runs an older release than head office
)

// Troubles returns every kind of trouble, the most urgent first.
func Troubles() []string {
	return []string{TroubleFull, TroubleStuck, TroubleSilent, TroubleDead, TroubleAwaited, TroubleOld}
}

// SiteHealth counts a head office's invited sites by what they last reported. One site can count in several fields.
type SiteHealth struct {
	Full       int `json:"full"`
	Stuck      int `json:"stuck"`
	Dead       int `json:"dead"` // sites that hold dead letters
	Old        int `json:"old"`
	Unreported int `json:"unreported"` // sites that have sent no report
}
