package mqttconn

import (
	"fmt"
	"io"

	"github.com/eclipse/paho.golang/packets"
)

// A Message is an MQTT message, in Paho's form for version 5. Under 3.1.1 its Properties are empty.
type Message = packets.Publish

// A Kind is the type of a packet. Its values are the same in both versions of MQTT.
type Kind byte

// These are the kinds of packet that Conn.Read returns, apart from kinds that need no action.
const (
	Published    = Kind(packets.PUBLISH) // the broker delivers a message
	Answered     = Kind(packets.PUBACK)  // the broker has taken or refused a message
	Subscribed   = Kind(packets.SUBACK)
	Unsubscribed = Kind(packets.UNSUBACK)
	Pong         = Kind(packets.PINGRESP)

	connected    = Kind(packets.CONNACK)
	disconnected = Kind(packets.DISCONNECT)
)

// A Packet is something that a broker has sent.
type Packet struct {
	Kind Kind
	ID   uint16 // the id of the message that is Answered
	// Codes has the broker's answer to a message, or one answer for each filter of a subscription.
	Codes []Code
	Size  int // the packet's length in bytes, without its first few

	Message *Message // set if Kind is Published
	// Oversized is set if the message is too large for any envelope. Message then has only its topic, QoS and id.
	Oversized bool

	session Session // set if Kind is connected
}

// A Code is a reason code of MQTT 5. The codes of 3.1.1 are converted to it.
type Code byte

// These are the codes that relay acts on.
const (
	GrantedQoS0 Code = packets.SubackGrantedQoS0
	TooLarge    Code = packets.DisconnectPacketTooLarge

	unsupportedVersion Code = packets.ConnackUnsupportedProtocolVersion
)

var codeTexts = map[Code]string{
	0x80: "no reason given",
	0x81: "malformed packet",
	0x82: "protocol error",
	0x83: "a reason of the broker's own",
	0x84: "unsupported version of MQTT",
	0x85: "the client id is not valid; set client_id in the URL",
	0x86: "wrong user name or password",
	0x87: "not authorized",
	0x88: "server unavailable",
	0x89: "server busy",
	0x8a: "banned",
	0x8b: "server shutting down",
	0x8d: "keep-alive timeout",
	0x8e: "another client has connected with the same client id",
	0x8f: "the topic filter is not valid",
	0x90: "the topic is not valid",
	0x95: "packet too large",
	0x96: "message rate too high",
	0x97: "quota exceeded",
	0x98: "administrative action",
	0x99: "the payload is not in its stated format",
	0x9a: "retained messages are not supported",
	0x9b: "QoS 1 is not supported",
	0x9e: "shared subscriptions are not supported",
	0x9f: "connection rate exceeded",
	0xa2: "wildcards are not supported",
}

// Failed reports whether the code is a refusal.
func (c Code) Failed() bool { return c >= 0x80 }

// BlamesBroker reports whether a refusal is due to the broker's state, and not to any message. The same message may
// then pass later.
func (c Code) BlamesBroker() bool {
	switch c {
	case packets.DisconnectServerBusy, packets.DisconnectServerShuttingDown, packets.DisconnectKeepAliveTimeout,
		packets.DisconnectSessionTakenOver, packets.PubackPacketIdentifierInUse, packets.DisconnectMessageRateTooHigh,
		packets.DisconnectQuotaExceeded, packets.DisconnectAdministrativeAction, packets.DisconnectUseAnotherServer,
		packets.DisconnectServerMoved, packets.DisconnectConnectionRateExceeded, packets.DisconnectMaximumConnectTime:
		return true
	}
	return false
}

// Error says what a refusal means.
func (c Code) Error() string {
	if text, ok := codeTexts[c]; ok {
		return text
	}
	return fmt.Sprintf("reason code %#x", byte(c))
}

// A Session is what a broker says when it accepts a connection.
type Session struct {
	Present bool // set if the broker still had the client's session

	Window    int  // the most messages that a client may have unanswered
	MaxPacket int  // the largest packet that the broker takes, in bytes; zero if it names no limit
	NoRetain  bool // set if the broker takes no retained message
	NoQoS1    bool
	KeepAlive int // the most seconds that a client may be silent; zero if the broker accepts the client's own value
}

// A codec reads and writes the packets of one version of MQTT.
type codec interface {
	version() string
	read(io.Reader) (Packet, error)
	connect(w io.Writer, o *Options) error
	publish(w io.Writer, m *Message) error
	acknowledge(w io.Writer, id uint16) error
	subscribe(w io.Writer, filters []string) error
	unsubscribe(w io.Writer, filters []string) error
	ping(w io.Writer) error
	disconnect(w io.Writer) error
}

// A client has at most one subscription and one unsubscription unanswered, so their packets have fixed ids.
const (
	subscribeID   = 1
	unsubscribeID = 2
)
