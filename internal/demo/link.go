package demo

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/relay/relay/transport"
)

var errCut = errors.New("network is unreachable (the demo has cut the link)")

// A Link is a dialer with which the demo simulates a network outage. Cutting the link closes its connections and makes
// new dials fail. It is safe for concurrent use.
type Link struct {
	dial transport.DialFunc

	mu  sync.Mutex
	up  context.Context // is cancelled when a simulated outage begins
	cut context.CancelFunc
}

// NewLink returns a Link that opens its connections with dial. The link works until the demo starts an outage.
func NewLink(dial transport.DialFunc) *Link {
	l := &Link{dial: dial}
	l.up, l.cut = context.WithCancel(context.Background())
	return l
}

// Dial opens a connection, which is closed when the next simulated outage begins. During an outage, Dial fails.
func (l *Link) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	l.mu.Lock()
	up := l.up
	l.mu.Unlock()
	if up.Err() != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: errCut}
	}
	conn, err := l.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return cuttable{conn, context.AfterFunc(up, func() { conn.Close() })}, nil
}

// cutUntil starts a simulated outage. It closes the link's connections, and refuses new connections until the returned
// function is called.
func (l *Link) cutUntil() (restore func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut()
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.up, l.cut = context.WithCancel(context.Background())
	}
}

// A cuttable is a connection that is closed when a simulated outage of its Link begins.
type cuttable struct {
	net.Conn
	forget func() bool // cancels the callback that would close this connection at the next outage
}

func (c cuttable) Close() error {
	c.forget()
	return c.Conn.Close()
}
