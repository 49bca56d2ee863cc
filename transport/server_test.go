package transport

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// announce opens a connection, and sends only the headers of a POST whose body has the given size.
func announce(t *testing.T, dial DialFunc, address string, size int) net.Conn {
	conn, err := dial(t.Context(), "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "POST /v1/topics/a HTTP/1.1\r\nHost: relay\r\nContent-Length: %d\r\n\r\n", size)
	require.NoError(t, err)
	return conn
}

func answerOn(t *testing.T, conn net.Conn) *http.Response {
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	return resp
}

// trickle writes the given number of bytes to conn once a second, for the given number of seconds.
func trickle(conn net.Conn, bytes, seconds int) {
	for range seconds {
		time.Sleep(time.Second)
		if _, err := conn.Write(make([]byte, bytes)); err != nil {
			return
		}
	}
}

func TestSlowClientsAreCutAndSlowLinksAreNot(t *testing.T) {
	for name, c := range map[string]struct{ head, rate, seconds, status int }{
		"silent":               {0, 0, 0, 408},
		"trickling":            {0, 1, 600, 408},
		"fast, then trickling": {1 << 20, 1, 600, 408},
		"8 kbit/s":             {0, 1000, 600, 202},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dial := servePipes(t, NewServer(NewHandler(&fakeNode{}, Options{}), nil))
				start := time.Now()
				conn := announce(t, dial, "", max(c.head+c.rate*c.seconds, 1))
				var wg sync.WaitGroup
				wg.Go(func() {
					_, _ = conn.Write(make([]byte, c.head))
					trickle(conn, c.rate, c.seconds)
				})
				assert.Equal(t, c.status, answerOn(t, conn).StatusCode)
				assert.Equal(t, c.status == 408, time.Since(start) < stallTimeout+time.Second)
				_ = conn.Close()
				wg.Wait()
			})
		})
	}
}

func TestUploadsThatOnlyAnnounceASizeStarveNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dial := servePipes(t, NewServer(NewHandler(&fakeNode{}, Options{}), nil))
		for range 2000 {
			_, _ = announce(t, dial, "", 8<<20).Write([]byte("x"))
		}
		conn := announce(t, dial, "", 8<<20)
		go func() { _, _ = conn.Write(make([]byte, 8<<20)) }()
		assert.Equal(t, http.StatusAccepted, answerOn(t, conn).StatusCode)
	})
}

func TestPastTheBudgetLargeUploadsAreRefusedAndSmallOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHandler(&fakeNode{}, Options{InFlightBytes: 4 << 20})
		hog := announce(t, servePipes(t, NewServer(h, nil)), "", 7<<19)
		_, _ = hog.Write(make([]byte, 7<<19-1))
		large := strings.Repeat("x", 2<<20)
		requireProblem(t, post(h, "/v1/topics/a", large), 503, "in flight")
		assert.Equal(t, http.StatusAccepted, post(h, "/v1/topics/a", "small").StatusCode)

		_ = hog.Close()
		synctest.Wait()
		alone := post(h, "/v1/topics/a", large+large+large)
		assert.Equal(t, http.StatusAccepted, alone.StatusCode, "alone, even one over the budget passes")
	})
}

// pacedZeros is an endless reader of zeros that waits a millisecond in each read, so that concurrent uploads advance at
// the same pace.
type pacedZeros struct{}

func (pacedZeros) Read(p []byte) (int, error) {
	time.Sleep(time.Millisecond)
	return min(len(p), 64<<10), nil
}

func TestOfACrowdOfLargestUploadsSomeSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 2 << 20
		h := NewHandler(&nullNode{}, Options{MessageBytes: size, InFlightBytes: 4 * size})
		var accepted, refused atomic.Int32
		var wg sync.WaitGroup
		for range 200 {
			wg.Go(func() {
				switch call(h, http.MethodPost, "/v1/topics/a", io.LimitReader(pacedZeros{}, size)).StatusCode {
				case http.StatusAccepted:
					accepted.Add(1)
				case http.StatusServiceUnavailable:
					refused.Add(1)
				}
			})
		}
		wg.Wait()
		assert.Contains(t, []int32{1, 2, 3}, accepted.Load())
		assert.EqualValues(t, 200, accepted.Load()+refused.Load())
		assert.Zero(t, h.(*handler).budget.used)
	})
}

func TestARefusalComesAtOnceAndDoesNotBreakTheUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := NewServer(NewHandler(&fakeNode{}, Options{MessageBytes: 100}), nil)
		conn := announce(t, servePipes(t, server), "", 4<<20)
		requireProblem(t, answerOn(t, conn), 413, "at most 100 bytes") // before a byte of the body
		_, err := conn.Write(make([]byte, 4<<20))
		assert.NoError(t, err, "a broken write would hide the answer")
	})
}

func TestIdleConnectionsGiveWayAtTheCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := NewServer(NewHandler(&fakeNode{}, Options{}), nil)
		server.ConnState = newConnections(3).track
		dial := servePipes(t, server)
		busy := announce(t, dial, "", 1)
		synctest.Wait()
		var idle []net.Conn
		for range 5 {
			conn, _ := dial(t.Context(), "", "")
			_, _ = io.WriteString(conn, "POST /v1/to")
			idle = append(idle, conn)
		}
		assert.Equal(t, http.StatusAccepted, answerOn(t, announce(t, dial, "", 0)).StatusCode)
		_, _ = busy.Write([]byte("x"))
		assert.Equal(t, http.StatusAccepted, answerOn(t, busy).StatusCode)
		for i, conn := range idle {
			_, err := io.WriteString(conn, "p")
			assert.Equal(t, i < 4, err != nil, "connection %d", i)
		}
	})
}

func TestAnIdleConnectionOutlastsALoadBalancersTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := announce(t, servePipes(t, NewServer(NewHandler(&fakeNode{}, Options{}), nil)), "", 0)
		bodyOf(t, answerOn(t, conn))
		start := time.Now()
		_, err := conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
		assert.Greater(t, time.Since(start), 620*time.Second)
	})
}

func TestARequestThatOnlyWaitsKeepsNoOtherConnectionOut(t *testing.T) {
	c := newConnections(1)
	waiter, producer := net.Pipe()
	c.move(waiter, http.StateNew)
	c.move(waiter, http.StateActive)
	rejoin := leaveLimit(c.remember(t.Context(), waiter))
	assert.Nil(t, c.move(producer, http.StateNew))
	c.move(producer, http.StateActive)

	rejoin()
	assert.Nil(t, c.move(producer, http.StateActive))
	assert.Equal(t, waiter, c.move(waiter, http.StateIdle), "over the limit, it goes once it is idle")
}
