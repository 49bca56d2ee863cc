package transport

import (
	"bufio"
	"container/list"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/net/http/httpguts"

	"github.com/relay/relay/envelope"
)

const (
	// maxStreams is the most streams on which other relays may send to this node. When another stream opens at this
	// limit, the stream that has been unused for longest is closed. The closed stream's sender opens a new stream when
	// it next has something to send.
	maxStreams = 2048
	// recheckEvery is how often the handler checks that each open stream's access token is still valid, even if the
	// stream is idle.
	recheckEvery = time.Second
	// recheckAnyway is how often that check runs while the rules of access have not changed. The check also records
	// that each token is still in use.
	recheckAnyway = time.Minute
)

var errRevoked = refusal{http.StatusUnauthorized, errors.New("the token is wrong, or has been revoked")}

// streams lists the open streams of one handler. The HTTP server cannot do that, because it forgets a connection once
// the connection is upgraded.
type streams struct {
	limit  int
	admits func(*http.Request) bool
	rules  func() any // see Options.Rules

	// Only recheck uses these fields.
	checkedRules any
	checkedAt    time.Time

	mu      sync.Mutex
	open    list.List // each *openStream that counts toward the limit, the least recently used first
	staying list.List // each *openStream that has openStream.stays
	timer   *time.Timer
	added   bool // set if a stream has opened since the last check; its token may have ended while it opened
	closed  bool
	serving sync.WaitGroup
}

type openStream struct {
	request *http.Request // the request that opened the stream; nil if this node opened the stream
	leave   func()        // ends the stream, and never blocks
	stays   bool          // set if the stream sends to a site; such a stream is never closed because of maxStreams
}

// add registers a stream, and returns its entry in the list. It returns nil if the handler is closed.
func (ss *streams) add(s *openStream) *list.Element {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.closed {
		return nil
	}
	ss.serving.Add(1)
	ss.added = true
	if ss.timer == nil {
		ss.timer = time.AfterFunc(recheckEvery, ss.recheck)
	}
	if s.stays {
		return ss.staying.PushBack(s)
	}
	if ss.open.Len() >= ss.limit {
		ss.open.Remove(ss.open.Front()).(*openStream).leave()
	}
	return ss.open.PushBack(s)
}

func (ss *streams) used(e *list.Element) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.open.MoveToBack(e)
}

func (ss *streams) remove(e *list.Element) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.open.Remove(e) // Remove does nothing if e is in the other list.
	ss.staying.Remove(e)
	ss.serving.Done()
}

func (ss *streams) all() (all []*openStream) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, streams := range []*list.List{&ss.open, &ss.staying} {
		for e := streams.Front(); e != nil; e = e.Next() {
			all = append(all, e.Value.(*openStream))
		}
	}
	return all
}

func (h *handler) Recheck() { h.streams.endRevoked() }

// endRevoked ends the streams whose tokens are no longer valid.
func (ss *streams) endRevoked() {
	for _, s := range ss.all() {
		if s.request != nil && !ss.admits(s.request) {
			s.leave()
		}
	}
}

// recheck calls endRevoked if that is due, and runs again later while any stream is open.
func (ss *streams) recheck() {
	ss.mu.Lock()
	added := ss.added
	ss.added = false
	closed := ss.closed
	ss.mu.Unlock()
	if closed {
		return
	}
	var rules any
	if ss.rules != nil {
		rules = ss.rules()
	}
	if added || rules == nil || rules != ss.checkedRules || time.Since(ss.checkedAt) >= recheckAnyway {
		ss.checkedRules = rules
		ss.checkedAt = time.Now()
		ss.endRevoked()
	}

	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.open.Len()+ss.staying.Len() == 0 {
		ss.timer = nil
	} else {
		ss.timer.Reset(recheckEvery)
	}
}

func (h *handler) Close(ctx context.Context) {
	ss := &h.streams
	ss.mu.Lock()
	ss.closed = true
	ss.mu.Unlock()
	for _, s := range ss.all() {
		s.leave()
	}
	served := make(chan struct{})
	go func() {
		ss.serving.Wait()
		close(served)
	}()
	select {
	case <-served:
	case <-ctx.Done():
	}
}

