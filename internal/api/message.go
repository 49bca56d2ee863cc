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

	Forwarded  = "forwarded"  // another relay has it, and has not settled it
	Discarded  = "discarded"  // after it was forwarded
	Superseded = "superseded" // by a newer message of its key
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
	Ref         string    `json:"ref,omitempty"` // a Message's, which picks that one alone
	ID          string    `json:"id,omitempty"`
	Key         string    `json:"key,omitempty"`
	Topic       string    `json:"topic,omitempty"`
	Origin      string    `json:"origin,omitempty"`
	Destination string    `json:"destination,omitempty"`
	Site        string    `json:"site,omitempty"`
	State       string    `json:"state,omitempty"`
	Reason      string    `json:"reason,omitempty"`
	Error       string    `json:"error,omitempty"` // a parked message's whole LastError
	Reply       string    `json:"reply,omitempty"` // and its whole Reply
	Since       time.Time `json:"since,omitzero"`  // accepted at or after
	Before      time.Time `json:"before,omitzero"` // accepted before
}

// A Selection is the messages that a replay or a discard is for: a filter, or all.
type Selection struct {
	Filter
	All    bool   `json:"all,omitempty"`
	DryRun bool   `json:"dry_run,omitempty"`
	AsOf   string `json:"as_of,omitempty"` // from a dry run's Result
}

// A Query is one page of a search.
type Query struct {
	Filter
	Limit   int
	After   string // the Next of the page before
	Details bool   // fill in Envelope and History; the page may then end early, to bound its size
	Brief   bool   // Attempts may leave out those that only the history knows of
}

// A Page is the messages that a search found: oldest first.
type Page struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next"` // empty on the last page
}

// A Message is the state of one message at one destination.
type Message struct {
	Ref           string     `json:"ref"` // names this record at this destination, whatever becomes of it
	ID            string     `json:"id"`
	Topic         string     `json:"topic"`
	Origin        string     `json:"origin"`
	Key           string     `json:"key,omitempty"`
	Time          time.Time  `json:"time"`
	Bytes         int        `json:"bytes"`
	Destination   string     `json:"destination"`
	Site          string     `json:"site,omitempty"` // if the destination has sites
	State         string     `json:"state"`
	Attempts      int        `json:"attempts"`
	Reason        string     `json:"reason"`           // of a dead letter; else "key" or "claim" for one that waits on those
	Remote        *Remote    `json:"remote,omitempty"` // of a forwarded one
	LastError     string     `json:"last_error,omitempty"`
	Reply         string     `json:"reply,omitempty"` // the start of the webhook's, if that made it a dead letter
	NextAttemptAt *time.Time `json:"next_attempt_at,omitempty"`
	History       []Attempt  `json:"history,omitempty"`

	PayloadDropped bool               `json:"payload_dropped,omitempty"` // only a webhook's history still tells of it
	Envelope       *envelope.Envelope `json:"-"`
	Node           string             `json:"-"` // the node that has it, as an exported line names it
}

// Remote is the state of a forwarded message at the far end, as of the last receipt.
type Remote struct {
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
}

// An Attempt is one call to a webhook.
type Attempt struct {
	Time   time.Time `json:"time"`
	Status int       `json:"status"`          // zero if there was no reply
	Reply  string    `json:"reply,omitempty"` // its first KiB
	Error  string    `json:"error,omitempty"`
}
