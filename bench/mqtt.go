package main

import (
	"net"
	"os"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/mqttconn"
	"github.com/relay/relay/internal/sink/mqtt"
	"github.com/relay/relay/internal/testkit/mqtttest"
)

const mqttTopic = "tele/orders"

// farLink is a link with a round trip of 600 ms.
var farLink = shape{Delay: 300 * time.Millisecond}

func mqttRows() []row {
	backlog := func(t *trial) []message { return t.scaled(orders(100_000)).collect() }
	ours := measure("relay", "mqtt", everyRun, func(t *trial) figures { return t.relayMQTT(backlog(t)) })
	bridge := measure(
		"a Mosquitto bridge",
		"mqtt",
		everyRun,
		func(t *trial) figures { return t.bridgeMQTT(backlog(t)) },
	)
	ours.noBaseline = true
	third := target{most: 0.333, ofRatio: true}
	return []row{
		{"mqtt", "broker to broker: draining 100,000 over a 600 ms round trip", rate, ours, bridge, times(2), ""},
		{"mqtt-wire", "its wire bytes a message", wireBytes, ours, bridge, third, ""},
	}
}

// startMosquitto starts a broker that queues any number of messages, and lets 1,000 be in flight.
func (t *trial) startMosquitto(name string, lines ...string) (addr string) {
	addr = t.freeAddrs(1)[0]
	t.check(os.Mkdir(t.path(name), 0o700))
	lines = append([]string{"max_queued_messages 0", "max_inflight_messages 1000"}, lines...)
	config, err := mqtttest.Config(addr, t.path(name), lines...)
	t.check(err)
	t.check(os.WriteFile(t.path(name+".conf"), []byte(config), 0o600))
	t.start(name, addr, "mosquitto", "-c", t.path(name+".conf"))
	return addr
}

func (t *trial) brokerAt(addr string) mqttconn.Options {
	target, err := mqttconn.Parse("mqtt://" + addr)
	t.check(err)
	dial := new(net.Dialer).DialContext
	return mqttconn.Options{Target: target, ClientID: "reader", KeepSession: true, Dial: dial, Timeout: time.Minute}
}

func (t *trial) publishMQTT(addr string, messages []message) {
	publisher := mqtt.New(t.brokerAt(addr), 0)
	defer publisher.Close()
	for some := range slices.Chunk(messages, 1000) {
		var b envelope.Batch
		for i, m := range some {
			record := envelope.Record{Envelope: envelope.Envelope{Topic: mqttTopic, Data: m.data}}
			record.Mark.Position = uint64(i)
			b.Records = append(b.Records, record)
		}
		_, err := publisher.Send(t.ctx, &b)
		t.check(err)
	}
}

// drainMQTT subscribes at the far broker, calls begin, and reads the messages. The clock starts as the first of them
// leave over the link.
func (t *trial) drainMQTT(addr string, link *proxy, messages []message, begin func()) figures {
	const handshakeBytes = 2 << 10
	conn, err := mqttconn.Dial(t.ctx, t.brokerAt(addr))
	t.check(err)
	defer conn.Close()
	next := func(kind mqttconn.Kind) (p mqttconn.Packet) {
		for p.Kind != kind {
			if !conn.Buffered() {
				t.check(conn.Flush())
			}
			p, err = conn.Read(time.Minute)
			t.check(err)
		}
		return p
	}
	t.check(conn.Subscribe([]string{mqttTopic}))
	next(mqttconn.Subscribed)

	before := link.Carried()
	begin()
	t.until(func() bool { return link.Carried() > before+handshakeBytes })
	took := t.clock(func() {
		for i := range messages {
			m := next(mqttconn.Published).Message
			if !slices.Equal(m.Payload, messages[i].data) {
				t.failf("message %d is not the one that was sent", i)
			}
			t.check(conn.Acknowledge(m.PacketID))
		}
	})
	n := float64(len(messages))
	return figures{rate: n / took, wireBytes: float64(link.Carried()-before) / n}
}

func (t *trial) relayMQTT(messages []message) figures {
	near := t.startMosquitto("near")
	far := t.startMosquitto("far")
	shore := t.startNode("secondary", "shore", settings{"destinations": []settings{{"sink": "mqtt://" + far}}}, nil)
	link := t.startProxy(shore.addr, farLink)
	ship := t.startNode("primary", "ship", settings{
		"sources":      []settings{{"mqtt": "mqtt://" + near, "subscribe": []string{"tele/#"}}},
		"destinations": []settings{{"to": "http://" + link.Addr()}},
	}, nil)
	source := func() api.Source { return ship.status().Sources[0] }
	t.until(func() bool { return source().State == "ready" })
	ship.setPaused(true)
	t.publishMQTT(near, messages)
	t.until(func() bool { return int(source().Accepted) == len(messages) })
	return t.drainMQTT(far, link, messages, func() { ship.setPaused(false) })
}

func (t *trial) bridgeMQTT(messages []message) figures {
	far := t.startMosquitto("far")
	link := t.startProxy(far, farLink)
	near := t.startMosquitto(
		"near",
		"connection far",
		"address "+link.Addr(),
		"topic tele/# out 1",
		"restart_timeout 1",
	)
	// Let the bridge connect once, so that it has a session in which the messages queue.
	t.sleep(3 * time.Second)
	link.cut()
	t.sleep(time.Second)
	t.publishMQTT(near, messages)
	return t.drainMQTT(far, link, messages, link.heal)
}
