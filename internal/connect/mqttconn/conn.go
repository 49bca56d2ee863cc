// Package mqttconn connects to an MQTT broker, in version 5 or 3.1.1, and converts between MQTT's messages and relay's.
//
// Eclipse Paho's two libraries encode and decode the packets. Their clients are not used, because the source and the
// sink must decide when each packet is read and written. The client for version 5 sends acknowledgements only on a
// timer, and hides a broker's refusal unless each message waits for its answer. Both clients drop the connection if the
// program stops reading for long, and both hold a packet of any size in memory.
package mqttconn

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/relay/relay/envelope"
)

const (
	keepAliveSeconds = 60

	// receiveWindow is how many messages a broker of MQTT 5 may send before it gets an acknowledgement. A large window
	// lets one sync cover many messages, and keeps a burst out of the broker's own queue, which is often short. It is
	// half of the packet ids, so that a broker that counts round does not reuse the id of an unacknowledged message.
	receiveWindow = 1 << 15

	// maxOtherBytes is the longest packet that is read, apart from a message's payload.
	maxOtherBytes = 1 << 20
	bufferBytes   = 64 << 10

	// goodbyeTime is how long Disconnect waits for the broker.
	goodbyeTime = 500 * time.Millisecond
)

// A Conn is one connection to a broker. One goroutine may call Read while another calls the methods that write. Those
// methods only fill a buffer, until Flush. Any goroutine may call Close.
type Conn struct {
	Session Session

	codec codec
	wire  *wire
	in    *bufio.Reader
	out   *bufio.Writer
}

func newConn(raw net.Conn, version codec, timeout time.Duration) *Conn {
	w := &wire{conn: raw, readTimeout: timeout, writeTimeout: timeout}
	return &Conn{
		codec: version,
		wire:  w,
		in:    bufio.NewReaderSize(w, bufferBytes),
		out:   bufio.NewWriterSize(w, bufferBytes),
	}
}

// Version returns Version5 or Version311.
func (c *Conn) Version() string { return c.codec.version() }

// PingEvery returns how often a client must send something, so that the broker keeps the connection open.
func (c *Conn) PingEvery() time.Duration {
	seconds := keepAliveSeconds
	if c.Session.KeepAlive > 0 {
		seconds = min(seconds, c.Session.KeepAlive)
	}
	return time.Duration(seconds) * time.Second / 2
}

// Publish sends a message, whose PacketID the caller has chosen.
func (c *Conn) Publish(m *Message) error { return c.codec.publish(c.out, m) }

// Acknowledge tells the broker that it may forget the message with this packet id.
func (c *Conn) Acknowledge(id uint16) error { return c.codec.acknowledge(c.out, id) }

// Subscribe asks for the messages that match some filters, at QoS 1. The broker answers with Subscribed.
func (c *Conn) Subscribe(filters []string) error { return c.codec.subscribe(c.out, filters) }

// Unsubscribe ends subscriptions. The broker answers with Unsubscribed.
func (c *Conn) Unsubscribe(filters []string) error { return c.codec.unsubscribe(c.out, filters) }

// Ping asks the broker for a Pong.
func (c *Conn) Ping() error { return c.codec.ping(c.out) }

// Flush writes the buffered packets to the network.
func (c *Conn) Flush() error { return c.out.Flush() }

// Buffered reports whether some of the next packet has arrived.
func (c *Conn) Buffered() bool { return c.in.Buffered() > 0 }

// Close closes the connection at once.
func (c *Conn) Close() { _ = c.wire.conn.Close() }

// Disconnect says goodbye, waits a moment for the broker to close the connection, and closes it. A socket that is
// closed with unread data is reset, and the broker could then miss the last acknowledgements. Another goroutine may
// still be in Read.
func (c *Conn) Disconnect() {
	defer c.Close()
	limit := time.AfterFunc(goodbyeTime, c.Close)
	defer limit.Stop()
	if c.codec.disconnect(c.out) == nil && c.Flush() == nil {
		_, _ = io.Copy(io.Discard, c.wire.conn)
	}
}

// Read returns the broker's next packet. It fails if no byte arrives for the given time. If the broker ends the
// connection, the error is ErrHungUp, and also the broker's Code if it gave one.
func (c *Conn) Read(silence time.Duration) (Packet, error) {
	c.wire.readTimeout = silence
	h, err := c.peekHeader()
	switch {
	case err != nil:
		return Packet{}, err
	case h.kind == Published && h.length > envelope.MaxData+maxOtherBytes:
		return c.skipMessage(h)
	case h.kind != Published && h.length > maxOtherBytes:
		return Packet{}, fmt.Errorf("the broker sent a packet of type %d with %d bytes", h.kind, h.length)
	case h.kind == disconnected && (h.length == 0 || c.Version() == Version311):
		return Packet{}, ErrHungUp
	}

	p, err := c.codec.read(c.in)
	switch {
	case c.wire.readErr != nil && err != nil:
		return Packet{}, c.wire.readErr
	case err != nil:
		return Packet{}, fmt.Errorf("the broker sent a malformed packet: %w", err)
	case p.Kind == disconnected:
		return Packet{}, fmt.Errorf("%w: %w", ErrHungUp, p.Codes[0])
	}
	p.Size = h.length
	if p.Kind == Published && len(p.Message.Payload) > envelope.MaxData {
		p.Oversized = true
		p.Message.Payload = nil
	}
	return p, nil
}

// A header is the start of a packet: a byte of type and flags, and the length of the rest as a varint.
type header struct {
	kind   Kind
	qos    byte
	size   int // the header's own bytes
	length int
}

func (c *Conn) peekHeader() (header, error) {
	const longest = 5
	for size := 2; size <= longest; size++ {
		start, err := c.in.Peek(size)
		if err != nil {
			return header{}, err
		}
		if length, n := binary.Uvarint(start[1:]); n > 0 {
			return header{kind: Kind(start[0] >> 4), qos: start[0] >> 1 & 3, size: size, length: int(length)}, nil
		}
	}
	return header{}, errors.New("the broker sent a malformed packet: its length has over four bytes")
}

// skipMessage reads past a message that is too large to keep. In both versions of MQTT a message begins with its topic,
// and then its packet id unless its QoS is 0.
func (c *Conn) skipMessage(h header) (Packet, error) {
	start := make([]byte, h.size+2+maxText+2)
	if _, err := io.ReadFull(c.in, start); err != nil {
		return Packet{}, err
	}
	if _, err := c.in.Discard(h.size + h.length - len(start)); err != nil {
		return Packet{}, err
	}
	topicBytes := binary.BigEndian.Uint16(start[h.size:])
	rest := start[h.size+2:]
	m := &Message{Topic: string(rest[:topicBytes]), QoS: h.qos}
	if m.QoS > 0 {
		m.PacketID = binary.BigEndian.Uint16(rest[topicBytes:])
	}
	return Packet{Kind: Published, Size: h.length, Message: m, Oversized: true}, nil
}
