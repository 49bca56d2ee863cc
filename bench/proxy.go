package main

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A shape is what a proxy does to each direction of a connection. The zero shape does nothing.
type shape struct {
	delay     time.Duration // half the round trip
	bandwidth int           // bytes a second
}

// A proxy is the link between two sites: it counts bytes, delays them, and can be cut. Both of its
// ends are on loopback, so TCP's own handshake and congestion window do not feel the delay.
type proxy struct {
	t      *trial
	shape  shape
	addr   string
	target string
	bytes  atomic.Int64 // taken in, in both directions

	mu   sync.Mutex
	up   context.Context // ends when the link is cut
	down context.CancelFunc
}

func (t *trial) startProxy(target string, s shape) *proxy {
	l := t.listen()
	context.AfterFunc(t.ctx, func() { _ = l.Close() })
	p := &proxy{t: t, shape: s, addr: l.Addr().String(), target: target}
	p.heal()
	t.background(func() {
		var wg sync.WaitGroup
		defer wg.Wait()
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			wg.Go(func() { p.serve(conn) })
		}
	})
	return p
}

// cut closes every connection, and each new one until heal.
func (p *proxy) cut() { p.down() }

func (p *proxy) heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.up, p.down = context.WithCancel(p.t.ctx)
}

func (p *proxy) serve(near net.Conn) {
	defer near.Close()
	p.mu.Lock()
	ctx, hangUp := context.WithCancel(p.up)
	p.mu.Unlock()
	defer hangUp()
	far, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _, _ = near.Close(), far.Close() })

	var wg sync.WaitGroup
	for _, way := range [][2]net.Conn{{near, far}, {far, near}} {
		inFlight := make(chan chunk, 4096)
		wg.Go(func() { p.read(way[0], inFlight) })
		wg.Go(func() { p.write(way[1], inFlight, hangUp) })
	}
	wg.Wait()
}

type chunk struct {
	data []byte
	due  time.Time
}

// read takes bytes no faster than the bandwidth, so that the sender feels it.
func (p *proxy) read(from net.Conn, inFlight chan<- chunk) {
	defer close(inFlight)
	buf := make([]byte, 64<<10)
	if p.shape.bandwidth > 0 {
		buf = buf[:1500] // a packet
	}
	for n, err := from.Read(buf); err == nil; n, err = from.Read(buf) {
		if p.shape.bandwidth > 0 {
			time.Sleep(time.Duration(n) * time.Second / time.Duration(p.shape.bandwidth))
		}
		p.bytes.Add(int64(n))
		inFlight <- chunk{bytes.Clone(buf[:n]), time.Now().Add(p.shape.delay)}
	}
}

func (p *proxy) write(to net.Conn, inFlight <-chan chunk, hangUp func()) {
	defer hangUp()
	for c := range inFlight {
		time.Sleep(time.Until(c.due))
		if _, err := to.Write(c.data); err != nil {
			hangUp()
		}
	}
}
