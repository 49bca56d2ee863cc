package secure

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/memfs"
)

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

// call sends a request through the guard g, to a handler that answers with the request's invited origin. The last
// arguments are headers: a name, its value, the next name, and so on.
func call(g *Guard, method, url string, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, url, nil)
	w := httptest.NewRecorder()
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, Origin(r.Context()))
	})).ServeHTTP(w, r)
	return w
}

func send(g *Guard, token string) *httptest.ResponseRecorder {
	return call(g, http.MethodPost, "http://hq/v1/envelopes", "Authorization", "Bearer "+token)
}

func isDashboard(r *http.Request) bool { return r.URL.Path == "/" }

func TestTokens(t *testing.T) {
	g := NewAdminGuard(Policy{Token: "right"}, isDashboard)
	for _, c := range []struct {
		method, path, authorization string
		want                        int
	}{
		{"GET", "/v1/status", "Bearer right", 200},
		{"GET", "/v1/status", "bearer  right", 200},
		{"GET", "/v1/status", "", 401},
		{"GET", "/v1/status", "Bearer ", 401},
		{"GET", "/v1/status", "Bearer righ", 401},
		{"GET", "/v1/status", "Basic right", 401},
		{"GET", "/health", "", 200},
		{"GET", "/health", "Bearer wrong", 401},
		{"GET", "/health/../v1/status", "", 401},
		{"GET", "/live", "Bearer wrong", 200},
		{"GET", "/", "", 200},
		{"POST", "/", "", 401},
	} {
		answer := call(g, c.method, "http://any.example"+c.path, "Authorization", c.authorization)
		assert.Equal(t, c.want, answer.Code, "%+v", c)
	}

	g.Set(Policy{Token: "next"})
	assert.Equal(t, 401, send(g, "right").Code)
	assert.Equal(t, 200, send(g, "next").Code)
}

func TestATokenMayComeAsBasic(t *testing.T) {
	post := func(token, credentials string, headers ...string) *httptest.ResponseRecorder {
		headers = append(headers, "Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(credentials)))
		g := NewProducerGuard(Policy{Token: token, NeedsToken: true}, nil)
		return call(g, "POST", "http://hq/v1/topics/t", headers...)
	}
	for credentials, want := range map[string]int{
		"anyone:right": 200, ":right": 200, "right:": 200, "right:x": 200, "anyone:wrong": 401, ":": 401,
	} {
		assert.Equal(t, want, post("right", credentials).Code, credentials)
	}
	assert.Equal(t, 200, post("a:b", "a:b").Code)
	assert.Equal(t, 401, post("", ":").Code)
	assert.Equal(t, 403, post("right", ":right", "Origin", "http://other.example").Code)
	challenges := post("right", ":wrong").Header().Values("WWW-Authenticate")
	assert.Equal(t, []string{`Bearer realm="relay"`, `Basic realm="relay"`}, challenges)
}

func TestAReadTokenChangesNothing(t *testing.T) {
	g := NewAdminGuard(Policy{Token: "all", ReadToken: "read"}, nil)
	for method, want := range map[string]int{"GET": 200, "HEAD": 200, "POST": 403, "PUT": 403, "DELETE": 403} {
		assert.Equal(t, want, call(g, method, "http://hq/v1/x", "Authorization", "Bearer read").Code, method)
		assert.Equal(t, 200, call(g, method, "http://hq/v1/x", "Authorization", "Bearer all").Code, method)
	}
	g.Set(Policy{Token: "all"})
	assert.Equal(t, 401, call(g, "GET", "http://hq/v1/x", "Authorization", "Bearer read").Code)
}

func TestARefusalIsAProblemThatRepeatsNoToken(t *testing.T) {
	w := send(NewProducerGuard(Policy{Token: "right"}, nil), "hunter2")
	assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
	assert.Contains(t, w.Header().Get("WWW-Authenticate"), "Bearer")
	assert.NotContains(t, w.Body.String(), "hunter2")
	var problem struct{ Status int }
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &problem))
	assert.Equal(t, 401, problem.Status)
}

func TestAnExposedListenerWithNoTokenAdmitsNobody(t *testing.T) {
	g := NewProducerGuard(Policy{NeedsToken: true}, NewInvites(memfs.New(), "/invites", quiet()))
	assert.Equal(t, 401, send(g, "").Code)
	assert.Equal(t, 401, send(g, "guess").Code)
	assert.Equal(t, 200, call(g, "GET", "http://hq/health").Code)
}

func TestBrowserRules(t *testing.T) {
	producer := NewProducerGuard(Policy{}, nil)
	admin := NewAdminGuard(Policy{Hosts: []string{"Ops.Example"}}, isDashboard)
	reboundWithToken := []string{"Origin", "http://evil.example", "Authorization", "Bearer x"}
	for name, c := range map[string]struct {
		method, url     string
		headers         []string
		producer, admin int
	}{
		"program":             {"POST", "http://127.0.0.1:1/x", nil, 200, 200},
		"program by IPv6":     {"POST", "http://[::1]:1/x", nil, 200, 200},
		"program by name":     {"GET", "http://relay:1/x", nil, 200, 403},
		"listed name":         {"GET", "http://ops.example:1/x", nil, 200, 200},
		"own page":            {"POST", "http://localhost:1/x", []string{"Sec-Fetch-Site", "same-origin"}, 200, 200},
		"typed address":       {"GET", "http://localhost:1/x", []string{"Sec-Fetch-Site", "none"}, 200, 200},
		"cross-site write":    {"POST", "http://localhost:1/x", []string{"Sec-Fetch-Site", "cross-site"}, 403, 403},
		"cross-site read":     {"GET", "http://localhost:1/x", []string{"Sec-Fetch-Site", "cross-site"}, 403, 403},
		"another local port":  {"POST", "http://localhost:1/x", []string{"Origin", "http://localhost:2"}, 403, 403},
		"sandboxed page":      {"POST", "http://localhost:1/x", []string{"Origin", "null"}, 403, 403},
		"link to dashboard":   {"GET", "http://localhost:1/", []string{"Sec-Fetch-Site", "cross-site"}, 403, 200},
		"rebound name":        {"POST", "http://evil.example/x", []string{"Origin", "http://evil.example"}, 403, 403},
		"rebound, with token": {"POST", "http://evil.example/x", reboundWithToken, 403, 403},
	} {
		assert.Equal(t, c.producer, call(producer, c.method, c.url, c.headers...).Code, "producer: %s", name)
		assert.Equal(t, c.admin, call(admin, c.method, c.url, c.headers...).Code, "admin: %s", name)
	}
}

func BenchmarkGuard(b *testing.B) {
	for name, token := range map[string]string{"open": "", "token": "0123456789abcdefghijklmnop"} {
		b.Run(name, func(b *testing.B) {
			g := NewProducerGuard(Policy{Token: token}, NewInvites(memfs.New(), "/invites", quiet()))
			h := g.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			r := httptest.NewRequest(http.MethodPost, "/v1/batch", nil)
			w := httptest.NewRecorder()
			r.Header.Set("Authorization", "Bearer "+token)
			b.ReportAllocs()
			for b.Loop() {
				h.ServeHTTP(w, r)
			}
		})
	}
}
