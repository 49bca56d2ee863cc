package api

import (
	"time"

	"github.com/relay/relay/envelope"
)

// The states of a message at a destination.
const (
	Pending   = "pending"
	Retrying  = "retrying"
	Delayed   = "delayed"
	Dead      = "dead"
	Delivered = "delivered"
	Duplicate = "duplicate"

	Forwarded  = "forwarded"  // another relay has the message, and has not settled it
	Discarded  = "discarded"  // the message was forwarded, and then discarded
	Superseded = "superseded" // a newer message with the same key replaced the message
)

// The reasons for a dead letter.
const (
	Refused  = "refused"
	Conflict = "conflict"
	Expired  = "expired"
	Stopped  = "stopped"
	Unrouted = "unrouted"
	TooLarge = "too_large"
	Attempts = "attempts"
	Loop     = "loop"
)

// The reasons for which a parked message waits, other than its own timer.
const (
	BehindKey = "key"
	OnClaim   = "claim"
)

// States returns all the states.
func States() []string {
	return []string{Pending, Retrying, Delayed, Dead, Forwarded, Delivered, Duplicate, Discarded, Superseded}
}

// DeadReasons returns all the reasons for a dead letter.
func DeadReasons() []string {
	return []string{Refused, Conflict, Expired, Stopped, Unrouted, TooLarge, Attempts, Loop}
}

// A Filter picks messages. A zero field picks all, and Topic may use *.
type Filter struct {
	Ref         string    `json:"ref,omitempty"` // a Message's Ref, to pick only that message
	ID          string    `json:"id,omitempty"`
	Key         string    `json:"key,omitempty"`
	Topic       string    `json:"topic,omitempty"`
	Origin      string    `json:"origin,omitempty"`
	Destination string    `json:"destination,omitempty"`
	Site        string    `json:"site,omitempty"`
	State       string    `json:"state,omitempty"`
	Reason      string    `json:"reason,omitempty"`
	Error       string    `json:"error,omitempty"` // equals the whole LastError of a parked message
	Reply       string    `json:"reply,omitempty"` // equals the whole Reply of a parked message
	Since       time.Time `json:"since,omitzero"`  // accepted at or after this time
	Before      time.Time `json:"before,omitzero"` // accepted before this time
}

// A Selection is the messages that a replay or a discard is for: a filter, or all.
type Selection struct {
	Filter
	All    bool   `json:"all,omitempty"`
	DryRun bool   `json:"dry_run,omitempty"`
	AsOf   string `json:"as_of,omitempty"` // the AsOf of an earlier dry run's Result
}

// A Query is one page of a search.
type Query struct {
	Filter
	Limit   int
	After   string // the Next of the previous page
	Details bool   // fill in Envelope and History; the page may then end early, to bound its size
	Brief   bool   // Message.Attempts may leave out attempts that only the history records
}

// A Page is the messages that a search found: oldest first.
type Page struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next"` // empty on the last page
}

// A Message is the state of one message at one destination.
type Message struct {
	Ref         string    `json:"ref"` // identifies the message at this destination, in every state
	ID          string    `json:"id"`
	Topic       string    `json:"topic"`
	Origin      string    `json:"origin"`
	Key         string    `json:"key,omitempty"`
	Time        time.Time `json:"time"`
	Bytes       int       `json:"bytes"`
	Destination string    `json:"destination"`
	Site        string    `json:"site,omitempty"` // set if the destination has sites
	State       string    `json:"state"`
	Attempts    int       `json:"attempts"`
	// Reason is why the message is a dead letter, or BehindKey or OnClaim if the
	// message waits for those.
	Reason        string     `json:"reason"`
	Remote        *Remote    `json:"remote,omitempty"` // set for a forwarded message
	LastError     string     `json:"last_error,omitempty"`
	Reply         string     `json:"reply,omitempty"` // the start of the webhook's reply that made a dead letter
	NextAttemptAt *time.Time `json:"next_attempt_at,omitempty"`
	History       []Attempt  `json:"history,omitempty"`

	PayloadDropped bool               `json:"payload_dropped,omitempty"` // only the webhook's history is left
	Envelope       *envelope.Envelope `json:"-"`
	Node           string             `json:"-"` // the name of the node that has the message, for exported lines
}

// Remote is the state of a forwarded message at the receiving relay, according to the
// last receipt.
type Remote struct {
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
}

// An Attempt is one call to a webhook.
type Attempt struct {
	Time   time.Time `json:"time"`
	Status int       `json:"status"`          // zero if there was no reply
	Reply  string    `json:"reply,omitempty"` // the first KiB of the reply
	Error  string    `json:"error,omitempty"`
}
