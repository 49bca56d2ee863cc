// Package invite decides what a node's invites allow. It does no I/O.
//
// The invites are a set of records, which only grows: to revoke a token is to add a record too. A [Book] is what the
// records mean when they are read in the order of their times. So two nodes that have the same records agree, in
// whichever order the records reached them, and to merge two books is to take the union of their records.
package invite

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
)

// kindRevoke is the kind of a record that ends tokens. Each other record adds a token, and has the kind of its
// api.Token.
const kindRevoke = "revoke"

// idDigits is how many hex digits of a token's hash are the token's id.
const idDigits = 12

// A record is one line of the invites file, as JSON. It never changes once it is in a Book.
type record struct {
	Kind string `json:"kind"`
	Name string `json:"name"` // for a fleet invite, a pattern
	// At is later than the time of every record of the same name that the record's maker knew. So a clock that is wrong
	// cannot put a revoke before the token that the operator saw.
	At      time.Time `json:"at,omitzero"`
	Hash    string    `json:"hash,omitempty"` // the SHA-256 of the token, in hex
	ID      string    `json:"id,omitempty"`   // the one token that a revoke ends; empty for all of the name's tokens
	Via     string    `json:"via,omitempty"`  // the id of the invite with which a site enrolled
	Uses    int       `json:"uses,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	Topics  []string  `json:"topics,omitempty"`
	Inbound *bool     `json:"inbound,omitempty"`

	line string // the record as JSON, which identifies it
}

func (r *record) encode() {
	line, _ := json.Marshal(r) // a record has no value that JSON cannot hold
	r.line = string(line)
}

// parseRecord returns the record in a line, or nil if the line is damaged. A line may also be a token's hash and a
// name, which is how releases before 0.3.0 wrote an invite.
func parseRecord(line string) *record {
	r := new(record)
	words := strings.Fields(line)
	if len(words) == 2 && !strings.HasPrefix(line, "{") {
		r = &record{Kind: api.TokenInvited, Name: words[1], Hash: strings.ToLower(words[0])}
	} else if api.DecodeBody([]byte(line), r) != nil {
		return nil
	}
	if !r.valid() {
		return nil
	}
	r.encode()
	return r
}

func (r *record) valid() bool {
	if slices.ContainsFunc(r.Topics, func(topic string) bool { return envelope.CheckPattern(topic) != nil }) {
		return false
	}
	switch r.Kind {
	case api.TokenInvited, api.TokenEnrolled, api.TokenRejoin:
		return envelope.CheckOrigin(r.Name) == nil && validHash(r.Hash)
	case api.TokenFleet:
		return isPattern(r.Name) && validPattern(r.Name) && validHash(r.Hash)
	case kindRevoke:
		return validPattern(r.Name) && r.Hash == ""
	}
	return false
}

// inOrder orders records by time. Their text breaks a tie, so that every node finds the same order.
func inOrder(a, b *record) int { return cmp.Or(a.At.Compare(b.At), strings.Compare(a.line, b.line)) }

func isPattern(name string) bool { return strings.Contains(name, "*") }

func validPattern(name string) bool {
	return envelope.CheckOrigin(strings.ReplaceAll(name, "*", "x")) == nil
}

func validHash(hash string) bool {
	return len(hash) == 2*sha256.Size && strings.Trim(hash, "0123456789abcdef") == ""
}

// Hash returns the SHA-256 of a token, in hex. A secondary stores only this.
func Hash(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// ID returns the id of the token that has a hash. The id names the token to operators, and is no secret.
func ID(hash string) string { return hash[:idDigits] }

// enrolPrefix begins the token of a fleet invite and of a rejoin. A site learns from it that it must enrol.
const enrolPrefix = "enrol-"

var enrolToken = regexp.MustCompile(`^` + enrolPrefix + `[A-Z2-7]{26}$`)

// Enrols reports whether a token is of the kind with which a site enrols, and with which nothing can be sent.
func Enrols(token string) bool { return enrolToken.MatchString(token) }

func newToken(kind string) string {
	if kind == api.TokenInvited {
		return rand.Text()
	}
	return enrolPrefix + rand.Text()[:26]
}
