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

	"github.com/relay/relay/internal/base/wire"
)

// An Envelope is one message. Its origin, topic and id together identify it.
type Envelope struct {
	ID     string
	Topic  string
	Origin string    // the node that first accepted the message
	Time   time.Time // when the origin accepted the message, by the origin's clock, to the millisecond

	To  string // the only site that gets the message; empty means all sites
	Key string // messages with the same key are delivered in order; empty means no order
	// Delay is how long the final sink must wait for the message, counted from its first acceptance (see Born).
	Delay time.Duration
	// ExpiresIn is the message's lifetime, counted from its first acceptance (see Born). Zero means no expiry.
	ExpiresIn time.Duration

	ContentType string
	Method      string // the HTTP method of the webhook call; empty means POST
	Path        string // added to the path of the webhook's URL
	Query       string // the query of the producer's URL, still encoded, without the "?"
	// Headers are traceparent, tracestate, relay-meta-*, ce-* and http-*, with names
	// in lower case. See EncodeAttribute and InboundHeaders.
	Headers []Header

	Replay   bool // if set, an operator sent the message again, so dedupe lets it through
	Conflict bool // if set, the message is replayed although its id was first used for other content
	Data     []byte
	Trail    Trail

	// ReturnTo is set when an exported dead letter is submitted again. It names the node and the destination from which
	// the dead letter was exported, so that the message goes back there. It is not stored in blocks.
	ReturnTo *Address
}

// An Address is one destination of one node.
type Address struct{ Node, Destination string }

// A Header is a piece of metadata that travels with a message.
type Header struct{ Name, Value string }

// NewID returns a UUIDv7.
func NewID() string { return uuid.Must(uuid.NewV7()).String() }

// Now returns the current time in the form of Envelope.Time: in UTC, and cut to the millisecond.
func Now() time.Time { return time.UnixMilli(time.Now().UnixMilli()).UTC() }

// Born returns when e's origin accepted e, converted to this node's clock. The delay and the expiry of e count from
// that moment.
func (e *Envelope) Born() time.Time { return e.Time.Add(e.Trail.Skew) }

// Expired reports whether e is past its expiry.
func (e *Envelope) Expired(now time.Time) bool {
	return e.ExpiresIn > 0 && now.Sub(e.Born()) >= e.ExpiresIn
}

// AppendName appends e's origin, topic and id. Two envelopes give the same bytes only
// if all three are equal.
func (e *Envelope) AppendName(dst []byte) []byte {
	return wire.Bytes(wire.Bytes(wire.Bytes(dst, e.Origin), e.Topic), e.ID)
}

// Clone returns a copy that shares no memory with e. An envelope that was decoded from a Block points into the block's
// memory, so the whole block cannot be freed. Clone such an envelope if you keep it longer than the other envelopes of
// the block.
func (e *Envelope) Clone() Envelope {
	c := *e
	texts := []*string{
		&c.ID, &c.Topic, &c.Origin, &c.To, &c.Key, &c.ContentType, &c.Method, &c.Path, &c.Query, &c.Trail.Via,
	}
	for _, s := range texts {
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

// SortHeaders sorts headers by name, so that the order in which a producer gave them makes no difference. A name that
// appears twice is an error.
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
