package api

// Source is the state of one source: a Postgres table from which the node takes messages.
type Source struct {
	Name   string `json:"name"`
	Kind   string `json:"kind"`   // the kind of source, which is always "postgres"
	Target string `json:"target"` // the table and its database server, with no password
	// State is "ready", "backoff" (after a failure), "waiting" (the node has no room for more messages) or "standby"
	// (another node is reading the table).
	State string `json:"state"`
	// Cause says why the node is not taking rows from the table. NextStep says what happens next, or what the operator
	// should do.
	Cause    string `json:"cause,omitempty"`
	NextStep string `json:"next_step,omitempty"`

	Accepted  uint64 `json:"accepted"`  // rows taken since the data directory was created
	Unsettled uint64 `json:"unsettled"` // rows that were taken, and stay in the table until their messages are settled
	Oversized int    `json:"oversized"` // rows that stay in the table because they are too large to store
	Failures  int    `json:"failures"`  // how many attempts to use the table have failed in a row
	LastError string `json:"last_error"`

	// These fields are only for an MQTT broker.
	ClientID string `json:"client_id,omitempty"`
	Protocol string `json:"protocol,omitempty"` // "5" or "3.1.1", while the node is connected
	Warning  string `json:"warning,omitempty"`  // says how messages may have been lost during the last day
}