// stream serves GET /v1/link.
func (h *handler) stream(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method != http.MethodGet:
		refuseMethod(w, http.MethodGet)
		return
	case !httpguts.HeaderValuesContainsToken(r.Header["Upgrade"], "websocket") ||
		!httpguts.HeaderValuesContainsToken(r.Header["Sec-Websocket-Protocol"], streamProtocol):
		if site := h.Origin(r.Context()); site != "" && h.Sites != nil && r.Header.Get(receiveHeader) != "" {
			h.Sites.NoteNoUpgrade(site)
		}
		w.Header().Set("Upgrade", "websocket")
		detail := "this path takes only a WebSocket with the protocol " + streamProtocol
		WriteProblem(w, http.StatusUpgradeRequired, detail+"; a proxy may have dropped the upgrade")
		return
	case r.Header.Get(lineHeader) != "":
		if err := h.acceptLine(w, r); err != nil {
			WriteProblem(w, statusOf(err), err.Error())
		}
		return
	case r.Header.Get(receiveHeader) != "":
		if err := h.downlink(w, r); err != nil {
			WriteProblem(w, statusOf(err), err.Error())
		}
		return
	}

	progress, _ := strconv.ParseUint(r.Header.Get(progressHeader), 10, 32)
	sock, err := acceptStream(w, r, stallTimeout, nil)
	if err != nil {
		return // the WebSocket library has already answered the request
	}
	e := &receivingEnd{
		socket:        sock,
		handler:       h,
		origin:        h.Origin(r.Context()),
		idle:          streamIdle + 5*time.Minute,
		progressEvery: max(time.Duration(progress)*time.Millisecond, minProgress),
	}

	opener := withoutHandshake(r)
	place := h.streams.add(&openStream{request: opener, leave: e.leave})
	if place == nil {
		sock.close()
		return
	}

	prepare := func(*envelope.Batch) error {
		h.streams.used(place)
		if !h.Admits(opener) {
			return errRevoked
		}
		return nil
	}
	// The handler does not wait, so that the server frees its buffers for the connection.
	e.start(prepare, func(error) { h.streams.remove(place) })
}

// withoutHandshake returns a copy of a stream's request, without the headers that served only to open the stream. The
// copy is kept for as long as the stream, for Options.Admits.
func withoutHandshake(r *http.Request) *http.Request {
	kept := *r
	kept.Header = http.Header{}
	for name, values := range r.Header {
		handshake := name == "Upgrade" || name == "Connection" || strings.HasPrefix(name, "Sec-Websocket-")
		if !handshake && name != receiveHeader && name != progressHeader && name != piecesHeader {
			kept.Header[name] = slices.Clone(values)
		}
	}
	return &kept
}

// acceptStream upgrades a request to a stream. wrote is called after each write to the stream, and may be nil.
func acceptStream(w http.ResponseWriter, r *http.Request, timeout time.Duration, wrote func()) (*socket, error) {
	h := &hijacker{ResponseWriter: w, stepped: &steppedConn{timeout: timeout, wrote: wrote}}
	w.Header().Set(piecesHeader, "1")
	ws, err := websocket.Accept(h, r, &websocket.AcceptOptions{Subprotocols: []string{streamProtocol}})
	if err != nil {
		return nil, err
	}
	return newSocket(ws, h.stepped, r.Header), nil
}

// A hijacker gives a request's connection to the WebSocket library, and routes the library's writes through a
// steppedConn.
type hijacker struct {
	http.ResponseWriter
	stepped *steppedConn
}

func (h *hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	conn = countedConn{conn, &h.stepped.bytes}
	h.stepped.ReadWriteCloser = conn

	// Replace the server's buffers with smaller ones. Peek moves over any bytes that the server has already read. The
	// library takes those, and then reads from conn.
	early := buffers.Reader.Buffered()
	reader := bufio.NewReaderSize(io.LimitReader(buffers, int64(early)), max(bufferBytes, early))
	_, err = reader.Peek(early)
	small := bufio.NewReadWriter(reader, bufio.NewWriterSize(h.stepped, bufferBytes))
	return conn, small, errors.Join(err, buffers.Flush(), conn.SetDeadline(time.Time{}))
}

// A countedConn counts the bytes that it sends and receives.
type countedConn struct {
	net.Conn
	bytes *atomic.Uint64
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(uint64(n))
	return n, err
}

func (c countedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.bytes.Add(uint64(n))
	return n, err
}
