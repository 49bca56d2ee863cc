package redistest

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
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
	listener := listen(t)
	p := &Proxy{addr: listener.Addr().String()}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { p.serve(t, client, s.Addr) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		wg.Wait()
	})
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
	p.marker, p.left, p.before = []byte("\r\n"+word+"\r\n"), n, before
}

func (p *Proxy) match(request []byte) (before func(), ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ok = p.left > 0 && bytes.Contains(request, p.marker); ok {
		p.left--
	}
	return p.before, ok
}

func (p *Proxy) serve(t testing.TB, client net.Conn, addr string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(t.Context(), func() { _ = server.Close() })()

	var lose atomic.Bool
	go func() {
		defer server.Close()
		pump(server, client, func(request []byte) bool {
			if before, ok := p.match(request); ok && before != nil {
				before()
			} else if ok {
				lose.Store(true)
			}
			return true
		})
	}()
	pump(client, server, func([]byte) bool { return !lose.Load() })
}

// pump copies for as long as pass allows.
func pump(to io.Writer, from io.Reader, pass func([]byte) bool) {
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if err != nil || !pass(buf[:n]) {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}
