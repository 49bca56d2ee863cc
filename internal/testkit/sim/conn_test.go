package sim

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// A wire is one connection. It buffers without limit.
type wire struct {
	network        *network
	route          route
	client, server *conn

	mu       sync.Mutex
	changed  sync.Cond
	broken   bool // reset: writes fail
	upgraded bool // to a stream
	silent   bool // nothing more arrives, not even its end
}

// A conn is one end of a wire.
type conn struct {
	*wire
	owner    *process
	peer     *conn
	inbox    []packet
	deadline time.Time
	closed   bool
}

// A packet is bytes, or else the end of them.
type packet struct {
	arrives time.Time
	data    []byte
	end     error
}

func newWire(n *network, r route, client, server *process) *wire {
	w := &wire{network: n, route: r}
	w.changed.L = &w.mu
	w.client = &conn{wire: w, owner: client}
	w.server = &conn{wire: w, owner: server}
	w.client.peer = w.server
	w.server.peer = w.client
	return w
}

func connError(op string, errno syscall.Errno) error {
	return &net.OpError{Op: op, Net: "tcp", Err: errno}
}

// reset breaks the connection, behind what is already on its way.
func (w *wire) reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.broken = true
	for _, c := range []*conn{w.client, w.server} {
		c.inbox = append(c.inbox, packet{end: connError("read", syscall.ECONNRESET)})
	}
	w.changed.Broadcast()
}

func (w *wire) silence() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.silent = true
}

func (w *wire) wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changed.Broadcast()
}

func (c *conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		now := time.Now()
		until := c.deadline
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case !until.IsZero() && !now.Before(until):
			return 0, os.ErrDeadlineExceeded
		case len(c.inbox) == 0:
		case !c.inbox[0].arrives.After(now):
			return c.take(p)
		case until.IsZero() || c.inbox[0].arrives.Before(until):
			until = c.inbox[0].arrives
		}
		c.wait(until)
	}
}

func (c *conn) take(p []byte) (int, error) {
	first := &c.inbox[0]
	if first.end != nil {
		return 0, first.end
	}
	n := copy(p, first.data)
	first.data = first.data[n:]
	if len(first.data) == 0 {
		c.inbox = c.inbox[1:]
	}
	return n, nil
}

func (c *conn) wait(until time.Time) {
	if !until.IsZero() {
		defer time.AfterFunc(time.Until(until), c.wake).Stop()
	}
	c.changed.Wait()
}

func (c *conn) Write(p []byte) (int, error) {
	upgrades := bytes.HasPrefix(p, []byte("HTTP/1.1 101"))
	delay := c.network.carry(c.wire, c == c.server && !upgrades) // or no batch would follow
	c.mu.Lock()
	defer c.mu.Unlock()
	c.upgraded = c.upgraded || upgrades
	switch {
	case c.upgraded && c == c.client && (c.closed || c.broken):
		// Its reader finds out. A client's failed write waits a moment for a reply, under a stream's
		// mutex, and a bubble's clock stands still while any goroutine waits for a mutex.
		return len(p), nil
	case c.closed:
		return 0, net.ErrClosed
	case c.broken:
		return 0, connError("write", syscall.EPIPE)
	}
	c.send(packet{arrives: time.Now().Add(delay), data: bytes.Clone(p)})
	return len(p), nil
}

func (c *conn) send(p packet) {
	if !c.silent {
		c.peer.inbox = append(c.peer.inbox, p)
	}
	c.changed.Broadcast()
}

func (c *conn) Close() error {
	c.mu.Lock()
	c.closed = true
	c.send(packet{end: io.EOF})
	over := c.peer.closed
	c.mu.Unlock()
	if over {
		c.network.forget(c.wire)
	}
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline = t
	c.changed.Broadcast()
	return nil
}

func (c *conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil }
func (c *conn) LocalAddr() net.Addr              { return address(c.owner.ip + ":1") }
func (c *conn) RemoteAddr() net.Addr             { return address(c.peer.owner.ip + ":1") }

type address string

func (address) Network() string  { return "tcp" }
func (a address) String() string { return string(a) }
