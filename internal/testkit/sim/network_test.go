package sim

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/relay/relay/internal/testkit/memnet"
)

// An impairment is a way in which the simulated network between two addresses is broken.
type impairment string

const (
	unimpaired   impairment = ""
	refused      impairment = "refused"
	blackhole    impairment = "blackhole" // a dial hangs, and a connection that is used never answers again
	flaky        impairment = "flaky"     // any write may reset its connection
	lostReplies  impairment = "lost replies"
	lateReplies  impairment = "late replies"
	lateRequests impairment = "late requests" // requests arrive after their sender has given up
	intercepted  impairment = "intercepted"   // a fake proxy answers in the server's place
)

const (
	latency  = 2 * time.Millisecond
	lateness = 15 * time.Second // the delay of late traffic; longer than a destination's timeout

	defaultWindow = 256 << 10
)

// These are the addresses of the simulated programs. They are loopback addresses only so that no proxy from the
// environment applies. None reaches a real socket.
const (
	producerIP  = "127.0.0.2"
	webhookIP   = "127.0.0.3"
	redisIP     = "127.0.0.4"
	middleboxIP = "127.0.0.5"
	streamIP    = "127.0.0.6" // a second address of Redis, so that a stream sink can be cut off without dedupe
)

// A route is the simulated network's path from a client's address to a server's.
type route struct{ from, to string }

// A network connects the simulated processes to each other, in memory.
type network struct {
	window int

	mu         sync.Mutex
	rand       *rand.Rand
	impairment map[route]impairment
	listeners  map[string]*listener
	wires      map[*wire]bool
}

func newNetwork(seed uint64, window int) *network {
	return &network{
		window:     window,
		rand:       newRand(seed),
		impairment: map[route]impairment{},
		listeners:  map[string]*listener{},
		wires:      map[*wire]bool{},
	}
}

func (n *network) set(r route, to impairment) {
	n.mu.Lock()
	defer n.mu.Unlock()
	from := n.impairment[r]
	n.impairment[r] = to
	for w := range n.wires {
		if w.route == r && (to == refused || to == intercepted || from == intercepted) {
			w.Reset()
		}
	}
}

func (n *network) impairmentOf(r route) impairment {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.impairment[r]
}

// A wire is one connection between two processes.
type wire struct {
	*memnet.Wire
	route          route
	client, server *process
}

func (n *network) newWire(r route, client, server *process) *wire {
	w := &wire{route: r, client: client, server: server}
	w.Wire = memnet.NewWire(memnet.WireOptions{
		Client: memnet.Addr(client.ip + ":1"),
		Server: memnet.Addr(server.ip + ":1"),
		Window: n.window,
		Delay: func(from *memnet.Conn, data []byte) time.Duration {
			// Do not treat the answer that opens a WebSocket as a reply to lose or delay. If it were lost, no batch
			// would follow.
			upgrades := bytes.HasPrefix(data, []byte("HTTP/1.1 101"))
			return n.carry(w, from == w.Server && !upgrades)
		},
		OnClosed: func(*memnet.Wire) { n.forget(w) },
	})
	return w
}

// carry applies the network's current fault, if any, to one write on a connection. It returns how long the data takes
// to arrive.
func (n *network) carry(w *wire, isReply bool) time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch impairment := n.impairment[w.route]; {
	case impairment == blackhole:
		w.Silence()
	case impairment == lostReplies && isReply, impairment == flaky && n.rand.IntN(4) == 0:
		w.Reset()
	case impairment == lateReplies && isReply, impairment == lateRequests && !isReply:
		return lateness
	}
	return latency
}

func (n *network) forget(w *wire) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.wires, w)
}

// A process is one simulated program's access to the network. It lasts until that program ends.
type process struct {
	network *network
	ip      string
	ended   chan struct{}
	serving atomic.Bool
}

func (n *network) spawn(ip string) *process {
	return &process{network: n, ip: ip, ended: make(chan struct{})}
}

func (p *process) isOver() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// end closes all of a simulated process's sockets. If silently is set, as for a power cut, the other ends do not
// notice.
func (p *process) end(silently bool) {
	n := p.network
	n.mu.Lock()
	if !p.isOver() {
		close(p.ended)
	}
	peers := map[*memnet.Conn]*process{} // the other process of each connection, by this process's end of it
	for w := range n.wires {
		if w.client == p {
			peers[w.Client] = w.server
		}
		if w.server == p {
			peers[w.Server] = w.client
		}
	}
	n.mu.Unlock()
	for c, peer := range peers {
		if silently && peer.ip != producerIP { // a producer is on the same machine, so it does notice
			c.Silence()
		}
		_ = c.Close()
	}
}

func (p *process) dial(ctx context.Context, _, addr string) (net.Conn, error) {
	c, err := p.connect(addr)
	if c != nil || err != nil {
		return c, err
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-p.ended:
		return nil, net.ErrClosed
	}
}

// connect opens a connection on the simulated network. If the network drops the attempt silently, it returns neither a
// connection nor an error.
func (p *process) connect(addr string) (net.Conn, error) {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	ip, _, _ := net.SplitHostPort(addr)
	r := route{p.ip, ip}
	if n.impairment[r] == intercepted {
		addr = middleboxIP + ":80"
	}
	l := n.listeners[addr]
	switch {
	case n.impairment[r] == blackhole:
		return nil, nil
	case n.impairment[r] == refused || p.isOver() || l == nil || l.owner.isOver():
		return nil, memnet.OpError("dial", syscall.ECONNREFUSED)
	}
	w := n.newWire(r, p, l.owner)
	n.wires[w] = true
	l.backlog <- w.Server
	return w.Client, nil
}

// listen opens a listener on the simulated process's own IP address. It uses only the port of the given address.
func (p *process) listen(addr string) (net.Listener, error) {
	_, port, err := net.SplitHostPort(addr)
	l := &listener{
		owner:   p,
		addr:    net.JoinHostPort(p.ip, port),
		backlog: make(chan net.Conn, 256),
		closed:  make(chan struct{}),
	}
	p.network.mu.Lock()
	defer p.network.mu.Unlock()
	p.network.listeners[l.addr] = l
	return l, err
}

// serve answers HTTP on port 80 until the simulated process ends.
func (p *process) serve(handler http.Handler) {
	l, _ := p.listen(":80")
	go func() {
		<-p.ended
		_ = l.Close()
	}()
	go http.Serve(l, handler) //nolint:errcheck // it ends with its listener
}

type listener struct {
	owner   *process
	addr    string
	backlog chan net.Conn
	closed  chan struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	l.owner.serving.Store(true)
	select {
	case c := <-l.backlog:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	n := l.owner.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners[l.addr] == l {
		delete(n.listeners, l.addr)
		close(l.closed)
	}
	return nil
}

func (l *listener) Addr() net.Addr { return memnet.Addr(l.addr) }
