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

	Forwarded  = "forwarded"  // the receiving node has the message, but no receipt has settled it yet
	Discarded  = "discarded"  // an operator discarded the message, here or at a receiver
	Superseded = "superseded" // a newer message with the same key replaced the message
)

// These are the reasons why a message can become a dead letter.
const (
	Refused  = "refused"
	Conflict = "conflict"
	Expired  = "expired"
	Stopped  = "stopped"
	Unrouted = "unrouted"
	TooLarge = "too_large"
	Attempts = "attempts"
	Loop     = "loop"
	// Forbidden means that the invite of the message's sender does not allow the message.
	Forbidden = "forbidden"
	// Incomplete is for the last part of a file whose other parts are missing or wrong.
	Incomplete = "incomplete"
)

// These are the reasons why a parked message waits, other than a delay or a retry timer. BehindKey means that the
// message waits for an earlier message with the same key. OnClaim means that another node holds the message's dedupe
// claim.
const (
	BehindKey = "key"
	OnClaim   = "claim"
)

// States returns every state that a message can have at a destination.
func States() []string {
	return []string{Pending, Retrying, Delayed, Dead, Forwarded, Delivered, Duplicate, Discarded, Superseded}
}

// DeadReasons returns all the reasons for a dead letter.
func DeadReasons() []string {
	return []string{Refused, Conflict, Expired, Stopped, Unrouted, TooLarge, Attempts, Loop, Forbidden, Incomplete}
}

// A Filter selects the messages that match all of its fields. A field with the zero value matches every message. Topic
// may contain the wildcard *.
type Filter struct {
	Ref         string `json:"ref,omitempty"` // if set, selects only the message whose Message.Ref has this value
	ID          string `json:"id,omitempty"`
	Key         string `json:"key,omitempty"`
	Topic       string `json:"topic,omitempty"`
	Origin      string `json:"origin,omitempty"`
	Destination string `json:"destination,omitempty"`
	Site        string `json:"site,omitempty"`
	State       string `json:"state,omitempty"`
	Reason      string `json:"reason,omitempty"`
	// Error selects the parked messages whose Message.LastError is exactly this text.
	Error string `json:"error,omitempty"`
	// Reply selects the parked messages whose Message.Reply (a webhook's answer) is exactly this text.
	Reply  string    `json:"reply,omitempty"`
	Since  time.Time `json:"since,omitzero"`  // selects messages accepted at or after this time
	Before time.Time `json:"before,omitzero"` // selects messages accepted before this time
}

// A Selection says which messages a replay or a discard applies to: the messages that match Filter, or every message if
// All is set.
type Selection struct {
	Filter
	All    bool `json:"all,omitempty"`
	DryRun bool `json:"dry_run,omitempty"`
	// AsOf, if set, is the token from an earlier dry run (Result.AsOf). Only the messages that the dry run counted are
	// then selected.
	AsOf string `json:"as_of,omitempty"`
}

// A Query asks for one page of the messages that match a filter.
type Query struct {
	Filter
	Limit int
	After string // where to continue: the Page.Next of the previous page, or "" for the first page
	// Details, if set, fills in each message's Envelope, History and Changes. To limit its size, the page may then have
	// fewer than Limit messages.
	Details bool
	// Brief, if set, saves the work of counting attempts in the stored history of webhook calls. Message.Attempts may
	// then be too low.
	Brief bool
}

// A Page is one page of the messages that a search found, oldest first.
type Page struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next"` // pass as Query.After to get the next page; empty on the last page
}

// A Message is the state of one message at one destination.
type Message struct {
	// Ref identifies this message at this destination. It stays the same when the message's state changes.
	Ref         string    `json:"ref"`
	ID          string    `json:"id"`
	Topic       string    `json:"topic"`
	Origin      string    `json:"origin"`
	Key         string    `json:"key,omitempty"`
	Time        time.Time `json:"time"`
	Bytes       int       `json:"bytes"`
	Destination string    `json:"destination"`
	Site        string    `json:"site,omitempty"` // the site's name, if the destination sends to sites
	State       string    `json:"state"`
	Attempts    int       `json:"attempts"`
	// Reason says why the message is a dead letter. For a parked message, it is BehindKey if the message waits for an
	// earlier message with the same key, or OnClaim if it waits for another node's dedupe claim.
	Reason string `json:"reason"`
	// Remote is the message's state at the receiving node. It is set only for a forwarded message.
	Remote    *Remote `json:"remote,omitempty"`
	LastError string  `json:"last_error,omitempty"`
	// Reply is the beginning of the webhook's response, if that response made the message a dead letter.
	Reply         string     `json:"reply,omitempty"`
	NextAttemptAt *time.Time `json:"next_attempt_at,omitempty"`
	History       []Attempt  `json:"history,omitempty"`
	// Changes lists who has replayed or discarded the message, or made it a dead letter, oldest first.
	Changes []Change `json:"changes,omitempty"`

	// PayloadDropped is set if the node has freed the message's payload, and keeps only its history.
	PayloadDropped bool               `json:"payload_dropped,omitempty"`
	Envelope       *envelope.Envelope `json:"-"`
	// Node is the name of the node that stores the message. It is used only when messages are exported as JSON lines.
	Node string `json:"-"`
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
	Status int       `json:"status"`          // the HTTP status; zero if the webhook did not answer
	Reply  string    `json:"reply,omitempty"` // the first KiB of the reply
	Error  string    `json:"error,omitempty"`
}
