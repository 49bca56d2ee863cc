package main

import (
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A natsSetup says how a pair of NATS servers differs from the default: NATS's own settings, and a direct link.
type natsSetup struct {
	syncing     bool   // sync every write, as relay does, and not every two minutes
	compression string // of the link
	link        *shape // put a proxy between the servers
	tls         bool
}

// A natsPair is a leaf node with a file stream, and a hub whose own file stream sources it.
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
		leaf += ", tls {insecure: true}" // checking a certificate costs no bytes
	}
	// Without no_advertise, the leaf would learn the hub's own address and go around the proxy.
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
	t.until(func() bool { // the hub can reach the leaf's JetStream
		_, err := p.hub.Conn().RequestWithContext(t.ctx, "$JS.leaf.API.INFO", nil)
		return err == nil
	})
	p.source()
	return p
}

func (p *natsPair) startServer(name, addr, leafnodes string) *process {
	sync := ""
	if p.syncing {
		sync = ", sync_interval: always"
	}
	file := p.t.path(name + ".conf")
	text := fmt.Sprintf("server_name: %s\nlisten: %q\njetstream {domain: %[1]s, store_dir: %[3]q%s}\nleafnodes {%s}\n",
		name, addr, p.t.path(name), sync, leafnodes)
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

// source makes the hub's stream, which copies the leaf's stream from its first message on.
func (p *natsPair) source() {
	var err error
	p.inbox, err = p.hub.CreateStream(p.t.ctx, jetstream.StreamConfig{
		Name: streamName, Storage: jetstream.FileStorage,
		Sources: []*jetstream.StreamSource{{Name: "outbox", Domain: "leaf"}},
	})
	p.t.check(err)
}

// sites returns the pair as sites. They pause delivery by removing the hub's stream, and not by cutting the link.
// Otherwise the time of a drain would include the time that NATS takes to notice the link's return, which another
// row measures.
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
