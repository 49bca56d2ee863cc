package api

import "time"

// The outcomes of a request in the audit.
const (
	OutcomeDone    = "done"
	OutcomeRefused = "refused" // the request was wrong or not possible, and has changed nothing
	OutcomeFailed  = "failed"  // the request stopped with an error, and may have done a part of its work
	// OutcomeInterrupted means that the node stopped during the request, which may have done some or all of its work.
	OutcomeInterrupted = "interrupted"
)

// The actions that a message's history shows. The audit has the same names for them.
const (
	ActionReplay      = "replay"
	ActionDiscard     = "discard"
	ActionDeadReplay  = "dead replay"
	ActionDeadDiscard = "dead discard"
	ActionDeadAdd     = "dead add"
)

// A Change says who did what, and when.
type Change struct {
	Time   time.Time `json:"time"`
	By     string    `json:"by"`     // the caller's name; see secure.Caller
	Action string    `json:"action"` // such as "pause" or "dead replay"
}

// An AuditEntry is one request to change something. It holds no secret and no payload.
type AuditEntry struct {
	Change
	// Details has the request's arguments, such as a destination or a filter's fields. A refused or interrupted request
	// has none.
	Details map[string]string `json:"details,omitempty"`
	Outcome string            `json:"outcome"`
	Count   *int              `json:"count,omitempty"` // how many messages changed; nil if the action counts none
}

// An AuditQuery asks for one page of the audit. A field with the zero value matches every entry.
type AuditQuery struct {
	By            string
	Since, Before time.Time
	Limit         int
	After         string // where to continue: the Audit.Next of the previous page, or "" for the first page
}

// Audit is one page of the audit, newest first.
type Audit struct {
	Entries []AuditEntry `json:"entries"`
	Next    string       `json:"next"` // pass as AuditQuery.After to get the next page; empty on the last page
}
