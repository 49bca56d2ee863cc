package api

import "time"

// Sites lists the sites that this node has invited. It also includes a site whose invite was revoked, as long as this
// node keeps a queue for that site. The sites in trouble come first.
type Sites struct {
	Sites []Site `json:"sites"`
}

// A Site is the state of one invited relay. Its counts are totals over all
// destinations that send to the site.
type Site struct {
	Name         string     `json:"name"`
	Invited      bool       `json:"invited"`      // false once the site's invite is revoked
	Connected    bool       `json:"connected"`    // set while the site has a connection open to receive messages
	Silent       bool       `json:"silent"`       // set if the site has missed three heartbeats
	LastHeard    *time.Time `json:"last_heard"`   // null if the site has never been heard from
	Receive      []string   `json:"receive"`      // the topics that the site asks for; null if not yet known
	Destinations []string   `json:"destinations"` // the destinations that keep a queue for the site

	// Backlog is how many messages the site still had to send to this node, as of the site's last report.
	Backlog    uint64 `json:"backlog"`
	Pending    uint64 `json:"pending"` // messages that wait here for the site
	Forwarded  uint64 `json:"forwarded"`
	Delivered  uint64 `json:"delivered"`
	Dead       uint64 `json:"dead"`
	RemoteDead uint64 `json:"remote_dead"`

	// Cause says why messages for the site are not moving, and NextStep says what
	// happens next or what to do.
	Cause    string `json:"cause,omitempty"`
	NextStep string `json:"next_step,omitempty"`

	Health  *Health  `json:"health"`  // null if the site has sent no report
	Trouble []string `json:"trouble"` // the site's kinds of trouble, in the order of Troubles
}

// A Fleet gives the number of sites that one destination sends to, and how many of them are connected.
type Fleet struct {
	Count     int `json:"count"`
	Connected int `json:"connected"`
	// Awaited counts the sites that are not connected, and for which this node has pending or forwarded messages.
	Awaited int `json:"awaited"`
	// State is set if the destination has `keep: state`.
	State *Values `json:"state,omitempty"`
}

// Values counts the current values of a destination with `keep: state`.
type Values struct {
	Keys    uint64 `json:"keys"`    // the keys that have a value
	Deleted uint64 `json:"deleted"` // the deleted keys whose delete is still kept
	Bytes   uint64 `json:"bytes"`   // the size of the values' payloads
	// Unsettled counts the values and deletes that wait for a site that was known when they came, or that no site has
	// taken yet.
	Unsettled uint64 `json:"unsettled"`
}

// Receive is reported by a node that is a site. It describes the connections (streams) that the site opens to receive
// messages from its secondaries.
type Receive struct {
	Topics    []string `json:"topics"`
	Connected int      `json:"connected"` // how many secondaries the site is connected to
	// LastError gives the latest error for each secondary to which the site could not open a stream.
	LastError string `json:"last_error,omitempty"`
}
