package mqtttest

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/redistest"
)

// A Client is an application that uses a broker. It is Paho's own client for MQTT 5, and shares no code with relay's
// connections but the encoding.
type Client struct {
	t    testing.TB
	paho *paho.Client

	mu  sync.Mutex
	got []*paho.Publish
}

// Connect returns a new client that has subscribed to some filters.
func (b *Broker) Connect(filters ...string) *Client {
	t := b.t
	conn, err := net.Dial("tcp", b.Addr)
	require.NoError(t, err)
	c := &Client{t: t}
	c.paho = paho.NewClient(paho.ClientConfig{
		Conn:              packets.NewThreadSafeConn(conn),
		PacketTimeout:     time.Minute,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){c.receive},
	})
	// A wide window keeps a slow test from filling the broker's queue.
	properties := &paho.ConnectProperties{ReceiveMaximum: new(uint16(20_000))}
	_, err = c.paho.Connect(t.Context(), &paho.Connect{CleanStart: true, Properties: properties})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.paho.Disconnect(&paho.Disconnect{}) })

	for _, filter := range filters {
		options := []paho.SubscribeOptions{{Topic: filter, QoS: 1, RetainAsPublished: true}}
		_, err := c.paho.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: options})
		require.NoError(t, err)
	}
	return c
}

func (c *Client) receive(r paho.PublishReceived) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.got = append(c.got, r.Packet)
	return true, nil
}

// Send publishes a message, and waits for the broker's answer.
func (c *Client) Send(m *paho.Publish) {
	c.t.Helper()
	_, err := c.paho.Publish(c.t.Context(), m)
	require.NoError(c.t, err)
}

// Publish publishes each payload at QoS 1.
func (c *Client) Publish(topic string, payloads ...string) {
	c.t.Helper()
	for _, payload := range payloads {
		c.Send(&paho.Publish{Topic: topic, Payload: []byte(payload), QoS: 1})
	}
}

// Retain publishes a retained message at QoS 1.
func (c *Client) Retain(topic, payload string) {
	c.t.Helper()
	c.Send(&paho.Publish{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: true})
}

// Messages returns the messages that have arrived.
func (c *Client) Messages() []*paho.Publish {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.got)
}

// Payloads returns the payloads that have arrived.
func (c *Client) Payloads() (payloads []string) {
	for _, m := range c.Messages() {
		payloads = append(payloads, string(m.Payload))
	}
	return payloads
}

// Await waits until a message with this payload has arrived, and returns all the payloads.
func (c *Client) Await(payload string) []string {
	c.t.Helper()
	redistest.Await(c.t, fmt.Sprintf("%.40q", payload), func() bool { return slices.Contains(c.Payloads(), payload) })
	return c.Payloads()
}
