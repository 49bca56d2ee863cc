package api

import "time"

// Status is the state of a node. Accepted, Duplicates and Delivered are totals since
// the data directory was created.
type Status struct {
	Role          string  `json:"role"`
	Name          string  `json:"name"`
	Version       string  `json:"version"`
	UptimeSeconds float64 `json:"uptime_seconds"`
	// Time is the node's current time. A client such as the dashboard uses it to compute countdowns, because the
	// client's own clock may differ.
	Time time.Time `json:"time"`
	// ReadOnly is set if the request was made with the read-only token.
	ReadOnly bool `json:"read_only"`

	Retry      Retry  `json:"retry"`
	Accepted   uint64 `json:"accepted"`
	Duplicates uint64 `json:"duplicates"`
	// Dead counts all dead letters on the node, including any that belong to no destination.
	Dead         uint64        `json:"dead"`
	Storage      Storage       `json:"storage"`
	Dedupe       *Dedupe       `json:"dedupe,omitempty"` // nil unless the node has a sink
	Destinations []Destination `json:"destinations"`
	Sources      []Source      `json:"sources,omitempty"`
	Transfers    []Transfer    `json:"transfers,omitempty"` // the files that are on their way
	Inbound      []Inbound     `json:"inbound,omitempty"`
	Origins      []Origin      `json:"origins"`
	SiteHealth   *SiteHealth   `json:"site_health,omitempty"` // set on a node that has invited a site
	// Warnings lists other problems that an operator should know about. Each entry describes a problem and says what to
	// do.
	Warnings []string `json:"warnings"`
	Refusals Refusals `json:"refusals"`
}

// Inbound counts the requests that one inbound webhook has refused since the node started.
type Inbound struct {
	Name          string    `json:"name"`
	Refused       uint64    `json:"refused"`
	LastError     string    `json:"last_error,omitempty"`
	LastRefusedAt time.Time `json:"last_refused_at,omitzero"`
}

// Retry says whether the node retries failed sends. An operator changes this with `relay retry on` and `relay retry
// off`.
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
	Store     string `json:"store"`   // where the claims are kept: "redis" or "embedded"
	Pending   uint64 `json:"pending"` // records that dedupe has not checked yet
	Evicted   uint64 `json:"evicted"` // how many claims the store dropped before they were due to expire
	Shortened bool   `json:"window_shortened"`
	LastError string `json:"last_error,omitempty"`
}

// Destination is the state of one destination.
type Destination struct {
	Name   string `json:"name"`
	Kind   string `json:"kind"`   // such as "relay", "sites", "webhook" or "dir"
	Target string `json:"target"` // the address or path that the destination sends to, without secrets
	// State says whether the destination is sending. It is "ready", "backoff", "waiting", "held" or "paused".
	State string `json:"state"`
	// Cause says in plain words why messages are not being sent. NextStep says what happens next, or what the operator
	// should do. Both are empty when no message is waiting.
	Cause    string `json:"cause,omitempty"`
	NextStep string `json:"next_step,omitempty"`
	// Stuck is set if a fault is keeping messages from being sent. It is not set for an intended wait, such as a pause,
	// a delay, a rate limit or a send_when condition. Nor is it set while an answer is slow but has not timed out.
	Stuck        bool `json:"stuck"`
	RetryEnabled bool `json:"retry_enabled"`

	// Pending counts the messages that are not yet delivered, forwarded or dead. It includes parked messages.
	Pending      uint64 `json:"pending"`
	PendingBytes uint64 `json:"pending_bytes"`
	// Retrying counts the parked messages that wait for their next attempt, for an earlier message with the same key,
	// or for another node's dedupe claim.
	Retrying  uint64 `json:"retrying"`
	Delayed   uint64 `json:"delayed"`
	Dead      uint64 `json:"dead"`
	Delivered uint64 `json:"delivered"`
	WireBytes uint64 `json:"wire_bytes"` // bytes sent and received since the node started

	Link // Link's fields are all zero unless the destination is another node.

	// DeadBytes is the total size of the dead letters' payloads. These bytes count toward the limit max_pending_bytes.
	DeadBytes uint64 `json:"dead_bytes"`
	// StoredBytes is the space that the destination's backlog, parked messages, dead letters and index take in the data
	// directory. A message that waits for several destinations is counted in full at each of those destinations.
	StoredBytes     uint64 `json:"stored_bytes"`
	MaxPendingBytes uint64 `json:"max_pending_bytes"` // the limit on the backlog; zero means no limit
	// DropsOldest is set if the destination has when_full: drop_oldest. Dropped counts the messages and dead letters
	// that it has dropped for that reason.
	DropsOldest bool   `json:"drops_oldest"`
	Dropped     uint64 `json:"dropped"`
	// Full is set while the node refuses new messages for this destination with HTTP 503. It gives the reason, and how
	// to fix the problem.
	Full string `json:"full,omitempty"`
	// RefusesEverything is set while the destination's sink refuses every message, so that each message becomes a
	// dead letter.
	RefusesEverything bool `json:"refuses_everything"`

	OldestPendingSeconds float64    `json:"oldest_pending_seconds"`
	Failures             int        `json:"failures"` // how many sends have failed in a row
	NextAttemptAt        *time.Time `json:"next_attempt_at"`
	LastError            string     `json:"last_error"`
	Condition            Condition  `json:"condition"`

	Inbox *Inbox `json:"inbox,omitempty"` // set if the destination is an inbox
	// Sites is set if the destination sends to sites. In that case, the message counts in Destination count a message
	// once for each site that it goes to.
	Sites *Fleet `json:"sites,omitempty"`
}

