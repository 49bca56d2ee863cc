package mqtt

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/testkit/mqtttest"
)

// send starts to send one message for each byte of payloads. A message's position is its byte.
func send(t *testing.T, s *Sink, payloads string) <-chan error {
	b := &envelope.Batch{}
	for _, c := range []byte(payloads) {
		message := envelope.Envelope{Topic: "t", Data: []byte{c}}
		b.Records = append(b.Records, envelope.Record{Envelope: message, Mark: envelope.Mark{Position: uint64(c)}})
	}
	result := make(chan error, 1)
	go func() {
		_, err := s.Send(t.Context(), b)
		result <- err
	}()
	return result
}

// answer expects a message with the given payload, and answers it with a code.
func answer(t *testing.T, p *mqtttest.Peer, payload string, code byte) {
	m := mqtttest.Expect[*packets.Publish](p)
	require.Equal(t, payload, string(m.Payload))
	p.Send(&packets.Puback{PacketID: m.PacketID, ReasonCode: code, Properties: &packets.Properties{}})
}

func oneAtATime() packets.Connack {
	return packets.Connack{Properties: &packets.Properties{ReceiveMaximum: new(uint16(1))}}
}

func TestARefusedMessageIsRejectedAndTheOthersAreNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := mqtttest.NewScript(t)
		s := New(script.Options, 0)
		defer s.Close()
		result := send(t, s, "abc")
		p := script.Greet(oneAtATime())
		answer(t, p, "a", packets.PubackSuccess)
		answer(t, p, "b", packets.PubackNotAuthorized)
		answer(t, p, "c", packets.PubackNoMatchingSubscribers)
		rejection, _ := errors.AsType[*sink.Rejection](<-result)
		require.NotNil(t, rejection)
		assert.Equal(t, 1, rejection.Index)

		result = send(t, s, "acd")
		answer(t, p, "d", packets.PubackSuccess)
		assert.NoError(t, <-result)
	})
}

func TestABrokerThatIsOverItsQuotaRejectsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		script := mqtttest.NewScript(t)
		s := New(script.Options, 0)
		defer s.Close()
		result := send(t, s, "ab")
		p := script.Greet(oneAtATime())
		answer(t, p, "a", packets.PubackSuccess)
		answer(t, p, "b", packets.PubackQuotaExceeded)
		err := <-result
		require.ErrorContains(t, err, "quota exceeded")
		assert.NotErrorAs(t, err, new(*sink.Rejection))

		result = send(t, s, "ab")
		answer(t, script.Greet(oneAtATime()), "b", packets.PubackSuccess)
		assert.NoError(t, <-result)
	})
}
