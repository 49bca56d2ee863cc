package api

// Source is the state of one outbox table.
type Source struct {
	Name   string `json:"name"`
	Kind   string `json:"kind"`   // "postgres"
	Target string `json:"target"` // the table that is read, without secrets
	State  string `json:"state"`  // "ready", "backoff", "waiting" (for room) or "standby"
	// Cause says why rows are not being taken, and NextStep says what happens next or
	// what to do.
	Cause    string `json:"cause,omitempty"`
	NextStep string `json:"next_step,omitempty"`

	Accepted  uint64 `json:"accepted"`  // rows taken since the data directory was created
	Oversized int    `json:"oversized"` // rows that stay in the table because they are too large to store
	Failures  int    `json:"failures"`  // consecutive failures
	LastError string `json:"last_error"`
}
