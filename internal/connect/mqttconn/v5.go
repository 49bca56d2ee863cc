package mqttconn

import (
	"io"
	"math"

	"github.com/eclipse/paho.golang/packets"
)

// The versions of MQTT, as Conn.Version gives them.
const (
	Version5   = "5"
	Version311 = "3.1.1"
)

// v5 is the codec of MQTT 5.
type v5 struct{}

func (v5) version() string { return Version5 }

func (v5) read(r io.Reader) (Packet, error) {
	packet, err := packets.ReadPacket(r)
	if err != nil {
		return Packet{}, err
	}
	p := Packet{Kind: Kind(packet.Type)}
	switch content := packet.Content.(type) {
	case *packets.Publish:
		p.Message = content
	case *packets.Puback:
		p.ID = content.PacketID
		p.Codes = []Code{Code(content.ReasonCode)}
	case *packets.Suback:
		for _, code := range content.Reasons {
			p.Codes = append(p.Codes, Code(code))
		}
	case *packets.Disconnect:
		p.Codes = []Code{Code(content.ReasonCode)}
	case *packets.Connack:
		p.Codes = []Code{Code(content.ReasonCode)}
		p.session = sessionOf(content)
	}
	return p, nil
}

func sessionOf(answer *packets.Connack) Session {
	p := answer.Properties
	return Session{
		Present:   answer.SessionPresent,
		Window:    int(max(valueOr(p.ReceiveMaximum, math.MaxUint16), 1)),
		MaxPacket: int(min(valueOr(p.MaximumPacketSize, 0), math.MaxInt32)),
		NoRetain:  valueOr(p.RetainAvailable, 1) == 0,
		NoQoS1:    valueOr(p.MaximumQOS, 1) == 0,
		KeepAlive: int(valueOr(p.ServerKeepAlive, 0)),
	}
}

func valueOr[T any](value *T, absent T) T {
	if value == nil {
		return absent
	}
	return *value
}

// connect names no Maximum Packet Size, because a broker silently drops each message that is over that size.
func (v5) connect(w io.Writer, o *Options) error {
	properties := &packets.Properties{}
	if o.KeepSession {
		properties.SessionExpiryInterval = new(uint32(math.MaxUint32)) // never
		properties.ReceiveMaximum = new(uint16(receiveWindow))
	}
	return write(w, &packets.Connect{
		ProtocolName:    "MQTT",
		ProtocolVersion: 5,
		ClientID:        o.ClientID,
		CleanStart:      !o.KeepSession,
		KeepAlive:       keepAliveSeconds,
		Username:        o.Target.user,
		UsernameFlag:    o.Target.user != "",
		Password:        []byte(o.Target.password),
		PasswordFlag:    o.Target.password != "",
		Properties:      properties,
	})
}

func (v5) publish(w io.Writer, m *Message) error { return write(w, m) }

func (v5) acknowledge(w io.Writer, id uint16) error { return write(w, &packets.Puback{PacketID: id}) }

// subscribe asks for retained messages only if a subscription is new, and for each message's own retain flag.
func (v5) subscribe(w io.Writer, filters []string) error {
	request := &packets.Subscribe{PacketID: subscribeID}
	for _, filter := range filters {
		request.Subscriptions = append(request.Subscriptions, packets.SubOptions{
			Topic:             filter,
			QoS:               1,
			RetainHandling:    packets.RetainSendOnSubscribeIfNew,
			RetainAsPublished: true,
		})
	}
	return write(w, request)
}

func (v5) unsubscribe(w io.Writer, filters []string) error {
	return write(w, &packets.Unsubscribe{PacketID: unsubscribeID, Topics: filters})
}

func (v5) ping(w io.Writer) error { return write(w, &packets.Pingreq{}) }

func (v5) disconnect(w io.Writer) error { return write(w, &packets.Disconnect{}) }

func write(w io.Writer, packet io.WriterTo) error {
	_, err := packet.WriteTo(w)
	return err
}
