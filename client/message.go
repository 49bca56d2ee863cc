package client

import (
	"fmt"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
)

// A Message is a payload for a topic. Every other field is optional.
type Message struct {
	Topic string
	Data  []byte // any bytes, delivered unchanged; the caller may reuse the slice after Send returns

	// ID identifies the message within its origin and topic. If ID is empty and the message is a CloudEvent, the id is
	// made from the event's source and id. Any other message with an empty ID gets a new UUIDv7.
	ID  string
	To  string // the only site that gets the message; empty means all sites that take its topic
	Key string // messages of one key reach a webhook or an inbox in order
	// ContentType is the media type of Data. With a JSON type, a file sink writes Data as JSON and not as a string.
	ContentType string
	Delay       time.Duration // how long to wait before the final sink gets the message
	ExpiresIn   time.Duration // how long until the message becomes a dead letter; zero means never

	Method string // the HTTP method of the webhook call; empty means POST
	Path   string // added to the path of the webhook's URL

	Traceparent string
	Tracestate  string
	Meta        map[string]string // Relay-Meta-* headers, without the prefix
	CloudEvent  map[string]string // ce-* attributes, without the prefix, and not percent-encoded
}

// size returns about how many bytes encode appends.
func (m *Message) size() int {
	const rest = 48
	return rest + len(m.ID) + len(m.Topic) + len(m.Key) + len(m.ContentType) + min(len(m.Data), envelope.MaxData)
}

// encode appends m to a batch. It first validates m as the relay would. Otherwise one bad message would make the relay
// refuse the whole request, with the other messages in it.
func (m *Message) encode(batch []byte) (id string, _ []byte, err error) {
	e := envelope.Envelope{
		ID:          m.ID,
		Topic:       m.Topic,
		Origin:      "client", // the relay sets the real origin
		To:          m.To,
		Key:         m.Key,
		Delay:       m.Delay,
		ExpiresIn:   m.ExpiresIn,
		ContentType: m.ContentType,
		Method:      m.Method,
		Path:        m.Path,
		Headers:     m.headers(),
		Data:        m.Data,
	}
	if e.ID == "" {
		e.ID = e.DefaultID()
	}
	if len(e.Data) > envelope.MaxData {
		return "", nil, fmt.Errorf("%w: the payload is %d bytes, and no relay takes over %d",
			ErrTooLarge, len(e.Data), envelope.MaxData)
	}
	err = envelope.SortHeaders(e.Headers)
	if err == nil {
		err = e.Validate()
	}
	if err != nil {
		return "", nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return e.ID, e.AppendBinary(batch), nil
}

func (m *Message) headers() (headers []envelope.Header) {
	add := func(name, value string) {
		headers = append(headers, envelope.Header{Name: strings.ToLower(name), Value: value})
	}
	if m.Traceparent != "" {
		add("traceparent", m.Traceparent)
	}
	if m.Tracestate != "" {
		add("tracestate", m.Tracestate)
	}
	for name, value := range m.Meta {
		add("relay-meta-"+name, value)
	}
	for name, value := range m.CloudEvent {
		add("ce-"+name, value)
	}
	return headers
}
