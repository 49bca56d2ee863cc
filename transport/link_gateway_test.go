package transport

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
)

// gateway returns a handler that passes each WebSocket message on to h, and closes with 1009 at one over the limit.
func gateway(t *testing.T, h http.Handler, limit int64, passesHeaders bool) http.Handler {
	behind := NewHTTPClient(servePipes(t, NewServer(h, nil)), nil, 1)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != streamPath {
			h.ServeHTTP(w, r)
			return
		}
		protocols := []string{streamProtocol}
		ctx := context.Background()
		options := &websocket.DialOptions{HTTPClient: behind, Subprotocols: protocols}
		far, answer, err := websocket.Dial(ctx, "http://hq"+streamPath, options)
		assert.NoError(t, err)
		defer func() { _ = far.CloseNow() }()
		if passesHeaders {
			w.Header().Set(piecesHeader, answer.Header.Get(piecesHeader))
		}
		near, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: protocols})
		assert.NoError(t, err)
		defer func() { _ = near.CloseNow() }()
		near.SetReadLimit(limit)
		pass := func(from, to *websocket.Conn) {
			for {
				kind, message, err := from.Read(ctx)
				if err != nil || to.Write(ctx, kind, message) != nil {
					return
				}
			}
		}
		go pass(far, near)
		pass(near, far)
	})
}

func TestALargeBatchPassesAGatewayThatLimitsWebSocketMessages(t *testing.T) {
	for _, passesHeaders := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			s, _ := newPath(t, gateway(t, NewHandler(&fakeNode{}, Options{}), pieceBytes, passesHeaders)).sender()
			for _, err := range sendAll(t, s, pipeline(1, 2<<20, pieceBytes, 1)) {
				assert.NoError(t, err)
			}
			assert.Equal(t, passesHeaders, s.Streams(), "without pieces, POST carries them")
		})
	}
}

func TestAStreamAsksAProxyForATunnelAndOtherwiseForTheUpgrade(t *testing.T) {
	t.Parallel()
	for _, tunnels := range []bool{true, false} {
		h := NewHandler(&fakeNode{}, Options{})
		behind, _ := url.Parse(serve(t, h))
		var connects atomic.Int32
		proxy, _ := url.Parse(serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "Basic dTpw", r.Header.Get("Proxy-Authorization"))
			if r.Method != http.MethodConnect {
				r.Header.Del("Upgrade")
				h.ServeHTTP(w, r)
				return
			}
			connects.Add(1)
			assert.Equal(t, "hq.test:7080", r.Host)
			if !tunnels {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			far, err := orSystem(nil)(r.Context(), "tcp", behind.Host)
			assert.NoError(t, err)
			defer far.Close()
			near, _, _ := http.NewResponseController(w).Hijack()
			defer near.Close()
			_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(near, far) }()
			_, _ = io.Copy(far, near)
		})))
		proxy.User = url.UserPassword("u", "p")
		peer := Peer{URL: "http://hq.test:7080", Client: newHTTPClient(nil, nil, 1, http.ProxyURL(proxy))}
		s := NewSender(SenderOptions{Peers: []Peer{peer}, Timeout: time.Minute})
		mustSend(t, s, batchOf(1))
		assert.Equal(t, tunnels, s.Streams())
		assert.EqualValues(t, 1, connects.Load())
		s.Close()
	}
}
