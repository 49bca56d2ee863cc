package transport

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/porttest"
)

const timeout = 10 * time.Second

func peerOver(dial DialFunc) Peer {
	return Peer{URL: "http://127.0.0.1", Client: NewHTTPClient(dial, nil, 1)}
}

func relayOverPipes(t *testing.T) DialFunc {
	return servePipes(t, NewServer(NewHandler(&fakeNode{}, Options{}), nil))
}

// A bufferedConn accepts every write at once and sends the bytes later, as a kernel with large buffers does.
type bufferedConn struct {
	net.Conn
	queue chan []byte
}

func (c bufferedConn) Write(p []byte) (int, error) {
	c.queue <- slices.Clone(p)
	return len(p), nil
}

// slowBehindBuffers returns a network that carries 64 kbit/s, and whose buffers accept every write at once.
func slowBehindBuffers(t *testing.T, dial DialFunc) DialFunc {
	meter := NewMeter(dial)
	meter.SetBandwidth(8000)
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := meter.Dial(ctx, network, address)
		queue := make(chan []byte, 1000)
		go func() {
			for {
				select {
				case p := <-queue:
					_, _ = conn.Write(p)
				case <-t.Context().Done():
					return
				}
			}
		}()
		return bufferedConn{conn, queue}, err
	}
}

func TestASlowLinkThatMakesProgressDoesNotTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		peer := peerOver(slowBehindBuffers(t, relayOverPipes(t)))
		_, err := senderTo(t, timeout, peer).Send(t.Context(), batchOf(1<<20))
		require.NoError(t, err)
		assert.Greater(t, time.Since(start), 10*timeout)
	})
}

// behindProxy removes the hop-by-hop headers, as a proxy would.
func behindProxy(t *testing.T) DialFunc {
	h := NewHandler(&fakeNode{}, Options{})
	return servePipes(t, NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Connection")
		h.ServeHTTP(w, r)
	}), nil))
}

func TestATightBandwidthDoesNotTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		meter := NewMeter(behindProxy(t))
		meter.SetBandwidth(500)
		_, err := senderTo(t, timeout, peerOver(meter.Dial)).Send(t.Context(), batchOf(200_000))
		require.NoError(t, err)
	})
}

func TestPatienceGrowsWhereAProxyHidesProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := senderTo(t, timeout, peerOver(slowBehindBuffers(t, behindProxy(t))))
		b := batchOf(250_000)
		assert.EqualError(t, failedSend(t, s, b), "timeout: no progress for 10s")
		assert.EqualError(t, failedSend(t, s, b), "timeout: no progress for 20s")
		// Both sends succeed, because the sender keeps the longer timeout that it has learned.
		for range 2 {
			_, err := s.Send(t.Context(), b)
			require.NoError(t, err)
		}
	})
}

// A mutedConn is a connection that a test can mute. It then stays open, but drops all that is written to it.
type mutedConn struct {
	net.Conn
	muted *atomic.Bool
}

func (c mutedConn) Write(p []byte) (int, error) {
	if c.muted.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestASilentConnectionIsDroppedAndRedialled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dial := relayOverPipes(t)
		switches := make(chan *atomic.Bool, 2)
		s := senderTo(t, timeout, peerOver(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			muted := new(atomic.Bool)
			switches <- muted
			return mutedConn{conn, muted}, err
		}))
		require.NoError(t, s.Check(t.Context()))
		(<-switches).Store(true)

		start := time.Now()
		failure := failedSend(t, s, batchOf(1))
		assert.Equal(t, timeout, time.Since(start))
		assert.ErrorIs(t, failure, context.DeadlineExceeded)
		assert.Equal(t, &SendError{Err: failure.Err, Shrink: true}, failure)
		_, err := s.Send(t.Context(), batchOf(1))
		assert.NoError(t, err)
	})
}

func TestAHungDialIsNotSentAndDoesNotHideAStandby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung := peerOver(func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		s := senderTo(t, timeout, hung, hung, peerOver(relayOverPipes(t)))
		failure := failedSend(t, s, batchOf(1))
		assert.Equal(t, &SendError{Err: failure.Err, NotSent: true}, failure)
		start := time.Now()
		require.NoError(t, s.Check(t.Context()))
		assert.Equal(t, timeout, time.Since(start))
		_, err := s.Send(t.Context(), batchOf(1))
		assert.NoError(t, err)
	})
}

// A lateConn delays each read a little, so that a failed write is always noticed before the server's answer.
type lateConn struct{ net.Conn }

func (c lateConn) Read(p []byte) (int, error) {
	defer time.Sleep(time.Millisecond)
	return c.Conn.Read(p)
}

func TestAnEarly413IsNotMistakenForAReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dial := func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			go func() {
				_, _ = far.Read(make([]byte, 100))
				_, _ = io.WriteString(far, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
				_ = far.Close()
			}()
			return lateConn{near}, nil
		}
		assert.True(t, failedSend(t, senderTo(t, timeout, peerOver(dial)), batchOf(1<<20)).TooLarge)
		time.Sleep(replyGrace)
	})
}

// startNginx runs nginx as a proxy that limits request bodies to 1 MiB. When it refuses a body, it closes the
// connection without reading the rest.
func startNginx(t *testing.T, upstream string) (url string) {
	nginx, err := exec.LookPath("nginx")
	if err != nil {
		t.Skip("nginx is not installed")
	}
	addr := porttest.Reserve(t)
	dir := t.TempDir()
	config := fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; events {}
http {
	access_log off;
	client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
	server { listen %s; client_max_body_size 1m; lingering_close off; location / { proxy_pass %s; } }
}`, addr, upstream)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600))
	cmd := exec.CommandContext(t.Context(), nginx, "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return "http://" + addr
}

func TestThroughNginx(t *testing.T) {
	s := senderTo(t, time.Minute, Peer{URL: startNginx(t, serve(t, NewHandler(&fakeNode{}, Options{})))})
	require.Eventually(t, func() bool { return s.Check(t.Context()) == nil }, 2*time.Minute, 5*time.Millisecond)
	small := batchOf(100_000)
	large := batchOf(4 << 20)
	for range 20 {
		failure := failedSend(t, s, large)
		require.True(t, failure.TooLarge, failure)
		_, err := s.Send(t.Context(), small)
		require.NoError(t, err)
	}
}
