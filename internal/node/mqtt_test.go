package node_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/mqtttest"
)

const telemetry = "\nname: ship\nsources: [{mqtt: 'mqtt://%s', subscribe: ['tele/#']}]"

func (r *relay) awaitSubscribed() {
	r.t.Helper()
	r.awaitSource("a subscription", func(s api.Source) bool { return s.State == "ready" })
}

func TestAnMQTTMessageCrossesALinkUnchanged(t *testing.T) {
	t.Parallel()
	aboard := mqtttest.Start(t)
	ashore := mqtttest.Start(t)
	shore := start(t, webhook, ashore.URL(), "")
	start(t, link+telemetry, shore.url(), "", aboard.Addr).awaitSubscribed()

	sent := &paho.Publish{Topic: "tele/engine room/°C", Payload: []byte("\xff\x00"), QoS: 1, Retain: true}
	sent.Properties = &paho.PublishProperties{
		ContentType:     "application/cbor",
		ResponseTopic:   "answers",
		CorrelationData: []byte{1, 2},
		User:            paho.UserProperties{{Key: "Unit", Value: "C"}, {Key: "Unit", Value: "K"}},
	}
	app := ashore.Connect("#")
	aboard.Connect().Send(sent)
	app.Await("\xff\x00")

	got := app.Messages()[0]
	assert.Equal(t, sent.Topic, got.Topic)
	assert.True(t, got.Retain)
	assert.Equal(t, sent.Properties, got.Properties)
	assert.Equal(t, sent.Topic, shore.search(api.Filter{})[0].Key)
}

func TestAReconnectBringsNoRetainedMessageAgain(t *testing.T) {
	inParallel(t, map[string]bool{"5": false, "3.1.1": true}, func(t *testing.T, old bool) {
		broker := mqtttest.Start(t)
		addr := broker.Addr
		if old {
			addr = broker.OldAddr()
		}
		broker.Connect().Retain("tele/a", "retained")
		r := start(t, inbox+telemetry, "", addr)
		r.awaitPayloads("retained")
		assert.True(t, strings.HasSuffix(t.Name(), r.status().Sources[0].Protocol))

		r.restart()
		r.awaitSubscribed()
		broker.Restart()
		broker.Connect().Publish("tele/a", "new")
		r.awaitPayloads("retained", "new")
	})
}

func TestABrokerThatHasLostTheSessionIsReported(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	r := start(t, inbox+telemetry, "", broker.Addr)
	r.awaitSubscribed()
	broker.RestartEmpty()
	r.await("a warning", func(s api.Status) bool { return len(s.Warnings) == 1 && s.Sources[0].State == "ready" })
	broker.Connect().Publish("tele/a", "new")
	r.awaitPayloads("new")
}

func TestAMessageThatABrokerRefusesStopsNoOther(t *testing.T) {
	inParallel(t, map[string]bool{"5": false, "3.1.1": true}, func(t *testing.T, old bool) {
		broker := mqtttest.Start(t, "max_packet_size 1000")
		addr := broker.Addr
		if old {
			addr = broker.OldAddr()
		}
		app := broker.Connect("#")
		r := start(t, webhook, "mqtt://"+addr, "")
		r.send(line("a"), line("wild", "topic", "a/+"), line("large", "data", noise(2000)), line("b"))

		r.awaitCounts(0, 2, 2)
		assert.Equal(t, []string{"a", "b"}, slices.Compact(app.Await("b")))
		require.Contains(t, r.reasons(), "large")
		assert.Equal(t, api.Refused, r.reasons()["wild"])
	})
}

func TestDeadLettersWithNoRoomStopNoOtherTopic(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	r := start(t, inbox+telemetry+"\nstorage: {max_bytes: 1MiB}", "", broker.Addr)
	r.awaitSubscribed()
	sensor := broker.Connect()
	for range 15 {
		sensor.Publish("tele/ends with a space ", noise(80<<10))
	}
	sensor.Publish("tele/a", "good")
	r.awaitPayloads("good")
	s := r.status()
	assert.EqualValues(t, 15, int(s.Dead)+s.Sources[0].Oversized)
	assert.Contains(t, s.Sources[0].Cause, "no room")
}
