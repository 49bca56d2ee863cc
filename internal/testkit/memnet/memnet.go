// Package memnet simulates TCP in memory, for tests in virtual time. Under testing/synctest, the virtual clock stands
// still while a goroutine waits on a real socket. While a goroutine waits on this package's Conn, the clock can
// advance.
package memnet

import (
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const (
	host      = "127.0.0.1"
	firstPort = 10000
	latency   = 100 * time.Microsecond // the delay of a connection in each direction
	window    = 256 << 10
	backlog   = 1024 // how many connections can wait for Accept
)

// A Network simulates one machine's loopback interface. It ignores the host in an address, and uses only the port.
type Network struct {
	mu        sync.Mutex
	nextPort  int
	listeners map[string]*listener // the open listeners, keyed by port
	wires     map[*Wire]bool
}

// New returns a network on which nothing listens.
func New() *Network {
	return &Network{nextPort: firstPort, listeners: map[string]*listener{}, wires: map[*Wire]bool{}}
}

// Reserve returns an address that the network has never returned before.
func (n *Network) Reserve() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.nextPort++
	return net.JoinHostPort(host, strconv.Itoa(n.nextPort))
}

// Listen listens on an address. Port 0 means any free port.
func (n *Network) Listen(addr string) (net.Listener, error) {
	_, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	if port == "0" {
		return n.Listen(n.Reserve())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners[port] != nil {
		return nil, OpError("listen", syscall.EADDRINUSE)
	}
	l := &listener{network: n, port: port, waiting: make(chan *Conn, backlog)}
	n.listeners[port] = l
	return l, nil
}

// Dial connects to a listener. Dial never waits.
func (n *Network) Dial(_ context.Context, _, addr string) (net.Conn, error) {
	_, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	from := n.Reserve()
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[port]
	if l == nil || len(l.waiting) == backlog {
		return nil, OpError("dial", syscall.ECONNREFUSED)
	}
	w := NewWire(WireOptions{
		Client:   Addr(from),
		Server:   Addr(l.Addr().String()),
		Window:   window,
		Delay:    func(*Conn, []byte) time.Duration { return latency },
		OnClosed: n.forget,
	})
	n.wires[w] = true
	l.waiting <- w.Server
	return w.Client, nil
}

func (n *Network) forget(w *Wire) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.wires, w)
}

// Close closes every connection, so that no goroutine is still blocked on the network when synctest.Test ends.
func (n *Network) Close() {
	n.mu.Lock()
	wires := slices.Collect(maps.Keys(n.wires))
	n.mu.Unlock()
	for _, w := range wires {
		_ = w.Client.Close()
		_ = w.Server.Close()
	}
}

type listener struct {
	network *Network
	port    string
	waiting chan *Conn // connections that wait for Accept; closed when the listener is closed
}

func (l *listener) Accept() (net.Conn, error) {
	c, ok := <-l.waiting
	if !ok {
		return nil, net.ErrClosed
	}
	return c, nil
}

// Close frees the port, and resets the connections that were not accepted.
func (l *listener) Close() error {
	n := l.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners[l.port] != l {
		return net.ErrClosed
	}
	delete(n.listeners, l.port)
	close(l.waiting)
	for c := range l.waiting {
		c.Reset()
	}
	return nil
}

func (l *listener) Addr() net.Addr { return Addr(net.JoinHostPort(host, l.port)) }
