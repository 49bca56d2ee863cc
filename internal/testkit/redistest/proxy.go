package redistest

import (
	"bytes"
	"sync"
	"testing"

	"github.com/relay/relay/internal/testkit/proxytest"
)

// A Proxy sits in front of a server, and can interfere with chosen requests.
type Proxy struct {
	addr string

	mu     sync.Mutex
	marker []byte
	left   int
	before func() // runs before a matching request is passed on; if nil, the proxy drops that request's reply
}

// StartProxy runs a proxy until the test ends.
func StartProxy(t testing.TB, s *Server) *Proxy {
	p := &Proxy{}
	p.addr = proxytest.Start(t, s.Addr, proxytest.Options{OnRequest: p.onRequest}).Addr()
	return p
}

// URL returns the proxy's redis:// URL.
func (p *Proxy) URL() string { return "redis://" + p.addr }

// LoseReplies loses the replies to the next n requests that contain the given word, such as a command's name. Each
// request reaches the server, but the connection closes when the server begins to answer.
func (p *Proxy) LoseReplies(word string, n int) { p.arm(word, n, nil) }

// Before runs f just before the next request that contains the given word reaches the server.
func (p *Proxy) Before(word string, f func()) { p.arm(word, 1, f) }

// Pending returns how many more matching requests the proxy will interfere with, after the last call of LoseReplies or
// Before.
func (p *Proxy) Pending() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.left
}

func (p *Proxy) arm(word string, n int, before func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.marker = []byte("\r\n" + word + "\r\n")
	p.left = n
	p.before = before
}

func (p *Proxy) match(request []byte) (before func(), ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ok = p.left > 0 && bytes.Contains(request, p.marker)
	if ok {
		p.left--
	}
	return p.before, ok
}

func (p *Proxy) onRequest(request []byte) (loseReply bool) {
	before, ok := p.match(request)
	if ok && before != nil {
		before()
	}
	return ok && before == nil
}
