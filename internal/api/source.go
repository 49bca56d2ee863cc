package api

// Source is the state of one source: a table, a folder or an MQTT broker from which the node takes messages.
type Source struct {
	Name   string `json:"name"`
	Kind   string `json:"kind"`   // "postgres", "dir" or "mqtt"
	Target string `json:"target"` // the table and its server, the folder's path, or the broker; with no password
	// State is "ready", "connecting" (to a broker), "backoff" (after a failure), "waiting" (the node has no room for
	// more messages) or "standby" (another node is reading the table or the folder).
	State string `json:"state"`
	// Cause says why the node is not taking some or all of the source's items. NextStep says what happens next, or what
	// the operator should do.
	Cause    string `json:"cause,omitempty"`
	NextStep string `json:"next_step,omitempty"`

	Accepted uint64 `json:"accepted"` // messages taken since the data directory was created; each part of a file is one
	// Unsettled is, for a table, the rows that were taken, and stay until their messages are settled. For a folder, it
	// is the files that are still there.
	Unsettled uint64 `json:"unsettled"`
	Oversized int    `json:"oversized"`       // items that stay at the source because they are too large to store
	Stuck     int    `json:"stuck,omitempty"` // files that stay in a folder because they cannot go on
	Failures  int    `json:"failures"`        // how many attempts to use the source have failed in a row
	LastError string `json:"last_error"`

	// These fields are only for an MQTT broker.
	ClientID string `json:"client_id,omitempty"`
	Protocol string `json:"protocol,omitempty"` // "5" or "3.1.1", while the node is connected
	Warning  string `json:"warning,omitempty"`  // says how messages may have been lost during the last day
}
