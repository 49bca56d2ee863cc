package main

import "github.com/relay/relay/internal/testkit/proxytest"

// A shape is what a proxy does to each direction of a connection. The zero shape does nothing.
type shape = proxytest.Options

// A proxy is the link between two sites: it counts bytes, delays them, and can be cut.
type proxy struct {
	*proxytest.Proxy
	shape shape
}

func (t *trial) startProxy(target string, s shape) *proxy {
	p := &proxy{proxytest.New(t.listen(), target, s), s}
	t.background(func() {
		<-t.ctx.Done()
		p.Close()
	})
	return p
}

// cut closes every connection, and each new one until heal.
func (p *proxy) cut() { p.Set(proxytest.Cut) }

func (p *proxy) heal() { p.Set(proxytest.Healthy) }
