package mqttconn

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/relay/relay/envelope"
)

// These headers carry the parts of an MQTT message for which an envelope has no field.
const (
	metaPrefix = "relay-meta-"
	ownPrefix  = metaPrefix + "mqtt-"

	retainHeader      = ownPrefix + "retain"           // "true"
	utf8Header        = ownPrefix + "utf8"             // "true" if the payload is marked as UTF-8
	responseHeader    = ownPrefix + "response-topic"   // text
	correlationHeader = ownPrefix + "correlation-data" // base64
	propertiesHeader  = ownPrefix + "properties"       // see withProperties
)

// Fill sets the fields of e that an MQTT message gives: all but its id, origin and time. The result may be invalid.
func Fill(e *envelope.Envelope, m *Message) {
	p := m.Properties
	e.Topic = m.Topic
	e.Key = m.Topic
	e.Data = m.Payload
	e.ContentType = p.ContentType
	if p.MessageExpiry != nil {
		e.ExpiresIn = min(time.Duration(max(*p.MessageExpiry, 1))*time.Second, envelope.MaxDuration)
	}

	var own []envelope.Header
	add := func(present bool, name, value string) {
		if present {
			own = append(own, envelope.Header{Name: name, Value: value})
		}
	}
	add(len(p.CorrelationData) > 0, correlationHeader, base64.StdEncoding.EncodeToString(p.CorrelationData))
	add(p.ResponseTopic != "", responseHeader, p.ResponseTopic)
	add(m.Retain, retainHeader, "true")
	add(valueOr(p.PayloadFormat, 0) == 1, utf8Header, "true")
	e.Headers = withProperties(own, p.User)
}

// MessageOf returns the MQTT message that carries e, at QoS 1 and with no packet id. It returns an error if MQTT cannot
// carry e.
func MessageOf(e *envelope.Envelope, now time.Time) (*Message, error) {
	if err := checkPublishable(e.Topic); err != nil {
		return nil, err
	}
	p := &packets.Properties{ContentType: e.ContentType}
	m := &Message{Topic: e.Topic, Payload: e.Data, QoS: 1, Properties: p}
	if e.ExpiresIn > 0 {
		left := e.Born().Add(e.ExpiresIn).Sub(now)
		p.MessageExpiry = new(uint32(max(math.Ceil(left.Seconds()), 1)))
	}

	var err error
	p.User = plainProperties(e.Headers)
	for _, h := range e.Headers {
		switch h.Name {
		case retainHeader:
			m.Retain, err = parseFlag(h.Value)
		case utf8Header:
			var isUTF8 bool
			isUTF8, err = parseFlag(h.Value)
			if isUTF8 {
				p.PayloadFormat = new(byte(1))
			}
		case responseHeader:
			p.ResponseTopic = h.Value
		case correlationHeader:
			p.CorrelationData, err = base64.StdEncoding.DecodeString(h.Value)
		case propertiesHeader:
			p.User, err = decodeProperties(h.Value)
		}
		if err != nil {
			return nil, fmt.Errorf("metadata %s: %w", MetaName(h), err)
		}
	}

	isBad := func(u packets.User) bool { return !isText(u.Key) || !isText(u.Value) }
	if !isText(p.ContentType) || !isText(p.ResponseTopic) || slices.ContainsFunc(p.User, isBad) {
		return nil, errors.New("its content type or metadata has a character that MQTT does not allow")
	}
	return m, nil
}

func parseFlag(value string) (bool, error) {
	if value != "true" && value != "false" {
		return false, fmt.Errorf("want true or false, not %.40q", value)
	}
	return value == "true", nil
}

// PacketBytes returns the size of a message's packet under MQTT 5, which is what Session.MaxPacket limits.
func PacketBytes(m *Message) int {
	size, _ := m.WriteTo(io.Discard) // no message that an envelope gives is too large to encode
	return int(size)
}

// MetaName returns the name that a header has among a message's metadata.
func MetaName(h envelope.Header) string { return strings.TrimPrefix(h.Name, metaPrefix) }
