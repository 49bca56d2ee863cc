package broker

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/mqttconn"
)

// An item is a message that has been read, and not yet stored.
type item struct {
	message   envelope.Envelope // valid
	fault     *source.Fault     // set if the message must become a dead letter
	oversized bool              // set if not even a dead letter could hold the message

	needsAck bool
	packetID uint16
	size     int
	weight   int64 // what the item has taken of session.readAhead
}

func (r *Runner) itemOf(p mqttconn.Packet) item {
	m := p.Message
	it := item{oversized: p.Oversized, needsAck: m.QoS > 0, packetID: m.PacketID, size: p.Size, weight: weightOf(p)}
	r.lastID++
	e := &it.message
	e.ID = r.idPrefix + strconv.FormatUint(r.lastID, 10)
	e.Origin = r.opts.Origin
	e.Time = envelope.Now()
	if it.oversized {
		e.Topic = fmt.Sprintf("%.255s", m.Topic)
		return it
	}

	mqttconn.Fill(e, m)
	if err := e.Validate(); err != nil {
		it.fault = &source.Fault{Reason: api.Refused, Cause: fmt.Sprintf("relay cannot carry this message: %v", err)}
		it.message = repair(*e)
	} else if len(e.Data) > r.opts.MessageBytes {
		cause := fmt.Sprintf("it has %d bytes, and limits.message_bytes is %d", len(e.Data), r.opts.MessageBytes)
		it.fault = &source.Fault{Reason: api.TooLarge, Cause: cause}
	}
	return it
}

// repair returns a valid message for one that is invalid, so that it can be stored as a dead letter. The result has the
// whole payload and each valid field. An invalid value is kept in the metadata, as invalid-FIELD.
func repair(bad envelope.Envelope) envelope.Envelope {
	good := bad
	good.Topic = source.InvalidTopic
	good.Key = ""
	good.ContentType = ""
	good.Headers = nil

	// try applies a change if the message stays valid.
	try := func(change func(*envelope.Envelope)) bool {
		changed := good
		changed.Headers = slices.Clone(good.Headers)
		change(&changed)
		valid := envelope.SortHeaders(changed.Headers) == nil && changed.Validate() == nil
		if valid {
			good = changed
		}
		return valid
	}
	add := func(h envelope.Header) bool {
		return try(func(e *envelope.Envelope) { e.Headers = append(e.Headers, h) })
	}

	if try(func(e *envelope.Envelope) { e.Topic = bad.Topic }) {
		good.Key = bad.Key
	} else {
		add(source.InvalidNote("topic", bad.Topic))
	}
	if !try(func(e *envelope.Envelope) { e.ContentType = bad.ContentType }) {
		add(source.InvalidNote("content_type", bad.ContentType))
	}
	for _, h := range bad.Headers {
		if !add(h) {
			add(source.InvalidNote(mqttconn.MetaName(h), h.Value))
		}
	}
	return good
}
