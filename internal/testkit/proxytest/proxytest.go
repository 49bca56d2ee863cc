// Package proxytest is a TCP proxy on loopback, with which tests and benchmarks count, slow and break
// the traffic between two programs.
package proxytest

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/porttest"
)

// A Mode is how a proxy treats its connections.
type Mode int

// These are the modes of a proxy. A proxy starts as Healthy.
const (
	Healthy Mode = iota
	Cut          // the proxy closes every connection
	// Lossy passes requests on, but closes the connection when a reply begins. It lets through a reply that upgrades
	// the connection (HTTP 101), such as the start of a WebSocket.
	Lossy
	Silent // connections stay open, and never carry anything again
)

const (
	readBytes     = 64 << 10
	packetBytes   = 1500 // the size of one read when Bandwidth is set
	delayedChunks = 4096 // how many chunks of data the proxy can hold while it applies Options.Delay
)

// Options say what a proxy does to the traffic that it passes. With the zero value, it passes traffic unchanged. Delay
// applies only to the data: TCP's own handshake and congestion control do not see the delay.
type Options struct {
	Delay     time.Duration // how long the proxy delays data in each direction
	Bandwidth int           // bytes a second, in each direction of each connection

	// Dial connects to the target. If Dial is nil, the proxy uses a real socket.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)

	// OnRequest is called with each chunk of bytes from a client, before the chunk goes to the server. If it returns
	// true, the proxy drops the server's next reply and closes the connection.
	OnRequest func(data []byte) (loseReply bool)
}

// A Proxy passes connections to a target. It is safe for concurrent use.
type Proxy struct {
	opts     Options
	listener net.Listener
	running  sync.WaitGroup
	carried  atomic.Int64
	returned atomic.Int64

	mu     sync.Mutex
	target string
	mode   Mode
	flows  map[*flow]bool
}

// A flow is one connection through a proxy.
type flow struct {
	client, server net.Conn
	silent         atomic.Bool
	loseReply      atomic.Bool
}

func (f *flow) close() {
	_ = f.client.Close()
	_ = f.server.Close()
}

// A chunk holds the bytes of one read from a connection, and the time at which the proxy passes them on.
type chunk struct {
	data []byte
	due  time.Time
}

// Start runs a proxy until the test ends.
func Start(t testing.TB, target string, opts Options) *Proxy {
	listener, err := net.Listen("tcp", porttest.Reserve(t))
	require.NoError(t, err)
	p := New(listener, target, opts)
	t.Cleanup(p.Close)
	return p
}

// New runs a proxy on the given listener, until Close is called.
func New(listener net.Listener, target string, opts Options) *Proxy {
	if opts.Dial == nil {
		opts.Dial = new(net.Dialer).DialContext
	}
	p := &Proxy{opts: opts, listener: listener, target: target, flows: map[*flow]bool{}}
	p.running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.serve(client)
		}
	})
	return p
}

// Tunnel answers an HTTP CONNECT, and passes its connection to the target.
func (p *Proxy) Tunnel(w http.ResponseWriter) error {
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	_, err = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	p.serve(client)
	return err
}

func (p *Proxy) serve(client net.Conn) {
	if f := p.connect(client); f != nil {
		p.running.Go(func() { p.pass(f, f.client, f.server) })
		p.running.Go(func() { p.pass(f, f.server, f.client) })
	}
}

// Close closes the listener and every connection, and waits until the proxy's goroutines have ended.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Set(Cut)
	p.running.Wait()
}

// Addr returns the proxy's host and port.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// URL returns the proxy's http:// URL.
func (p *Proxy) URL() string { return "http://" + p.Addr() }

// Carried returns how many bytes the proxy has read for forwarding, in both directions together.
func (p *Proxy) Carried() int64 { return p.carried.Load() }

// Returned returns how many bytes the proxy has read for forwarding from the target server to clients. Carried includes
// these bytes.
func (p *Proxy) Returned() int64 { return p.returned.Load() }

// Set changes the proxy's mode. The new mode also applies to connections that are already open.
func (p *Proxy) Set(mode Mode) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mode = mode
	for f := range p.flows {
		if mode == Silent {
			f.silent.Store(true)
		}
		if mode == Cut {
			f.close()
		}
	}
}

// Move sends new connections to another address.
func (p *Proxy) Move(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

func (p *Proxy) lossy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mode == Lossy
}

func (p *Proxy) connect(client net.Conn) *flow {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mode != Cut {
		if server, err := p.opts.Dial(context.Background(), "tcp", p.target); err == nil {
			f := &flow{client: client, server: server}
			f.silent.Store(p.mode == Silent)
			p.flows[f] = true
			return f
		}
	}
	_ = client.Close()
	return nil
}

// pass copies the bytes of one connection in one direction. It closes the connection when that direction ends.
func (p *Proxy) pass(f *flow, from, to net.Conn) {
	chunks := make(chan chunk)
	if p.opts.Delay > 0 {
		chunks = make(chan chunk, delayedChunks)
	}
	p.running.Go(func() { p.read(f, from, chunks) })
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		if _, err := to.Write(c.data); err != nil {
			f.close()
		}
	}
	if from == f.server && f.silent.Load() {
		return // the client must not learn that the server has closed
	}
	f.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.flows, f)
}

// read reads from one side of a connection, and sends the bytes to the given channel. It reads no faster than
// Options.Bandwidth allows, so that the sender is slowed down too.
func (p *Proxy) read(f *flow, from net.Conn, chunks chan<- chunk) {
	defer close(chunks)
	buf := make([]byte, readBytes)
	if p.opts.Bandwidth > 0 {
		buf = buf[:packetBytes]
	}
	for n, err := from.Read(buf); err == nil; n, err = from.Read(buf) {
		upgrades := bytes.HasPrefix(buf[:n], []byte("HTTP/1.1 101 "))
		switch {
		case f.silent.Load():
			continue
		case from == f.server && (f.loseReply.Load() || p.lossy() && !upgrades):
			return
		case from == f.client && p.opts.OnRequest != nil && p.opts.OnRequest(buf[:n]):
			f.loseReply.Store(true)
		}
		if p.opts.Bandwidth > 0 {
			time.Sleep(time.Duration(n) * time.Second / time.Duration(p.opts.Bandwidth))
		}
		p.carried.Add(int64(n))
		if from == f.server {
			p.returned.Add(int64(n))
		}
		chunks <- chunk{bytes.Clone(buf[:n]), time.Now().Add(p.opts.Delay)}
	}
}
