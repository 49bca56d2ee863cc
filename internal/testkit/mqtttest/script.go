package mqtttest

import (
	"net"
	"os"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	packets311 "github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/connect/mqttconn"
	"github.com/relay/relay/internal/testkit/memnet"
)

// A Script lets a test in virtual time play a broker, packet by packet.
type Script struct {
	Options mqttconn.Options // connect a client to the test

	t        *testing.T
	listener net.Listener
}

// NewScript listens on a network in memory, until the test ends.
func NewScript(t *testing.T) *Script {
	network := memnet.New()
	listener, err := network.Listen(network.Reserve())
	require.NoError(t, err)
	t.Cleanup(network.Close)
	target, err := mqttconn.Parse("mqtt://" + listener.Addr().String())
	require.NoError(t, err)
	options := mqttconn.Options{Target: target, Dial: network.Dial, Timeout: 10 * time.Second}
	return &Script{Options: options, t: t, listener: listener}
}

// A Peer is the broker's end of one connection. Its methods fail the test if the client does not do as expected.
type Peer struct {
	net.Conn
	t *testing.T
}

// Accept waits for the client's next connection.
func (s *Script) Accept() *Peer {
	limit := time.AfterFunc(time.Hour, func() { _ = s.listener.Close() })
	defer limit.Stop()
	conn, err := s.listener.Accept()
	require.NoError(s.t, err, "the client does not connect")
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(time.Hour)))
	return &Peer{conn, s.t}
}

// Greet accepts the client's next connection under MQTT 5, with the given answer.
func (s *Script) Greet(answer packets.Connack) *Peer {
	p := s.Accept()
	Expect[*packets.Connect](p)
	p.Send(&answer)
	return p
}

// Accept311 refuses the client's next connection as an old broker does, and returns the one that follows, unanswered.
func (s *Script) Accept311() *Peer {
	p := s.Accept()
	Expect[*packets.Connect](p)
	p.Answer311(packets311.ErrRefusedBadProtocolVersion, false)
	p = s.Accept()
	Expect311[*packets311.ConnectPacket](p)
	return p
}

// Answer311 answers a request to connect under MQTT 3.1.1.
func (p *Peer) Answer311(code byte, sessionPresent bool) {
	answer := packets311.NewControlPacket(packets311.Connack).(*packets311.ConnackPacket)
	answer.ReturnCode = code
	answer.SessionPresent = sessionPresent
	require.NoError(p.t, answer.Write(p))
}

// Send sends packets of MQTT 5.
func (p *Peer) Send(all ...packets.Packet) {
	for _, packet := range all {
		_, err := packet.WriteTo(p)
		require.NoError(p.t, err)
	}
}

// Expect reads the client's next packet of MQTT 5, which must have the type P.
func Expect[P packets.Packet](p *Peer) P {
	p.t.Helper()
	packet, err := packets.ReadPacket(p)
	require.NoError(p.t, err)
	require.IsType(p.t, *new(P), packet.Content)
	return packet.Content.(P)
}

// Expect311 reads the client's next packet of MQTT 3.1.1, which must have the type P.
func Expect311[P packets311.ControlPacket](p *Peer) P {
	p.t.Helper()
	packet, err := packets311.ReadPacket(p)
	require.NoError(p.t, err)
	require.IsType(p.t, *new(P), packet)
	return packet.(P)
}

// ExpectSilence requires that the client sends nothing for the given time.
func (p *Peer) ExpectSilence(d time.Duration) {
	p.t.Helper()
	require.NoError(p.t, p.SetReadDeadline(time.Now().Add(d)))
	n, err := p.Read(make([]byte, 1))
	require.Zero(p.t, n, "the client has sent something")
	require.ErrorIs(p.t, err, os.ErrDeadlineExceeded)
	require.NoError(p.t, p.SetReadDeadline(time.Now().Add(time.Hour)))
}
