//go:build linux

package e2e

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/porttest"
)

// A weather is how a proxy treats its connections.
type weather int

const (
	fair   weather = iota
	cut            // every connection is closed
	lossy          // requests arrive, and the connection closes when the reply begins
	silent         // connections stay open, and never carry anything again
)

// A proxy is a TCP link that a test can break.
type proxy struct {
	addr    string
	carried atomic.Int64 // bytes, in both directions

	mu      sync.Mutex
	target  string
	weather weather
	flows   map[*flow]bool
}

// A flow is one connection through a proxy.
type flow struct {
	client, server net.Conn
	dead           bool // it has been silent
}

func (f *flow) close() {
	_ = f.client.Close()
	_ = f.server.Close()
}

func startProxy(t testing.TB, target string) *proxy {
	p := &proxy{addr: porttest.Reserve(t), target: target, flows: map[*flow]bool{}}
	listener, err := net.Listen("tcp", p.addr)
	require.NoError(t, err)
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if f := p.connect(client); f != nil {
				wg.Go(func() { p.pump(f, f.client, f.server) })
				wg.Go(func() { p.pump(f, f.server, f.client) })
			}
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.set(cut)
		wg.Wait()
	})
	return p
}

func (p *proxy) url() string { return "http://" + p.addr }

func (p *proxy) set(w weather) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.weather = w
	for f := range p.flows {
		if f.dead = f.dead || w == silent; w == cut {
			f.close()
		}
	}
}

// move sends new connections to another address.
func (p *proxy) move(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

func (p *proxy) connect(client net.Conn) *flow {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.weather != cut {
		if server, err := net.Dial("tcp", p.target); err == nil {
			f := &flow{client: client, server: server, dead: p.weather == silent}
			p.flows[f] = true
			return f
		}
	}
	_ = client.Close()
	return nil
}

func (p *proxy) pump(f *flow, from, to net.Conn) {
	for buf := make([]byte, 32<<10); ; {
		n, err := from.Read(buf)
		p.mu.Lock()
		dead, lose := f.dead, p.weather == lossy && from == f.server
		p.mu.Unlock()
		if dead && err == nil {
			continue
		}
		if dead && from == f.server {
			return // the client is not to learn even of this
		}
		if err != nil || lose {
			break
		}
		p.carried.Add(int64(n))
		if _, err := to.Write(buf[:n]); err != nil {
			break
		}
	}
	f.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.flows, f)
}
