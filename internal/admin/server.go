// Package admin is the operator's interface to a node: the HTTP API, its OpenAPI description, the dashboard, and a
// client for the CLI.
//
// The API is strict, because a misspelt filter must never make a discard drop more messages than intended. A request
// with anything that the API does not understand gets a 400 that names the cause.
//
// This package checks no credentials. The caller must wrap the handler in a secure.Guard, which checks tokens. Requests
// for which [Public] returns true need no token.
package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

// A Backend is the node that the API shows and controls. If a method's error wraps [api.ErrNotFound], [api.ErrInvalid]
// or [api.ErrConflict], the API answers 404, 400 or 409 respectively. The reply includes the error's text.
type Backend interface {
	Status(ctx context.Context) (api.Status, error)
	Sites(ctx context.Context) ([]api.Site, error)
	Search(ctx context.Context, q api.Query) (api.Page, error)
	Audit(ctx context.Context, q api.AuditQuery) (api.Audit, error)

	SetRetry(ctx context.Context, enabled bool) error
	RetryNow(ctx context.Context) error
	SetRetryAt(ctx context.Context, destination string, enabled bool) error
	RetryNowAt(ctx context.Context, destination string) error
	// SetPaused pauses or resumes the named destination. An empty name means every destination.
	SetPaused(ctx context.Context, destination string, paused bool) error
	Reload(ctx context.Context) error
	// StopAccepting makes the node refuse new messages, until a reload or a restart.
	StopAccepting(ctx context.Context) error

	ReplayDead(ctx context.Context, s api.Selection) (api.Result, error)
	DiscardDead(ctx context.Context, s api.Selection) (api.Result, error)
	// AddDead turns the selected pending or parked messages into dead letters.
	AddDead(ctx context.Context, s api.Selection) (api.Result, error)
	// Replay sends the selected delivered messages again. It can send only the messages that the node still stores; the
	// setting storage.retain says for how long the node stores them.
	Replay(ctx context.Context, s api.Selection) (api.Result, error)
	// Discard drops undelivered messages of one destination.
	Discard(ctx context.Context, s api.Selection) (api.Result, error)

	// Resend sends again the forwarded messages that have no receipt yet. If destination is empty, it applies to every
	// destination that is another relay.
	Resend(ctx context.Context, destination string) (api.Result, error)
	AskForReceipts(ctx context.Context) error

	// Forget removes a site or an origin from the node. If messages still wait for the site, Forget fails, unless
	// discard is set. With discard, it drops those messages and returns their number.
	Forget(ctx context.Context, name string, discard bool) (api.Result, error)
	Invite(ctx context.Context, request api.InviteRequest) (api.Invite, error)
	Invites(ctx context.Context) ([]api.Token, error)
	// Revoke ends the token with an id, or all of a name's tokens if id is empty.
	Revoke(ctx context.Context, name, id string) error
}

// A Node is a Backend that also records the changes that are asked of it.
type Node interface {
	Backend
	Recorder
}

// writeTimeout is the time limit for each write of a reply. The work before the reply has no time limit.
const writeTimeout = time.Minute

// NewHandler returns the handler of the admin port. The handler serves the dashboard, and the admin API for the given
// backend. It passes requests for /metrics and /metrics/sites to the given metrics handler.
func NewHandler(backend Node, metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	methods := map[string][]string{}
	for _, route := range routes(backend, metrics) {
		route.handle = audited(route.handle, backend)
		mux.Handle(route.method+" "+route.path, route)
		// Also accept each path with a trailing slash. The exception is /v1/messages, where the slash is followed by a
		// message id.
		if route.path != "/v1/messages" && !strings.HasSuffix(route.path, "...}") {
			mux.Handle(route.method+" "+route.path+"/{$}", route)
		}
		methods[route.path] = append(methods[route.path], route.method)
	}
	for path, allowed := range methods {
		mux.Handle(path, wrongMethod(strings.Join(allowed, ", ")))
	}
	mux.HandleFunc("/", serveStatic)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		protect(w, contentSecurityPolicy)
		mux.ServeHTTP(w, r)
	})
}

// protect sets the headers that limit what a browser may do with an answer.
func protect(w http.ResponseWriter, policy string) {
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Cache-Control", "no-store")
}

// A handler answers a request. It may return an error only if it has written nothing, because the caller then writes
// the error as the reply.
type handler func(http.ResponseWriter, *http.Request) error

// A route is one method and path of the admin API, with its handler. Each route is documented in openapi.yaml.
type route struct {
	method, path string
	query        []string // the keys that the URL's query may have
	handle       handler
}

