package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/transport"
)

// Head office passes each request for /v1/sites/NAME/admin/v1/… to the site NAME. It sends only the method, the path,
// the query, the body, and these headers. So the caller's token never reaches the site.
const (
	callerHeader   = "Relay-Caller"    // who asked, in the form TOKEN_NAME@HEAD_OFFICE, quoted as a Go string
	readOnlyHeader = "Relay-Read-Only" // present if the caller may only read
)

// Sites is how a head office reaches its sites.
type Sites struct {
	Name   string // head office's own name
	Logger *slog.Logger
	Audit  Recorder
	// Call passes a request to a site, as transport.Handler.CallSite does. If this node has no such site, the error
	// wraps api.ErrNotFound.
	Call func(site string, r *http.Request) (*http.Response, error)

	asked requestLog
}

// sitePath is the pattern of the paths at which head office passes requests to a site.
const sitePath = "/v1/sites/{name}/admin/v1/{path...}"

// Wrap returns a handler that passes the requests for a site to that site, and all other requests to next.
func (s *Sites) Wrap(next http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", next)
	pass := audited(s.pass, s.Audit)
	mux.HandleFunc(sitePath, func(w http.ResponseWriter, r *http.Request) {
		protect(w, "default-src 'none'; frame-ancestors 'none'; sandbox")
		setWriteDeadline(w, time.Time{}) // Call has its own limit on time
		if err := pass(w, r); err != nil {
			transport.WriteProblem(w, statusOf(err), err.Error())
		}
	})
	return mux
}

// pass answers a request for sitePath with the site's answer. It returns an error only if it has written nothing.
func (s *Sites) pass(w http.ResponseWriter, r *http.Request) error {
	site := r.PathValue("name")
	request, err := s.requestFor(w, r)
	if err != nil {
		return err
	}
	s.asked.log(s.Logger, "passing an admin request to a site", request, secure.Caller(r.Context()), site)

	resp, err := s.Call(site, request)
	if errors.Is(err, api.ErrNotFound) {
		return err
	}
	if err == nil {
		defer resp.Body.Close()
		err = copyAnswer(w, resp)
	}
	if err != nil {
		status, detail := explainFailure(err, request)
		transport.WriteProblem(w, status, fmt.Sprintf("site %.80q %s", site, detail))
	}
	return nil
}

// requestFor returns the request to send to the site, for the request r to head office.
func (s *Sites) requestFor(w http.ResponseWriter, r *http.Request) (*http.Request, error) {
	body, err := readBytes(w, r)
	if err != nil {
		return nil, err
	}
	// Cut the path as it was sent, so that an escaped "/" in a message's id stays escaped.
	const slashes = 5 // in "/v1/sites/NAME/admin/"
	path := "/" + strings.SplitN(r.URL.EscapedPath(), "/", slashes+1)[slashes]
	request, err := http.NewRequestWithContext(r.Context(), r.Method, "http://site"+path, bytes.NewReader(body))
	if err != nil {
		return nil, invalid("the path is malformed")
	}
	request.URL.RawQuery = r.URL.RawQuery
	request.Header.Set(callerHeader, strconv.QuoteToASCII(secure.Caller(r.Context())+"@"+s.Name))
	if secure.ReadOnly(r.Context()) {
		request.Header.Set(readOnlyHeader, "true")
	}
	return request, nil
}

// explainFailure returns the status and the words for a request that a site has not answered. The words follow the
// site's name in a sentence.
func explainFailure(err error, request *http.Request) (status int, detail string) {
	switch {
	case errors.Is(err, transport.ErrSiteAway) && errors.Is(err, transport.ErrSiteRefuses):
		return http.StatusForbidden, "is not connected, and by its last report it does not allow admin requests: " +
			"set admin.remote to read or write in its config"
	case errors.Is(err, transport.ErrSiteAway):
		return http.StatusServiceUnavailable, "is not connected: `relay sites` says when it was last heard. " +
			"A site that only sends connects for admin requests only if it has admin.remote, from relay 0.3.0 on"
	case errors.Is(err, transport.ErrSiteTooOld):
		return http.StatusNotImplemented, "runs a relay that is too old for admin requests: " +
			"upgrade it to 0.3.0 or later, and set admin.remote there"
	case errors.Is(err, transport.ErrSiteRefuses):
		return http.StatusForbidden, "does not allow admin requests from this head office: " +
			"set admin.remote to read or write in its config"
	case errors.Is(err, transport.ErrSiteBusy):
		return http.StatusServiceUnavailable, "is answering too many admin requests: try again"
	case errors.Is(err, transport.ErrSiteSilent):
		return http.StatusGatewayTimeout, "does not respond, so the request was not sent: " +
			"its link may have just gone down"
	}
	detail = "gave no usable answer: " + err.Error()
	if !onlyReads(request) {
		detail += "; it may or may not have made the change"
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return http.StatusGatewayTimeout, detail
	}
	return http.StatusBadGateway, detail
}

func onlyReads(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead
}
