package api

import "time"

// Status is the state of a node. Accepted, Duplicates and Delivered are totals since
// the data directory was created.
type Status struct {
	Role          string  `json:"role"`
	Name          string  `json:"name"`
	Version       string  `json:"version"`
	UptimeSeconds float64 `json:"uptime_seconds"`
	// Time is the node's current time. A viewer computes countdowns from it, and not
	// from its own clock.
	Time time.Time `json:"time"`
	// ReadOnly is set if the request was made with the read-only token.
	ReadOnly bool `json:"read_only"`

	Retry        Retry         `json:"retry"`
	Accepted     uint64        `json:"accepted"`
	Duplicates   uint64        `json:"duplicates"`
	Dead         uint64        `json:"dead"` // includes dead letters that belong to no destination
	Storage      Storage       `json:"storage"`
	Dedupe       *Dedupe       `json:"dedupe,omitempty"` // set on a node that has a sink
	Destinations []Destination `json:"destinations"`
	Sources      []Source      `json:"sources,omitempty"`
	Origins      []Origin      `json:"origins"`
	// Warnings are what else an operator should know, each a sentence with its next step.
	Warnings []string `json:"warnings"`
}

// Retry is the retry switch.
type Retry struct {
	Enabled bool `json:"enabled"`
}

// Storage is the state of the data directory.
type Storage struct {
	Bytes     int64  `json:"bytes"`
	MaxBytes  int64  `json:"max_bytes"`
	FreeBytes int64  `json:"free_bytes"`
	Full      bool   `json:"full"`
	Damaged   int    `json:"damaged"`
	Error     string `json:"error,omitempty"` // why the node is not accepting messages

	RetainSeconds float64 `json:"retain_seconds"` // how long a delivered message is kept, if there is room
}

// Dedupe is the state of the dedupe store.
type Dedupe struct {
	Store     string `json:"store"`   // "redis" or "embedded"
	Pending   uint64 `json:"pending"` // records that dedupe has not checked yet
	Evicted   uint64 `json:"evicted"` // keys that the store dropped before their TTL
	Shortened bool   `json:"window_shortened"`
	LastError string `json:"last_error,omitempty"`
}

// Destination is the state of one destination.
type Destination struct {
	Name   string `json:"name"`
	Kind   string `json:"kind"`   // "relay", "sites", "webhook", "inbox", "redis", "postgres", "file" or "stdout"
	Target string `json:"target"` // where the destination sends, without secrets
	State  string `json:"state"`  // "ready", "backoff", "waiting", "held" or "paused"
	// Cause says in plain words why messages are not moving, and NextStep what happens next or
	// what to do. Both are empty when nothing waits.
	Cause    string `json:"cause,omitempty"`
	NextStep string `json:"next_step,omitempty"`
	// Stuck is set if the cause is a fault. It is not set for a configured wait, such
	// as a pause, a delay, a rate or send_when, nor for a slow answer that is within
	// its timeout.
	Stuck        bool `json:"stuck"`
	RetryEnabled bool `json:"retry_enabled"`

	Pending      uint64 `json:"pending"` // messages not yet delivered, forwarded or dead, parked ones included
	PendingBytes uint64 `json:"pending_bytes"`
	// messages that wait on their own timer, their key or another node's claim
	Retrying  uint64 `json:"retrying"`
	Delayed   uint64 `json:"delayed"`
	Dead      uint64 `json:"dead"`
	Delivered uint64 `json:"delivered"`
	WireBytes uint64 `json:"wire_bytes"` // bytes sent and received since the node started

	Link // all zero unless the destination is another relay

	DeadBytes uint64 `json:"dead_bytes"` // the dead letters' payloads, which count toward max_pending_bytes
	// StoredBytes is the space that the destination's backlog, parked messages, dead
	// letters and index take in the data directory. A message that waits for several
	// destinations counts for each.
	StoredBytes     uint64 `json:"stored_bytes"`
	MaxPendingBytes uint64 `json:"max_pending_bytes"` // zero: no limit
	// Full says why new messages for the destination get a 503, and how to fix that.
	// It is empty while they are accepted.
	Full string `json:"full,omitempty"`
	// RefusesEverything is set while a webhook turns every message into a dead letter.
	RefusesEverything bool `json:"refuses_everything"`

	OldestPendingSeconds float64    `json:"oldest_pending_seconds"`
	Failures             int        `json:"failures"` // consecutive failures
	NextAttemptAt        *time.Time `json:"next_attempt_at"`
	LastError            string     `json:"last_error"`
	Condition            Condition  `json:"condition"`

	Inbox *Inbox `json:"inbox,omitempty"` // set if the destination is an inbox
	// Sites is set if the destination has sites. The counts above then count a message
	// once for each site.
	Sites *Fleet `json:"sites,omitempty"`
}

// Inbox is what an inbox's workers are doing.
type Inbox struct {
	Leased    int        `json:"leased"`     // messages that workers have leased
	Fetching  int        `json:"fetching"`   // fetches that wait for a message
	LastFetch *time.Time `json:"last_fetch"` // null if there has been no fetch since the node started
}

// Link is the state of a destination that is another relay.
type Link struct {
	Forwarded     uint64 `json:"forwarded"`      // messages that the receiver acknowledged but has not settled
	RemoteDead    uint64 `json:"remote_dead"`    // forwarded messages that are dead letters at the receiver
	RemoteDelayed uint64 `json:"remote_delayed"` // forwarded messages that wait for their delay at the receiver
	OneCopy       uint64 `json:"one_copy"`       // forwarded messages whose local copy was dropped to make room
	// ClockOffsetSeconds is how far the receiver's clock is ahead of this node's.
	ClockOffsetSeconds float64  `json:"clock_offset_seconds"`
	Superseded         uint64   `json:"superseded"`
	Carrier            string   `json:"carrier,omitempty"` // "stream" or "post"
	Budget             *Budget  `json:"budget,omitempty"`
	Receive            *Receive `json:"receive,omitempty"` // set if this node is a site of the receiving relay
}

// Budget is the state of a destination's budget, in wire bytes.
type Budget struct {
	Bytes     uint64    `json:"bytes"`
	LeftBytes uint64    `json:"left_bytes"`
	RenewsAt  time.Time `json:"renews_at"`
}

// ClockOffset returns the difference between two clocks in whole seconds. One under two seconds
// may be only the link's latency, and counts as none.
func ClockOffset(d time.Duration) float64 {
	if d.Abs() < 2*time.Second {
		return 0
	}
	return d.Round(time.Second).Seconds()
}

// Condition is what a destination's checks last found.
type Condition struct {
	Holds  bool   `json:"holds"`
	Detail string `json:"detail"`
}

// Origin is a relay that sends to this one.
type Origin struct {
	Name      string    `json:"name"`
	LastHeard time.Time `json:"last_heard"`
	Backlog   uint64    `json:"backlog"` // how many messages the sender still had at LastHeard
	// State is "active" if the sender sent messages in the last minute, and "silent"
	// if it has missed three heartbeats. Otherwise it is "quiet".
	State            string  `json:"state"`
	HeartbeatSeconds float64 `json:"heartbeat_seconds"`
	// ClockOffsetSeconds is how far the sender's clock is ahead of this node's.
	ClockOffsetSeconds float64 `json:"clock_offset_seconds"`
}
