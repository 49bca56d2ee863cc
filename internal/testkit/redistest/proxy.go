package redistest

import (
	"bytes"
	"sync"
	"testing"

	"github.com/relay/relay/internal/testkit/proxytest"
)

// A Proxy stands before a server, and can interfere with chosen requests.
type Proxy struct {
	addr string

	mu     sync.Mutex
	marker []byte
	left   int
	before func() // nil: lose the reply
}

// StartProxy runs a proxy until the test ends.
func StartProxy(t testing.TB, s *Server) *Proxy {
	p := &Proxy{}
	p.addr = proxytest.Start(t, s.Addr, proxytest.Options{OnRequest: p.onRequest}).Addr()
	return p
}

// URL returns the proxy's redis:// URL.
func (p *Proxy) URL() string { return "redis://" + p.addr }

// LoseReplies lets the next n requests that have a word, such as a command's name, reach the
// server, and closes the connection when it begins to answer.
func (p *Proxy) LoseReplies(word string, n int) { p.arm(word, n, nil) }

// Before runs f before the next request that has a word reaches the server.
func (p *Proxy) Before(word string, f func()) { p.arm(word, 1, f) }

// Pending returns how many of the requests that were asked for have yet to come.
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
