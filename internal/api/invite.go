package api

import "time"

// An InviteRequest asks for an invite.
type InviteRequest struct {
	// Name is the origin that the invite may send as. A name with a * is a pattern, and asks for a fleet invite.
	Name string `json:"name"`
	URL  string `json:"url,omitempty"` // the address at which the primary reaches the node
	// Uses limits how many sites a fleet invite enrols. Nil means any number.
	Uses *int `json:"uses,omitempty"`
	// Expires says for how long a fleet invite or a rejoin works, as in "30d".
	Expires string `json:"expires,omitempty"`
	// Rejoin ends the name's tokens, and lets one new machine enrol under the name.
	Rejoin bool `json:"rejoin,omitempty"`
	// Topics lists the patterns of the topics that the name may send. Nil leaves them as they are.
	Topics []string `json:"topics,omitzero"`
	// Inbound says whether the name may pass on inbound webhooks, although it is in a fleet. Nil leaves that as it is.
	Inbound *bool `json:"inbound,omitempty"`
}

// Invite is all that a primary needs to reach a secondary. Its URL is a secret, shown only once.
type Invite struct {
	ID      string     `json:"id"`
	Name    string     `json:"name"`
	URL     string     `json:"url"`
	Expires *time.Time `json:"expires,omitempty"` // set for a fleet invite and for a rejoin
}

// Invites lists a node's tokens. Those that need attention come first.
type Invites struct {
	Invites []Token `json:"invites"`
}

// These are the values of Token.Kind.
const (
	TokenInvited  = "invited"  // an operator made the token for one name
	TokenEnrolled = "enrolled" // a site made the token, and enrolled it
	TokenFleet    = "fleet"    // a fleet invite, which enrols the names that fit its pattern
	TokenRejoin   = "rejoin"   // the invite that a rejoin prints, which enrols one name once
)

// These are the values of Token.State.
const (
	TokenValid    = "valid"
	TokenExpired  = "expired"
	TokenUsedUp   = "used_up"
	TokenConflict = "conflict" // another member of the group enrolled the same name earlier, so the token is refused
)

// A Token describes one token that is not revoked. It holds no secret.
type Token struct {
	ID      string     `json:"id"`
	Name    string     `json:"name"`
	Kind    string     `json:"kind"`
	State   string     `json:"state"`
	Created *time.Time `json:"created"` // null if an older release made the token
	// LastUsed is when this node last admitted a request with the token, or null if it never has.
	LastUsed *time.Time `json:"last_used"`
	Expires  *time.Time `json:"expires,omitempty"`
	Uses     int        `json:"uses,omitempty"` // how many sites a fleet invite may enrol; zero means any number
	Used     int        `json:"used,omitempty"` // how many sites a fleet invite has enrolled
	Via      string     `json:"via,omitempty"`  // the id of the invite with which the token was enrolled
	Topics   []string   `json:"topics,omitempty"`
	Inbound  bool       `json:"inbound"`
}

// Refusals counts the requests that the node has refused for their invite or token, since it started.
type Refusals struct {
	Count   uint64            `json:"count"`
	Reasons map[string]uint64 `json:"reasons,omitempty"` // the counts by reason, such as "expired"
}
