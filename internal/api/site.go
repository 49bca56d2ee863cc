package api

import "time"

// Sites are the relays that this one has invited, and the revoked ones for which it still keeps a queue.
type Sites struct {
	Sites []Site `json:"sites"`
}

// A Site is the state of one invited relay. Its counts are totals over all
// destinations that send to the site.
type Site struct {
	Name         string     `json:"name"`
	Invited      bool       `json:"invited"`      // false once the invite is revoked
	Connected    bool       `json:"connected"`    // the site has a stream open to receive on
	LastHeard    *time.Time `json:"last_heard"`   // null if the site has never been heard from
	Receive      []string   `json:"receive"`      // the topics that the site asks for; null if not yet known
	Destinations []string   `json:"destinations"` // the destinations that keep a queue for the site

	Backlog    uint64 `json:"backlog"` // messages that were waiting at the site when it last sent
	Pending    uint64 `json:"pending"` // messages that wait here for the site
	Forwarded  uint64 `json:"forwarded"`
	Delivered  uint64 `json:"delivered"`
	Dead       uint64 `json:"dead"`
	RemoteDead uint64 `json:"remote_dead"`

	// Cause says why messages for the site are not moving, and NextStep says what
	// happens next or what to do.
	Cause    string `json:"cause,omitempty"`
	NextStep string `json:"next_step,omitempty"`
}

// A Fleet counts the sites of one destination.
type Fleet struct {
	Count     int `json:"count"`
	Connected int `json:"connected"`
	Awaited   int `json:"awaited"` // sites that are not connected, and have pending or forwarded messages
}

// Receive is the state of the streams on which a site receives.
type Receive struct {
	Topics    []string `json:"topics"`
	Connected int      `json:"connected"`            // how many secondaries the site has a stream to
	LastError string   `json:"last_error,omitempty"` // the error of each address whose stream could not be opened
}
