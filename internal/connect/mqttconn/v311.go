package mqttconn

import (
	"io"
	"slices"

	packets5 "github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.mqtt.golang/packets"
)

// window311 is how many messages a client leaves unanswered under MQTT 3.1.1, where a broker cannot state its limit. It
// is Mosquitto's default limit.
const window311 = 20

// connectCodes311 converts the refusals of a connection to the codes of MQTT 5.
var connectCodes311 = map[byte]Code{
	packets.Accepted:                        packets5.ConnackSuccess,
	packets.ErrRefusedBadProtocolVersion:    packets5.ConnackUnsupportedProtocolVersion,
	packets.ErrRefusedIDRejected:            packets5.ConnackInvalidClientID,
	packets.ErrRefusedServerUnavailable:     packets5.ConnackServerUnavailable,
	packets.ErrRefusedBadUsernameOrPassword: packets5.ConnackBadUsernameOrPassword,
	packets.ErrRefusedNotAuthorised:         packets5.ConnackNotAuthorized,
}

// v311 is the codec of MQTT 3.1.1.
type v311 struct{}

func (v311) version() string { return Version311 }

func (v311) read(r io.Reader) (Packet, error) {
	packet, err := packets.ReadPacket(r)
	if err != nil {
		return Packet{}, err
	}
	var p Packet
	switch content := packet.(type) {
	case *packets.PublishPacket:
		p.Kind = Published
		p.Message = &Message{
			Topic:      content.TopicName,
			Payload:    content.Payload,
			PacketID:   content.MessageID,
			QoS:        content.Qos,
			Retain:     content.Retain,
			Properties: &packets5.Properties{},
		}
	case *packets.PubackPacket:
		p = Packet{Kind: Answered, ID: content.MessageID, Codes: []Code{packets5.PubackSuccess}}
	case *packets.SubackPacket:
		p.Kind = Subscribed
		for _, code := range content.ReturnCodes {
			p.Codes = append(p.Codes, Code(code))
		}
	case *packets.UnsubackPacket:
		p.Kind = Unsubscribed
	case *packets.PingrespPacket:
		p.Kind = Pong
	case *packets.ConnackPacket:
		code, known := connectCodes311[content.ReturnCode]
		if !known {
			code = packets5.ConnackUnspecifiedError
		}
		p = Packet{Kind: connected, Codes: []Code{code}}
		p.session = Session{Present: content.SessionPresent, Window: window311}
	}
	return p, nil
}

func (v311) connect(w io.Writer, o *Options) error {
	request := packets.NewControlPacket(packets.Connect).(*packets.ConnectPacket)
	request.ProtocolName = "MQTT"
	request.ProtocolVersion = 4
	request.ClientIdentifier = o.ClientID
	request.CleanSession = !o.KeepSession
	request.Keepalive = keepAliveSeconds
	request.Username = o.Target.user
	request.UsernameFlag = o.Target.user != ""
	request.Password = []byte(o.Target.password)
	request.PasswordFlag = o.Target.password != ""
	return request.Write(w)
}

func (v311) publish(w io.Writer, m *Message) error {
	request := packets.NewControlPacket(packets.Publish).(*packets.PublishPacket)
	request.TopicName = m.Topic
	request.Payload = m.Payload
	request.MessageID = m.PacketID
	request.Qos = m.QoS
	request.Retain = m.Retain
	return request.Write(w)
}

func (v311) acknowledge(w io.Writer, id uint16) error {
	answer := packets.NewControlPacket(packets.Puback).(*packets.PubackPacket)
	answer.MessageID = id
	return answer.Write(w)
}

func (v311) subscribe(w io.Writer, filters []string) error {
	request := packets.NewControlPacket(packets.Subscribe).(*packets.SubscribePacket)
	request.MessageID = subscribeID
	request.Topics = filters
	request.Qoss = slices.Repeat([]byte{1}, len(filters))
	return request.Write(w)
}

func (v311) unsubscribe(w io.Writer, filters []string) error {
	request := packets.NewControlPacket(packets.Unsubscribe).(*packets.UnsubscribePacket)
	request.MessageID = unsubscribeID
	request.Topics = filters
	return request.Write(w)
}

func (v311) ping(w io.Writer) error { return packets.NewControlPacket(packets.Pingreq).Write(w) }

func (v311) disconnect(w io.Writer) error {
	return packets.NewControlPacket(packets.Disconnect).Write(w)
}
