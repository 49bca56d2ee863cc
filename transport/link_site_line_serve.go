package transport

import (
	"bufio"
	"bytes"
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/base/wire"
)

// RemoteAdmin is how a site answers the admin requests of head office, on one link. It is safe for concurrent use.
type RemoteAdmin struct {
	// Handler serves the requests, and decides which of them are allowed.
	Handler http.Handler

	open  atomic.Bool
	lines atomic.Int32 // how many lines are open, or are being opened
}

// SetOpen says whether the link may carry requests now. At first it may not. A request that has begun is still
// answered.
func (a *RemoteAdmin) SetOpen(open bool) { a.open.Store(open) }

// openLine opens a line to a peer that has asked for one, and serves the line until it ends. The line does not end
// with the stream on which the peer asked.
func (s *Subscription) openLine(peer *Peer) {
	lines := s.Admin.lines.Add(1)
	defer s.Admin.lines.Add(-1)
	if int(lines) > maxLines*len(s.Peers) {
		return
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	place := s.handler.streams.add(&openStream{leave: cancel, stays: true})
	if place == nil {
		return
	}
	defer s.handler.streams.remove(place)

	dialCtx, stopDialing := context.WithTimeout(ctx, lineSilence)
	defer stopDialing()
	o := dialOptions{timeout: s.Timeout, header: http.Header{lineHeader: {"admin"}}, connected: func() {}}
	sock, err := peer.dial(dialCtx, o, &dialing{})
	if err != nil {
		s.handler.Logger.Warn("cannot connect to head office for its admin request", "target", peer.URL, "error", err)
		return
	}
	context.AfterFunc(ctx, sock.close)
	s.Admin.serve(ctx, &line{socket: sock, silence: siteLineIdle})
}

// serve answers the requests on a line, until the line fails or the link may no longer carry requests.
func (a *RemoteAdmin) serve(ctx context.Context, l *line) {
	for {
		kind, body, err := l.read()
		switch {
		case err != nil || !a.open.Load():
			return
		case kind == framePing:
			err = l.send(frameProgress, nil)
		case kind == frameRequest:
			err = a.answer(ctx, l, body)
		default:
			return
		}
		if err != nil {
			return
		}
	}
}

// answer serves one request. After an error the line must be closed, which tells head office that the answer is
// incomplete.
func (a *RemoteAdmin) answer(ctx context.Context, l *line, request []byte) (err error) {
	r, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(request)))
	if err != nil {
		return err
	}
	// A handler breaks off its answer with a panic, as it does under an http.Server.
	defer func() {
		if cause := recover(); cause == http.ErrAbortHandler { //nolint:errorlint // net/http compares it this way
			err = http.ErrAbortHandler
		} else if cause != nil {
			panic(cause)
		}
	}()

	w := &lineWriter{line: l, header: http.Header{}}
	whileWorking(ctx, l, func(ctx context.Context) { a.Handler.ServeHTTP(w, r.WithContext(ctx)) })
	w.WriteHeader(http.StatusOK)
	if w.err != nil {
		return w.err
	}
	return l.send(frameEnd, nil)
}

// whileWorking calls work, and sends a frameProgress at intervals until work returns. It cancels the context of work if
// head office has closed the line.
func whileWorking(ctx context.Context, l *line, work func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	defer func() {
		cancel()
		<-stopped
	}()
	go func() {
		defer close(stopped)
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-time.After(lineProgress):
				if l.send(frameProgress, nil) != nil {
					cancel()
				}
			}
		}
	}()
	work(ctx)
}

// A lineWriter is an http.ResponseWriter that sends the answer on a line. Of the headers, it sends only Content-Type.
type lineWriter struct {
	line   *line
	header http.Header
	begun  bool  // set once the status has been sent
	err    error // the first failure to send
}

func (w *lineWriter) Header() http.Header { return w.header }

func (w *lineWriter) WriteHeader(status int) {
	if !w.begun {
		w.begun = true
		w.err = w.line.send(frameAnswer, append(wire.Uints(nil, uint64(status)), w.header.Get("Content-Type")...))
	}
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	for piece := range slices.Chunk(p, lineDataBytes) {
		if w.err == nil {
			w.err = w.line.send(frameData, piece)
		}
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(p), nil
}
