package sink_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/connect/mqttconn"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/mqtt"
	"github.com/relay/relay/internal/testkit/mqtttest"
	"github.com/relay/relay/transport"
)

func brokerSubject(t *testing.T) subject {
	broker := mqtttest.Start(t)
	return subjectAt(t, broker, broker.Addr)
}

func oldBrokerSubject(t *testing.T) subject {
	broker := mqtttest.Start(t)
	return subjectAt(t, broker, broker.OldAddr())
}

func subjectAt(t *testing.T, broker *mqtttest.Broker, addr string) subject {
	target, err := mqttconn.Parse("mqtt://relay:" + password + "@" + addr)
	require.NoError(t, err)
	return subject{
		arrived: broker.Connect("t").Payloads,
		open: func(dial transport.DialFunc) sink.Sink {
			return mqtt.New(mqttconn.Options{Target: target, Dial: dial, Timeout: patience}, 0)
		},
	}
}
