// Package api holds the values that the admin API exchanges, for the node, the server and the CLI.
package api

import "errors"

// These errors classify a failed call of the admin API. A node wraps them with the
// details.
var (
	ErrNotFound = errors.New("not found")
	ErrInvalid  = errors.New("invalid request")
	ErrConflict = errors.New("not possible now")
)

// Result is the outcome of a replay or a discard.
type Result struct {
	Count  int  `json:"count"` // how many messages were changed, or would be in a dry run
	DryRun bool `json:"dry_run"`
	// AsOf is returned by a dry run. A Selection with this value takes only messages
	// that the dry run counted.
	AsOf string `json:"as_of,omitempty"`
	// Warning says what a replay could not cover.
	Warning string `json:"warning,omitempty"`
}

// Invite is all that a primary needs to reach a secondary. Its URL is a secret, shown only once.
type Invite struct {
	Name string `json:"name"`
	URL  string `json:"url"`
}
