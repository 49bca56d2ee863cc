package memnet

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

// WireOptions are the settings of one simulated connection.
type WireOptions struct {
	Client, Server Addr
	// Window is how many bytes each end may write that the other end has not yet read. When the window is full, Write
	// waits.
	Window int
	// Delay returns how long the written data takes to reach the other end. The function may call Wire.Reset or
	// Wire.Silence, to break the connection at this write.
	Delay func(from *Conn, data []byte) time.Duration
	// OnClosed is called when both ends have been closed.
	OnClosed func(*Wire)
}

// A Wire is one connection, with its two ends.
type Wire struct {
	Client, Server *Conn

	opts    WireOptions
	mu      sync.Mutex
	changed sync.Cond
	broken  bool // set by Reset; every write then fails
	silent  bool // set by Silence; later writes and closes never reach the other end
}

// A Conn is one end of a connection in memory (a Wire). It implements net.Conn.
type Conn struct {
	*Wire
	addr   Addr
	peer   *Conn
	inbox  []packet
	closed bool
	window int // how many written bytes the peer may leave unread before Write waits
	unread int // bytes that this end has written and its peer has not read, lost bytes included

	readDeadline, writeDeadline time.Time
}

// A packet is what one end of a connection sends to the other. It holds either data, or the error, such as io.EOF, that
// Read returns after the last data.
type packet struct {
	arrives time.Time
	data    []byte
	end     error
}

// NewWire returns an open connection.
func NewWire(opts WireOptions) *Wire {
	w := &Wire{opts: opts}
	w.changed.L = &w.mu
	w.Client = &Conn{Wire: w, addr: opts.Client, window: opts.Window}
	w.Server = &Conn{Wire: w, addr: opts.Server, window: opts.Window}
	w.Client.peer = w.Server
	w.Server.peer = w.Client
	return w
}

// OpError returns the error that a real socket gives for an operation, such as "dial".
func OpError(op string, errno syscall.Errno) error {
	return &net.OpError{Op: op, Net: "tcp", Err: errno}
}

// Reset breaks the connection. Bytes that are already on their way still arrive.
func (w *Wire) Reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.broken = true
	for _, c := range []*Conn{w.Client, w.Server} {
		c.inbox = append(c.inbox, packet{end: OpError("read", syscall.ECONNRESET)})
	}
	w.changed.Broadcast()
}

// Silence simulates a network that drops all packets. From now on, no write or close at either end reaches the other
// end.
func (w *Wire) Silence() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.silent = true
}

func (w *Wire) wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changed.Broadcast()
}

// Read waits until bytes from the peer have arrived, and copies them into p.
func (c *Conn) Read(p []byte) (int, error) {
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

func (c *Conn) take(p []byte) (int, error) {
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

func (c *Conn) wait(until time.Time) {
	if !until.IsZero() {
		defer time.AfterFunc(time.Until(until), c.wake).Stop()
	}
	c.changed.Wait()
}

// Write sends p to the peer. It blocks only while the peer has more unread bytes than the connection buffers.
func (c *Conn) Write(p []byte) (written int, err error) {
	delay := c.opts.Delay(c, p)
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

// awaitRoom waits until the peer has read enough for this end to write more. It returns how many bytes may be written.
func (c *Conn) awaitRoom() (int, error) {
	for {
		room := c.window - c.unread
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.broken:
			return 0, OpError("write", syscall.EPIPE)
		case !c.writeDeadline.IsZero() && !time.Now().Before(c.writeDeadline):
			return 0, os.ErrDeadlineExceeded
		case room > 0:
			return room, nil
		case c.peer.closed && !c.silent:
			return 0, OpError("write", syscall.EPIPE)
		}
		c.wait(c.writeDeadline)
	}
}

// BufferWithoutLimit lets this end write any amount without waiting for its peer to read.
func (c *Conn) BufferWithoutLimit() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.window = math.MaxInt32
}

func (c *Conn) send(p packet) {
	if !c.silent {
		c.peer.inbox = append(c.peer.inbox, p)
	}
	c.changed.Broadcast()
}

// Close ends this end's reads and writes. The peer reads what was written, and then io.EOF.
func (c *Conn) Close() error {
	c.mu.Lock()
	c.closed = true
	c.send(packet{end: io.EOF})
	bothClosed := c.peer.closed
	c.mu.Unlock()
	if bothClosed {
		c.opts.OnClosed(c.Wire)
	}
	return nil
}

func (c *Conn) setDeadlines(t time.Time, deadlines ...*time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, deadline := range deadlines {
		*deadline = t
	}
	c.changed.Broadcast()
	return nil
}

// SetDeadline sets the time after which reads and writes fail, as in net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.readDeadline, &c.writeDeadline)
}

// SetReadDeadline sets the time after which reads fail, as in net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.readDeadline) }

// SetWriteDeadline sets the time after which writes fail, as in net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeDeadline) }

// LocalAddr returns the address of this end of the connection.
func (c *Conn) LocalAddr() net.Addr { return c.addr }

// RemoteAddr returns the address of the other end of the connection.
func (c *Conn) RemoteAddr() net.Addr { return c.peer.addr }

// An Addr is a host and a port, such as "127.0.0.1:80".
type Addr string

// Network returns "tcp". It implements net.Addr.
func (Addr) Network() string { return "tcp" }

func (a Addr) String() string { return string(a) }
