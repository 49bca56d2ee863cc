package webhook

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
)

// AllowHeaders is the allow rule under which a producer's message may bring headers and a query, as
// an inbound webhook does. An exported one needs it.
const AllowHeaders = "headers"

var errHeadersNotAllowed = errors.New(
	`it has "headers" but came from a producer, not an inbound webhook, and the destination's allow list does not have "` + AllowHeaders + `"`,
)

// checkRequestHeaders returns why e's headers and query may not join its request, or nil.
func (w *Sink) checkRequestHeaders(e *envelope.Envelope) error {
	if e.HasRequestHeaders() && !e.Inbound() && !slices.Contains(w.opts.Allow, AllowHeaders) {
		return errHeadersNotAllowed
	}
	return nil
}

// addInboundHeaders adds the headers with which an inbound webhook came, less those that relay sets.
func addInboundHeaders(h http.Header, e *envelope.Envelope) {
	for _, m := range e.Headers {
		if name, ok := strings.CutPrefix(
			m.Name,
			envelope.InboundPrefix,
		); ok &&
			!slices.Contains(messageHeaders, strings.ReplaceAll(name, "_", "-")) {
			h.Set(name, m.Value)
		}
	}
}

// withInboundQuery adds an inbound webhook's query to a URL. The URL's own parameters win, and
// _method is left out, since some servers take it for the request's method.
func withInboundQuery(u *url.URL, e *envelope.Envelope) *url.URL {
	if e.Query == "" || !e.HasRequestHeaders() {
		return u
	}
	const reserved = "_method="
	query := strings.NewReplacer(" ", "%20", "#", "%23").Replace(e.Query) // a batch line may have them
	target := *u
	target.RawQuery = strings.TrimPrefix(strings.TrimPrefix(mergeQuery(reserved+"&"+u.RawQuery, query), reserved), "&")
	return &target
}
