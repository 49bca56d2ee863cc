package sim

import (
	"bytes"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// A wire is one connection. In each direction it buffers the network's window, and then a writer waits.
type wire struct {
	network        *network
	route          route
	client, server *conn

	mu      sync.Mutex
	changed sync.Cond
	broken  bool // reset: writes fail
	silent  bool // nothing more arrives, not even its end
}

// A conn is one end of a wire.
type conn struct {
	*wire
	owner  *process
	peer   *conn
	inbox  []packet
	closed bool
	window int // the most that may be unread
	unread int // bytes that it has written and its peer has not read, those that were lost included

	readDeadline, writeDeadline time.Time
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
	w.client = &conn{wire: w, owner: client, window: n.window}
	w.server = &conn{wire: w, owner: server, window: n.window}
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
		until := c.readDeadline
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
	c.peer.unread -= n
	c.changed.Broadcast()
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

func (c *conn) Write(p []byte) (written int, err error) {
	upgrades := bytes.HasPrefix(p, []byte("HTTP/1.1 101"))
	delay := c.network.carry(c.wire, c == c.server && !upgrades) // or no batch would follow
	c.mu.Lock()
	defer c.mu.Unlock()
	for written < len(p) {
		room, err := c.awaitRoom()
		if err != nil {
			return written, err
		}
		part := bytes.Clone(p[written:min(len(p), written+room)])
		c.unread += len(part)
		c.send(packet{arrives: time.Now().Add(delay), data: part})
		written += len(part)
	}
	return written, nil
}

// awaitRoom waits until the window has room, and returns how much.
func (c *conn) awaitRoom() (int, error) {
	for {
		room := c.window - c.unread
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.broken:
			return 0, connError("write", syscall.EPIPE)
		case !c.writeDeadline.IsZero() && !time.Now().Before(c.writeDeadline):
			return 0, os.ErrDeadlineExceeded
		case room > 0:
			return room, nil
		case c.peer.closed && !c.silent:
			return 0, connError("write", syscall.EPIPE)
		}
		c.wait(c.writeDeadline)
	}
}

func (c *conn) bufferWithoutLimit() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.window = math.MaxInt32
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

func (c *conn) setDeadlines(t time.Time, deadlines ...*time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, deadline := range deadlines {
		*deadline = t
	}
	c.changed.Broadcast()
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.readDeadline, &c.writeDeadline)
}

func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadlines(t, &c.readDeadline) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeDeadline) }
func (c *conn) LocalAddr() net.Addr                { return address(c.owner.ip + ":1") }
func (c *conn) RemoteAddr() net.Addr               { return address(c.peer.owner.ip + ":1") }

type address string

func (address) Network() string  { return "tcp" }
func (a address) String() string { return string(a) }
