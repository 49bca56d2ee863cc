package main

import (
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A natsSetup says how a pair of NATS servers differs from the default: NATS's own settings, and a direct link.
type natsSetup struct {
	syncing     bool   // if set, NATS syncs every write, as relay does, instead of every two minutes
	compression string // the compression mode for the link between the servers, such as "s2_best"
	link        *shape // if set, a proxy with these settings sits between the servers
	tls         bool
	// buffers, if set, lets 2 GiB wait for a stream. By default NATS refuses a large object that comes too quickly.
	buffers bool
}

// A natsPair is two NATS servers, each with a stream that is stored on disk. Producers send to the "leaf" server. The
// "hub" server copies the leaf's stream into its own stream.
type natsPair struct {
	natsSetup
	route    *route
	t        *trial
	leaf     *process
	leafAddr string
	proxy    *proxy
	hub      jetstream.JetStream
	inbox    jetstream.Stream
}

func (t *trial) startNATS(setup natsSetup) *natsPair {
	p := &natsPair{natsSetup: setup, t: t}
	p.route = &route{system: p, t: t}
	addrs := t.freeAddrs(3)
	hubAddr := addrs[0]
	linkAddr := addrs[1]
	p.leafAddr = addrs[2]

	compression := ""
	if setup.compression != "" {
		compression = ", compression: " + setup.compression
	}
	hub := compression
	leaf := compression
	if setup.tls {
		files := t.certificate()
		hub += fmt.Sprintf(", tls {cert_file: %q, key_file: %q}", files.Cert, files.Key)
		leaf += ", tls {insecure: true}" // skip verification, which would not change the bytes on the wire
	}
	// Set no_advertise. Without it, the sending server (the leaf) would learn the real address of the receiving server
	// (the hub), and bypass the proxy.
	p.startServer("hub", hubAddr, fmt.Sprintf("listen: %q, no_advertise: true%s", linkAddr, hub))
	if setup.link != nil {
		p.proxy = t.startProxy(linkAddr, *setup.link)
		linkAddr = p.proxy.Addr()
	}
	p.leaf = p.startServer("leaf", p.leafAddr, fmt.Sprintf("remotes: [{url: %q%s}]", "nats-leaf://"+linkAddr, leaf))

	_, err := p.connect(p.leafAddr).CreateStream(t.ctx, jetstream.StreamConfig{
		Name: "outbox", Subjects: []string{"orders"}, Storage: jetstream.FileStorage,
		AllowAtomicPublish: setup.syncing, AllowBatchPublish: !setup.syncing,
	})
	t.check(err)
	p.hub = p.connect(hubAddr)
	t.until(func() bool { // wait until the hub server can reach JetStream on the leaf server
		_, err := p.hub.Conn().RequestWithContext(t.ctx, "$JS.leaf.API.INFO", nil)
		return err == nil
	})
	p.source()
	return p
}

func (p *natsPair) startServer(name, addr, leafnodes string) *process {
	more := ""
	if p.syncing {
		more += ", sync_interval: always"
	}
	if p.buffers {
		more += ", max_buffered_size: 2GB"
	}
	file := p.t.path(name + ".conf")
	text := fmt.Sprintf("server_name: %s\nlisten: %q\njetstream {domain: %[1]s, store_dir: %[3]q%s}\nleafnodes {%s}\n",
		name, addr, p.t.path(name), more, leafnodes)
	p.t.check(os.WriteFile(file, []byte(text), 0o600))
	return p.t.start(name, addr, p.t.nats, "--config", file)
}

func (p *natsPair) connect(addr string) jetstream.JetStream {
	conn, err := nats.Connect(addr, nats.NoReconnect())
	p.t.check(err)
	p.t.cleanup(conn.Close)
	js, err := jetstream.New(conn)
	p.t.check(err)
	return js
}

// source creates the stream on the receiving server (the hub). That stream copies every message from the stream on the
// sending server (the leaf).
func (p *natsPair) source() {
	var err error
	p.inbox, err = p.hub.CreateStream(p.t.ctx, jetstream.StreamConfig{
		Name: streamName, Storage: jetstream.FileStorage,
		Sources: []*jetstream.StreamSource{{Name: "outbox", Domain: "leaf"}},
	})
	p.t.check(err)
}

// sites returns the two NATS servers as a sender and a receiver, for the backlog benchmarks. To pause delivery, the
// result removes the receiving server's stream, and does not cut the link. Otherwise the time to drain a backlog would
// include the time that NATS takes to notice that the link is back. The benchmark "outage" measures that time
// separately.
func (p *natsPair) sites() sites {
	return sites{
		route: p.route, link: p.proxy, sender: p.leaf, senderDir: p.t.path("leaf"),
		pause: func() { p.t.check(p.hub.DeleteStream(p.t.ctx, streamName)) }, resume: p.source, arrivals: p.arrivals,
	}
}

func (p *natsPair) arrived() int {
	info, err := p.inbox.Info(p.t.ctx)
	p.t.check(err)
	return int(info.State.Msgs)
}

func (p *natsPair) contents() []tally {
	consumer, err := p.inbox.OrderedConsumer(p.t.ctx, jetstream.OrderedConsumerConfig{})
	p.t.check(err)
	messages, err := consumer.Messages(jetstream.PullMaxMessages(5000))
	p.t.check(err)
	defer messages.Stop()
	var y tally
	for range p.arrived() {
		m, err := messages.Next(jetstream.NextContext(p.t.ctx))
		p.t.check(err)
		y.add(m.Headers().Get(jetstream.MsgIDHeader), m.Data())
	}
	return []tally{y}
}
