package transport

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
)

// A site sends each report of its health as a POST of its own, whichever carrier its batches use. So a report adds
// nothing to a batch, and does not wait behind a backlog. The body is JSON, and the answer is a 204.
const (
	reportPath     = "/v1/link/health"
	maxReportBytes = 8 << 10
)

var errNotInvited = refusal{http.StatusForbidden, errors.New("this path is only for a relay that holds an invite")}

// report serves POST /v1/link/health. The site is the one that the request's token names.
func (h *handler) report(u *upload) error {
	site := h.Origin(u.request.Context())
	if site == "" || h.TakeReport == nil {
		return errNotInvited
	}
	report, err := u.readAll(u, u.request.ContentLength, limit{maxReportBytes, "a site's report"})
	if err == nil {
		err = h.TakeReport(site, report)
	}
	if err == nil {
		u.writer.WriteHeader(http.StatusNoContent)
	}
	return err
}

// Report sends a report of this site's health to the peer at an address, which must be one of Addresses. A failure
// does not make the sender move to another peer. If the peer refuses the report, the error is a *Problem.
func (s *Sender) Report(ctx context.Context, address string, report []byte) error {
	peer := &s.opts.Peers[slices.Index(s.Addresses(), address)]
	limit := s.opts.Timeout + atFloorRate(maxReportBytes)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, stalled(limit))
	defer cancel()
	req, err := peer.newRequest(ctx, http.MethodPost, reportPath)
	if err != nil {
		return err
	}
	req.Body = io.NopCloser(bytes.NewReader(report))
	req.ContentLength = int64(len(report))
	// Keep the connection only if batches go as POSTs too. Otherwise head office would hold an idle connection for each
	// site.
	req.Close = s.Streams()

	switch r, err := peer.do(req); {
	case err != nil:
		return err
	case r.StatusCode != http.StatusNoContent:
		return problemOf(r.Response, r.body)
	}
	return nil
}