// Inbox describes the activity of the workers, the programs that fetch messages from an inbox.
type Inbox struct {
	Leased    int        `json:"leased"`     // messages that workers have leased
	Fetching  int        `json:"fetching"`   // how many fetch requests are waiting for a message
	LastFetch *time.Time `json:"last_fetch"` // null if there has been no fetch since the node started
}

// Link is the state of a destination that is another relay.
type Link struct {
	Forwarded     uint64 `json:"forwarded"`      // messages that the receiver acknowledged but has not settled
	RemoteDead    uint64 `json:"remote_dead"`    // forwarded messages that are dead letters at the receiver
	RemoteDelayed uint64 `json:"remote_delayed"` // forwarded messages that wait for their delay at the receiver
	// OneCopy counts the forwarded messages that only the receiver still has, because this node deleted its own copy to
	// free disk space.
	OneCopy uint64 `json:"one_copy"`
	// ClockOffsetSeconds is how far the receiver's clock is ahead of this node's.
	ClockOffsetSeconds float64 `json:"clock_offset_seconds"`
	Superseded         uint64  `json:"superseded"`
	Carrier            string  `json:"carrier,omitempty"` // what the link runs on: "stream" or "post"
	Budget             *Budget `json:"budget,omitempty"`
	// Receive is set if this node is a site, and also receives messages from the node at the other end of this link.
	Receive *Receive `json:"receive,omitempty"`
}

// Budget shows how much is left of a destination's budget. A budget is a limit on the bytes of network traffic in a
// period, such as 200MiB/day.
type Budget struct {
	Bytes     uint64    `json:"bytes"`
	LeftBytes uint64    `json:"left_bytes"`
	RenewsAt  time.Time `json:"renews_at"`
}

// ClockOffset rounds d, the difference between two nodes' clocks, to whole seconds. It returns 0 for a difference under
// two seconds, because network latency alone could cause such a difference.
func ClockOffset(d time.Duration) float64 {
	if d.Abs() < 2*time.Second {
		return 0
	}
	return d.Round(time.Second).Seconds()
}

// Condition is the latest result of checking a destination's conditions, which start or stop its sending.
type Condition struct {
	Holds  bool   `json:"holds"`
	Detail string `json:"detail"`
}

// Origin is the state of another node that sends messages to this node.
type Origin struct {
	Name      string    `json:"name"`
	LastHeard time.Time `json:"last_heard"`
	// Backlog is how many messages the sending node still had to send, when this node last heard from it.
	Backlog uint64 `json:"backlog"`
	// State is "active" if the sending node sent messages in the last minute. It is "silent" if that node has missed
	// three heartbeats, the regular signals that show it is alive. Otherwise it is "quiet".
	State            string  `json:"state"`
	HeartbeatSeconds float64 `json:"heartbeat_seconds"`
	// ClockOffsetSeconds is how far the sender's clock is ahead of this node's.
	ClockOffsetSeconds float64 `json:"clock_offset_seconds"`
}