func routes(b Backend, metrics http.Handler) []route {
	s := server{b}
	serveMetrics := func(w http.ResponseWriter, r *http.Request) error {
		metrics.ServeHTTP(w, r)
		return nil
	}
	return []route{
		{http.MethodGet, "/metrics", nil, serveMetrics},
		{http.MethodGet, "/metrics/sites", nil, serveMetrics},
		{http.MethodGet, "/v1/status", nil, s.status},
		{http.MethodGet, "/v1/sites", nil, s.sites},
		{http.MethodGet, "/v1/messages", append(filterKeys(), "limit", "after", "details"), s.search},
		{http.MethodGet, "/v1/messages/{id...}", append(filterKeys("id"), "limit", "after"), s.message},
		{http.MethodGet, "/v1/counts", append(filterKeys(), "limit"), s.counts},
		{http.MethodGet, "/v1/payload", []string{"ref"}, s.payload},
		{http.MethodGet, "/v1/dead/export", filterKeys("state"), s.export},
		{http.MethodGet, "/v1/audit", []string{"by", "since", "before", "limit", "after"}, s.audit},

		{http.MethodPut, "/v1/retry", nil, s.setRetry},
		{http.MethodPost, "/v1/retry/now", nil, command(func(r *http.Request) error {
			return b.RetryNow(r.Context())
		})},
		{http.MethodPut, "/v1/destinations/{name}/retry", nil, s.setRetry},
		{http.MethodPost, "/v1/destinations/{name}/retry/now", nil, command(func(r *http.Request) error {
			return b.RetryNowAt(r.Context(), r.PathValue("name"))
		})},
		{http.MethodPost, "/v1/pause", nil, s.setPaused(true)},
		{http.MethodPost, "/v1/resume", nil, s.setPaused(false)},
		{http.MethodPost, "/v1/destinations/{name}/pause", nil, s.setPaused(true)},
		{http.MethodPost, "/v1/destinations/{name}/resume", nil, s.setPaused(false)},
		{http.MethodPost, "/v1/reload", nil, command(func(r *http.Request) error { return b.Reload(r.Context()) })},
		{http.MethodPost, "/v1/stop-accepting", nil, command(func(r *http.Request) error {
			return b.StopAccepting(r.Context())
		})},

		{http.MethodPost, "/v1/dead/replay", nil, selecting(b.ReplayDead)},
		{http.MethodPost, "/v1/dead/discard", nil, selecting(b.DiscardDead)},
		{http.MethodPost, "/v1/dead/add", nil, selecting(b.AddDead)},
		{http.MethodPost, "/v1/replay", nil, selecting(b.Replay)},
		{http.MethodPost, "/v1/discard", nil, selecting(s.discard)},

		{http.MethodPost, "/v1/resend", nil, s.resend},
		{http.MethodPost, "/v1/destinations/{name}/resend", nil, s.resend},
		{http.MethodPost, "/v1/receipts/now", nil, command(func(r *http.Request) error {
			return b.AskForReceipts(r.Context())
		})},

		{http.MethodPost, "/v1/forget", nil, s.forget},
		{http.MethodPost, "/v1/invites", nil, s.invite},
		{http.MethodGet, "/v1/invites", nil, s.invites},
		{http.MethodDelete, "/v1/invites/{name}", []string{"id"}, command(s.revoke)},
	}
}

func (rt route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Remove the server's write deadline, because a replay of a large backlog can take longer than any fixed limit.
	setWriteDeadline(w, time.Time{})
	err := checkQuery(r.URL.RawQuery, rt.query)
	if err == nil {
		err = rt.handle(w, r)
	}
	if err != nil {
		transport.WriteProblem(w, statusOf(err), err.Error())
	}
}

func statusOf(err error) int {
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, api.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, api.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, api.ErrConflict):
		return http.StatusConflict
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}

func wrongMethod(allowed string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Allow", allowed)
		transport.WriteProblem(w, http.StatusMethodNotAllowed, fmt.Sprintf("%.80q takes %s", r.URL.Path, allowed))
	}
}

func reply(w http.ResponseWriter, v any) error {
	var body bytes.Buffer
	enc := json.NewEncoder(&body)
	// Do not escape <, > and &, so that payloads stay readable. This is safe, because the header
	// "X-Content-Type-Options: nosniff" stops a browser from showing the reply as a web page.
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	// A failed write means that the client has gone, so there is nobody to report it to.
	_ = write(w, body.Bytes())
	return nil
}

func write(w http.ResponseWriter, p []byte) error {
	// Write the reply in pieces of 64 KiB, each with a new deadline. So a slow client is not cut off while it still
	// makes progress.
	for piece := range slices.Chunk(p, 64<<10) {
		setWriteDeadline(w, time.Now().Add(writeTimeout))
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

func setWriteDeadline(w http.ResponseWriter, t time.Time) {
	// Setting the deadline fails only for a writer without a connection, such as a test's recorder. Such a writer needs
	// no deadline.
	_ = http.NewResponseController(w).SetWriteDeadline(t)
}
