// Package envelope defines relay's message, its limits and its encodings: blocks for the disk and
// the link, JSON lines for people and applications.
//
// An envelope's id is fixed when it is accepted and is the same on every attempt.
package envelope

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/relay/relay/internal/base/duration"
	"github.com/relay/relay/internal/base/wire"
)

// An Envelope is one message. Its origin, topic and id together name it.
type Envelope struct {
	ID     string
	Topic  string
	Origin string    // the node that first accepted it
	Time   time.Time // when, by that node's clock, to the millisecond

	To        string        // the one site that it is for; empty: all
	Key       string        // orders webhook calls; empty: no order
	Delay     time.Duration // from Born, served at the final sink
	ExpiresIn time.Duration // from Born; zero: never

	ContentType string
	Method      string   // the webhook's method; empty: POST
	Path        string   // beneath the webhook's URL
	Query       string   // of the producer's URL, still encoded and without its ?
	Headers     []Header // traceparent, relay-meta-*, ce-* and http-*, in lower case; see EncodeAttribute and InboundHeaders

	Replay   bool // an operator sent it again, so dedupe lets it through
	Conflict bool // it is replayed although its id was first used for other content
	Data     []byte
	Trail

	// ReturnTo is set on an exported dead letter that is being submitted again. No block stores it.
	ReturnTo *Address
}

// An Address is one destination of one node.
type Address struct{ Node, Destination string }

// A Header is a piece of metadata that travels with a message.
type Header struct{ Name, Value string }

// NewID returns a UUIDv7.
func NewID() string { return uuid.Must(uuid.NewV7()).String() }

// Now returns the Time of a message that is accepted now.
func Now() time.Time { return time.UnixMilli(time.Now().UnixMilli()).UTC() }

// Born returns when e was first accepted, by this node's clock. Its delay and expiry count from then.
func (e *Envelope) Born() time.Time { return e.Time.Add(e.Skew) }

// Expired reports whether e is past its expiry.
func (e *Envelope) Expired(now time.Time) bool {
	return e.ExpiresIn > 0 && now.Sub(e.Born()) >= e.ExpiresIn
}

// AppendName appends bytes that name e, and no envelope of another origin, topic or id.
func (e *Envelope) AppendName(dst []byte) []byte {
	return wire.Bytes(wire.Bytes(wire.Bytes(dst, e.Origin), e.Topic), e.ID)
}

// Clone returns a copy that shares no memory with e. A decoded envelope keeps its whole block
// alive, so clone those that outlive their neighbours.
func (e *Envelope) Clone() Envelope {
	c := *e
	for _, s := range []*string{&c.ID, &c.Topic, &c.Origin, &c.To, &c.Key, &c.ContentType, &c.Method, &c.Path, &c.Query, &c.Via} {
		*s = strings.Clone(*s)
	}
	c.Headers = nil
	for _, h := range e.Headers {
		c.Headers = append(c.Headers, Header{strings.Clone(h.Name), strings.Clone(h.Value)})
	}
	if to := e.ReturnTo; to != nil {
		c.ReturnTo = &Address{strings.Clone(to.Node), strings.Clone(to.Destination)}
	}
	c.Data = append([]byte{}, e.Data...)
	return c
}

// Match reports whether s fits pattern, in which * stands for any run of characters.
func Match(pattern, s string) bool {
	prefix, pattern, wild := strings.Cut(pattern, "*")
	s, ok := strings.CutPrefix(s, prefix)
	if !ok || !wild {
		return ok && s == ""
	}
	for {
		part, rest, more := strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(s, part)
		}
		_, s, ok = strings.Cut(s, part)
		if !ok {
			return false
		}
		pattern = rest
	}
}

// ParseDuration reads a delay or an expiry: Go's syntax, which may begin with days as in 1d12h, or
// a number of seconds.
func ParseDuration(s string) (time.Duration, error) {
	text := s
	if duration.IsNumber(s) {
		text += "s"
	}
	if d, ok := duration.Parse(text); ok && d <= MaxDuration {
		return d, nil
	}
	return 0, fmt.Errorf(
		"%.40q is not a duration from zero to ten years, such as 90s, 1h30m, 7d or a number of seconds",
		s,
	)
}

// MatchAny reports whether s fits any of some patterns.
func MatchAny(patterns []string, s string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return Match(pattern, s) })
}

// SortHeaders orders headers by name, so that a message is the same however it was submitted.
// A name that appears twice is an error.
func SortHeaders(headers []Header) error {
	if len(headers) < 2 {
		return nil
	}
	slices.SortFunc(headers, func(a, b Header) int { return strings.Compare(a.Name, b.Name) })
	for i, h := range headers[1:] {
		if h.Name == headers[i].Name {
			return fmt.Errorf("metadata %.80q appears twice", h.Name)
		}
	}
	return nil
}
