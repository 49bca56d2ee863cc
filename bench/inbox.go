package main

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/relay/relay/client"
)

// fetchSize is how many messages a worker asks for at a time.
const fetchSize = 500

func inboxRows() []row {
	var (
		runInbox = func(t *trial) figures { return t.fromInbox(t.count(million)) }
		inbox    = measure("relay", "inbox", everyRun, runInbox).withoutBaseline()
		runPull  = func(t *trial) figures { return t.fromPullConsumer(t.count(300_000)) }
		pull     = measure(natsDefault, "inbox", everyRun, runPull)
	)
	return []row{{"inbox", "inbox: fetching 500 and acknowledging", rate, inbox, pull, times(2), ""}}
}

// A worker is an application that fetches messages from relay or NATS, and keeps a count and a checksum of them.
type worker struct {
	sender interface {
		prepare(load, style) func()
	}
	acked func() int // how many messages the server counts as acknowledged
	tally tally
}

func (w *worker) prepare(l load, s style) func() { return w.sender.prepare(l, s) }
func (w *worker) arrived() int                   { return w.acked() }
func (w *worker) contents() []tally              { return []tally{w.tally} }

// drain sends n messages, and waits until the function ready reports that they can be fetched. It then measures how
// long the function work takes to fetch and acknowledge them.
func (w *worker) drain(t *trial, n int, ready func() bool, work func()) figures {
	r := &route{system: w, t: t}
	r.send(orders(n), batches())
	t.until(ready)
	found := r.time(n, work)
	r.verify()
	return found
}

func (t *trial) fromInbox(n int) figures {
	node := t.startNode("primary", "primary", settings{"destinations": []settings{{"sink": "inbox"}}}, nil)
	c, err := client.New("http://" + node.addr)
	t.check(err)
	t.cleanup(func() { _ = c.Close() })
	w := &worker{sender: node, acked: func() int { return int(node.status().Destinations[0].Delivered) }}
	return w.drain(t, n, func() bool { return node.status().Dedupe.Pending == 0 }, func() {
		ctx, stop := context.WithCancel(t.ctx)
		defer stop()
		err := c.Receive(ctx, "", func(_ context.Context, d *client.Delivery) error {
			w.tally.add(d.ID, d.Data)
			if w.tally.count == n {
				stop()
			}
			return nil
		}, client.WithMax(fetchSize))
		if !errors.Is(err, context.Canceled) {
			t.check(err)
		}
	})
}

// fromPullConsumer measures a worker that fetches from NATS. The worker acknowledges each message in the default way of
// NATS's client: it does not wait for the server to confirm the acknowledgement, or to sync it to disk.
func (t *trial) fromPullConsumer(n int) figures {
	p := &natsPair{t: t, leafAddr: t.freeAddrs(1)[0]}
	p.startServer("leaf", p.leafAddr, "")
	stream, err := p.connect(p.leafAddr).CreateStream(t.ctx, jetstream.StreamConfig{
		Name: "outbox", Subjects: []string{"orders"}, Storage: jetstream.FileStorage, AllowBatchPublish: true,
	})
	t.check(err)
	config := jetstream.ConsumerConfig{Durable: "worker", AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: 65_536}
	consumer, err := stream.CreateConsumer(t.ctx, config)
	t.check(err)
	info := func() *jetstream.ConsumerInfo {
		info, err := consumer.Info(t.ctx)
		t.check(err)
		return info
	}
	w := &worker{sender: p, acked: func() int { return int(info().AckFloor.Stream) }}
	return w.drain(t, n, func() bool { return int(info().NumPending) == n }, func() {
		for w.tally.count < n {
			batch, err := consumer.Fetch(min(fetchSize, n-w.tally.count))
			t.check(err)
			for m := range batch.Messages() {
				w.tally.add(m.Headers().Get(jetstream.MsgIDHeader), m.Data())
				t.check(m.Ack())
			}
			t.check(batch.Error())
		}
	})
}
