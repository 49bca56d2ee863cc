package webhook

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/sink"
)

const password = "s3cret-word"

// A partner is a fake server with an OAuth2 token endpoint and an API. It numbers the tokens that it issues. The API
// refuses a token whose number is below the field "oldest".
type partner struct {
	*Sink
	issued, oldest, calls, lifetime atomic.Int64
	down                            atomic.Bool
	failure                         atomic.Pointer[http.HandlerFunc] // if set, answers in place of the token endpoint
}

func newPartner(t *testing.T) *partner {
	t.Parallel()
	p := new(partner)
	mux := http.NewServeMux()
	mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		if failure := p.failure.Load(); failure != nil {
			(*failure)(w, r)
			return
		}
		id, secret, _ := r.BasicAuth()
		assert.Equal(t, []string{"shop", password, "client_credentials", "a b", "api"},
			[]string{id, secret, r.FormValue("grant_type"), r.FormValue("scope"), r.FormValue("audience")})
		w.Header().Set("Content-Type", "application/json")
		const answer = `{"access_token": "token-%d", "token_type": "bearer", "expires_in": %d}`
		_, _ = fmt.Fprintf(w, answer, p.issued.Add(1), p.lifetime.Load())
	})
	mux.HandleFunc("/api", func(w http.ResponseWriter, r *http.Request) {
		p.calls.Add(1)
		var n int64
		_, err := fmt.Sscanf(r.Header.Get("Authorization"), "Bearer token-%d", &n)
		if err != nil || n < p.oldest.Load() {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = fmt.Fprint(w, "you sent ", r.Header.Get("Authorization"))
	})
	mux.HandleFunc("/elsewhere", func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		if p.down.Load() {
			return nil, &net.OpError{Op: "dial", Err: net.ErrClosed}
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	var err error
	p.Sink, err = New(Options{
		URL:    server.URL + "/api",
		DeadOn: []int{400},
		OAuth2: &OAuth2{
			TokenURL:     server.URL + "/token?key=" + password,
			ClientID:     "shop",
			ClientSecret: password,
			Scopes:       []string{"a", "b"},
			Params:       map[string]string{"audience": "api"},
			Transport:    &http.Transport{DialContext: dial},
		},
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func (p *partner) call(t *testing.T) sink.Reply { return p.Call(t.Context(), order(), 1) }

func TestOAuth2CallsShareATokenAndItsReplacement(t *testing.T) {
	p := newPartner(t)
	for want := range int64(2) {
		p.oldest.Store(want + 1)
		var calling sync.WaitGroup
		for range 16 {
			calling.Go(func() {
				reply := p.call(t)
				assert.Equal(t, sink.Delivered, reply.Outcome)
				assert.Equal(t, "you sent Bearer *******", reply.Body)
			})
		}
		calling.Wait()
		assert.Equal(t, want+1, p.issued.Load())
	}
}

func TestOAuth2DoesNotLoopOnA401(t *testing.T) {
	p := newPartner(t)
	p.call(t)
	p.oldest.Store(100)
	assert.Equal(t, sink.Down, p.call(t).Outcome)
	assert.Equal(t, sink.Down, p.call(t).Outcome)
	assert.EqualValues(t, 1+2+1, p.calls.Load())
	assert.EqualValues(t, 2, p.issued.Load())
}

func TestOAuth2ReplacesATokenBeforeItExpires(t *testing.T) {
	p := newPartner(t)
	p.lifetime.Store(1)
	p.call(t)
	time.Sleep(600 * time.Millisecond)
	p.call(t)
	assert.EqualValues(t, 2, p.issued.Load())
}

func TestOAuth2EndpointsFailureIsTheDestinations(t *testing.T) {
	p := newPartner(t)
	p.down.Store(true)
	for _, err := range []error{p.call(t).Err, p.Check(t.Context())} {
		require.ErrorContains(t, err, "oauth2.token_url: dial")
		assert.NotContains(t, err.Error(), password)
	}
	p.down.Store(false)
	require.NoError(t, p.Check(t.Context()))

	for status, want := range map[int]string{400: "400 Bad Request (invalid_client)", 503: "503", 307: "307"} {
		p.failure.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Content-Type"] = []string{"application/json"}
			w.Header()["Location"] = []string{"/elsewhere"}
			w.Header()["Retry-After"] = []string{"7"}
			w.WriteHeader(status)
			_, _ = fmt.Fprintf(w, `{"error": "invalid_client", "error_description": %q}`, r.FormValue("client_secret"))
		})))
		reply := p.call(t)
		require.ErrorContains(t, reply.Err, want)
		assert.Equal(t, sink.Reply{Outcome: sink.Down, Err: reply.Err, RetryAfter: 7 * time.Second}, reply)
		assert.NotContains(t, reply.Err.Error(), password)
	}
	assert.Zero(t, p.calls.Load())
	p.failure.Store(nil)
	assert.Equal(t, sink.Delivered, p.call(t).Outcome)
}
