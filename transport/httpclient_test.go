package transport

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// net/http's default client follows a redirect by turning a POST into a GET, which loses the payload but looks like
// success. Relay's client must return the redirect instead.

func TestARedirectIsNotFollowedIntoABodylessGET(t *testing.T) {
	url := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			http.Redirect(w, r, "/login", http.StatusFound)
		}
	}))
	for client, want := range map[*http.Client]int{{}: http.StatusOK, NewHTTPClient(nil, nil, 1): http.StatusFound} {
		resp, err := client.Post(url, "", strings.NewReader("payload"))
		require.NoError(t, err)
		bodyOf(t, resp)
		assert.Equal(t, want, resp.StatusCode)
	}
}

func TestIdleConnectionsAreKeptForEveryWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) })
		pipes := servePipes(t, NewServer(slow, nil))
		var dials atomic.Int32
		dial := func(ctx context.Context, network, address string) (net.Conn, error) {
			dials.Add(1)
			return pipes(ctx, network, address)
		}
		standard := &http.Client{Transport: &http.Transport{DialContext: dial}}
		for client, want := range map[*http.Client]int32{standard: 8 + 6, NewHTTPClient(dial, nil, 8): 8} {
			for range 2 {
				var wg sync.WaitGroup
				for range 8 {
					wg.Go(func() { _, _ = client.Get("http://127.0.0.1") })
				}
				wg.Wait()
			}
			assert.Equal(t, want, dials.Swap(0))
		}
	})
}

func TestHTTP2IsNotUsed(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	trust := server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	trust.NextProtos = nil
	for client, want := range map[*http.Client]int{server.Client(): 2, NewHTTPClient(nil, trust, 1): 1} {
		resp, err := client.Get(server.URL)
		require.NoError(t, err)
		bodyOf(t, resp)
		assert.Equal(t, want, resp.ProtoMajor)
	}
}

// If a reused connection breaks, net/http silently repeats a POST that has an Idempotency-Key, as the link's POSTs do.
// The first attempt may have reached the receiver. So the error must never say that the batch was not sent.
func TestASilentResendIsNeverReportedAsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHandler(&fakeNode{}, Options{})
		pipes := servePipes(t, NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == linkPath {
				_, _ = io.Copy(io.Discard, r.Body)
				panic(http.ErrAbortHandler)
			}
			h.ServeHTTP(w, r)
		}), nil))
		var dials atomic.Int32
		s := senderTo(t, timeout, peerOver(func(ctx context.Context, network, address string) (net.Conn, error) {
			if dials.Add(1) > 1 {
				return nil, net.ErrClosed
			}
			return pipes(ctx, network, address)
		}))
		require.NoError(t, s.Check(t.Context()))
		assert.False(t, failedSend(t, s, batchOf(1)).NotSent)
		assert.EqualValues(t, 2, dials.Load())
	})
}
