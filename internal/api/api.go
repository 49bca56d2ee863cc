// Package api defines the types of the admin API's requests and responses. The node, the admin server and the command
// line all use them.
package api

import "errors"

// These errors classify a failed call of the admin API. A node wraps one of them in an error that gives the details.
var (
	ErrNotFound = errors.New("not found")
	ErrInvalid  = errors.New("invalid request")
	ErrConflict = errors.New("not possible now")
)

// Result is the outcome of a replay or a discard.
type Result struct {
	Count  int  `json:"count"` // how many messages were changed, or would be in a dry run
	DryRun bool `json:"dry_run"`
	// AsOf is a token that a dry run returns. Put it in Selection.AsOf to make the real replay or discard change only
	// the messages that the dry run counted.
	AsOf string `json:"as_of,omitempty"`
	// Warning, if set, explains why a replay may have left out some of the messages that its filter asks for.
	Warning string `json:"warning,omitempty"`
}
