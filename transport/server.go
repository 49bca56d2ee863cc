package transport

import (
	"cmp"
	"container/list"
	"context"
	"crypto/tls"
	"log"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"time"
)

const (
	maxConnections = 4096
	maxHeaderBytes = 32 << 10
	// headerTimeout is how long a client has to send a request's headers. The TLS handshake has a separate limit of the
	// same length.
	headerTimeout = 20 * time.Second
	writeTimeout  = 2 * stallTimeout

	// serverIdle is how long the server keeps an idle connection. It is longer than the 10 minutes for which Google's
	// load balancers keep a connection. If the server closed a connection first, a request that was just being sent on
	// that connection would get a 502.
	serverIdle = 11 * time.Minute
)

// NewServer returns an HTTP/1.1 server that limits the number of its connections, and the time and memory that each
// connection can take. A handler has 30 s to read a body and a minute to answer, unless it moves those deadlines as it
// makes progress. The logger may be nil.
func NewServer(handler http.Handler, logger *slog.Logger) *http.Server {
	open := newConnections(maxConnections)
	return &http.Server{
		Handler:           handler,
		Protocols:         onlyHTTP1(),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       stallTimeout,
		WriteTimeout:      writeTimeout,
		IdleTimeout:       serverIdle,
		ConnState:         open.track,
		ConnContext:       open.remember,
		ErrorLog:          log.New(serverLog{cmp.Or(logger, slog.New(slog.DiscardHandler))}, "", 0),
	}
}

// onlyHTTP1 turns off HTTP/2. Each request then has its own connection, so dropping a silent connection harms no other
// request.
func onlyHTTP1() *http.Protocols {
	var p http.Protocols
	p.SetHTTP1(true)
	return &p
}

type serverLog struct{ logger *slog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	level := slog.LevelError
	if strings.Contains(text, "TLS handshake error") { // any client can cause this error, so log it at debug level
		level = slog.LevelDebug
	}
	l.logger.Log(context.Background(), level, "HTTP server error", "error", text)
	return len(line), nil
}

// connections limits the number of open connections. When a new connection exceeds the limit, the connection that has
// waited longest for a request's headers is closed. If all the other connections are serving requests, the new
// connection itself is closed.
type connections struct {
	limit int

	mu sync.Mutex
	// open maps each open connection to its entry in the list c.waiting, or to nil while the connection serves a
	// request.
	open    map[net.Conn]*list.Element
	waiting list.List // each net.Conn that waits for a request, longest wait first
}

func newConnections(limit int) *connections {
	return &connections{limit: limit, open: map[net.Conn]*list.Element{}}
}

type connectionKey struct{}

// A connection is one of the connections that a server counts.
type connection struct {
	net.Conn
	among *connections
}

// remember returns the context for a connection's requests, through which leaveLimit finds the connection.
func (c *connections) remember(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, connection{conn, c})
}

// leaveLimit stops counting the connection of a request, until rejoin is called. A request that only waits calls it, so
// that many such requests keep no producer out. The caller must have a limit of its own.
func leaveLimit(request context.Context) (rejoin func()) {
	conn, ok := request.Value(connectionKey{}).(connection)
	if !ok {
		return func() {}
	}
	c := conn.among
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.open, conn.Conn)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.open[conn.Conn] = nil
	}
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	if state == http.StateNew {
		// This runs in the server's accept loop. Let the connections that are already accepted do their work first.
		// After a restart, thousands of sites connect at once. They then wait in the kernel's queue, at no cost.
		// Otherwise they would all start their TLS handshakes, and most would be displaced before they had finished.
		defer runtime.Gosched()
	}
	displaced := c.move(conn, state)
	if secure, ok := displaced.(*tls.Conn); ok {
		// Close the connection beneath TLS. Closing TLS itself writes to the client, which could block the accept loop.
		displaced = secure.NetConn()
	}
	if displaced != nil {
		_ = displaced.Close()
	}
}

func (c *connections) move(conn net.Conn, state http.ConnState) (displaced net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	place, known := c.open[conn]
	if !known && state != http.StateNew {
		return nil // the connection was already closed to make room
	}
	if place != nil {
		c.waiting.Remove(place)
	}
	switch state {
	case http.StateNew, http.StateIdle:
		c.open[conn] = c.waiting.PushBack(conn)
	case http.StateActive:
		c.open[conn] = nil
	default:
		delete(c.open, conn)
	}
	// A connection that has rejoined may be over the limit while no connection waits. It goes once it is idle.
	if len(c.open) > c.limit && c.waiting.Len() > 0 {
		displaced = c.waiting.Remove(c.waiting.Front()).(net.Conn)
		delete(c.open, displaced)
	}
	return displaced
}
