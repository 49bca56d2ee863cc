package main

import "github.com/relay/relay/internal/testkit/proxytest"

// A shape holds a proxy's settings, such as the delay and the bandwidth limit in each direction. With the zero value,
// the proxy passes traffic unchanged.
type shape = proxytest.Options

// A proxy simulates the network between the sending and the receiving server. It counts bytes, can delay them, and can
// cut the connection.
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

// cut closes every open connection. Until heal is called, the proxy also closes each new connection at once.
func (p *proxy) cut() { p.Set(proxytest.Cut) }

func (p *proxy) heal() { p.Set(proxytest.Healthy) }
