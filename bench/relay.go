package main

import (
	"fmt"
	"log/slog"

	"github.com/relay/relay/client"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/connect/secure"
)

// A relaySetup says how a pair of relays differs from the default: embedded dedupe, a file sink and a direct link.
type relaySetup struct {
	redis     bool // if set, dedupe uses Redis instead of the embedded store
	sink      sinkKind
	files     int    // the number of file sinks; zero means one
	link      *shape // if set, a proxy with these settings sits between the nodes
	bandwidth int    // the primary's bandwidth setting
	tls       bool
	fs        vfs.FS // if set, both nodes run inside the benchmark's own process, on this filesystem
}

// A relayPair is a primary, a secondary and the secondary's sink.
type relayPair struct {
	sink
	route              *route
	t                  *trial
	primary, secondary *relayNode
	link               *proxy
}

func (t *trial) startRelay(setup relaySetup) *relayPair {
	p := &relayPair{t: t}
	p.route = &route{system: p, t: t}
	p.startSecondary(setup)

	addr := p.secondary.addr
	if setup.link != nil {
		p.link = t.startProxy(addr, *setup.link)
		addr = p.link.Addr()
	}
	to := "http://" + addr
	if setup.tls {
		invite, err := p.secondary.admin.Invite(t.ctx, api.InviteRequest{Name: "primary", URL: "https://" + addr})
		t.check(err)
		to = invite.URL
	}
	destination := settings{"to": to, "bandwidth": setup.bandwidth}
	p.primary = t.startNode("primary", "primary", settings{"destinations": []settings{destination}}, setup.fs)
	return p
}

func (p *relayPair) startSecondary(setup relaySetup) {
	t := p.t
	s := settings{}
	if setup.redis {
		server := t.startRedis()
		s["dedupe"] = settings{"redis": redisURL(server)}
		if setup.sink == toStream {
			p.sink = streamSink{t, server}
		}
	}
	switch setup.sink {
	case toFile:
		p.sink = fileSink{p, max(1, setup.files)}
	case toWebhook, toBatchedWebhook:
		p.sink = t.startWebhook()
	}
	var destinations []settings
	for i, url := range p.urls() {
		destinations = append(destinations, settings{"name": fmt.Sprint("sink-", i), "sink": url})
	}
	if setup.sink == toBatchedWebhook {
		destinations[0]["batch"] = settings{"format": "lines"}
	}
	s["destinations"] = destinations
	if setup.tls {
		files := t.certificate()
		s["tls"] = settings{"cert": files.Cert, "key": files.Key}
	}
	p.secondary = t.startNode("secondary", "secondary", s, setup.fs)
}

func (t *trial) certificate() secure.ServerFiles {
	files, err := secure.OwnCertificate(vfs.OS{}, t.path("tls"), slog.New(slog.DiscardHandler))
	t.check(err)
	return files
}

func (p *relayPair) prepare(l load, s style) func() { return p.primary.prepare(l, s) }

func (p *relayPair) sites() sites {
	return sites{
		route:     p.route,
		link:      p.link,
		sender:    p.primary.process,
		senderDir: p.primary.dataDir(),
		pause:     func() { p.primary.setPaused(true) },
		resume:    func() { p.primary.setPaused(false) },
		arrivals:  p.arrivals,
	}
}

func (n *relayNode) prepare(l load, s style) (send func()) {
	if s.library {
		return n.prepareLibrary(l, s)
	}
	dial := func() *rawConn { return n.t.dialRaw(n.addr) }
	request := func(i int) []byte { return relayRequest(l.part(i, s.batch), s) }
	return n.t.prepareRaw(s, l.parts(s.batch), dial, request, (*rawConn).post)
}

func relayRequest(l load, s style) []byte {
	if s.batch > 1 {
		return httpRequest("/v1/batch", "", l.ndjson())
	}
	m := l.collect()[0]
	headers := "Content-Type: " + l.contentType() + "\r\nIdempotency-Key: " + m.id + "\r\n"
	return httpRequest("/v1/topics/"+l.topic, headers, m.data)
}

func (n *relayNode) prepareLibrary(l load, s style) (send func()) {
	t := n.t
	messages := l.collect()
	c, err := client.New("http://" + n.addr)
	t.check(err)
	t.cleanup(func() { _ = c.Close() })
	all := make([]client.Message, l.n)
	for i, m := range messages {
		all[i] = client.Message{Topic: l.topic, ID: m.id, ContentType: l.contentType(), Data: m.data}
	}
	return func() {
		t.deal(s.producers, l.parts(s.batch), func(_, i int) {
			var err error
			if s.batch == 1 {
				_, err = c.Send(t.ctx, all[i])
			} else {
				_, err = c.SendBatch(t.ctx, all[i*s.batch:min(l.n, (i+1)*s.batch)])
			}
			t.check(err)
		})
	}
}
