package webhook

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
)

// AllowHeaders is the allow rule that lets a producer's message bring its own headers and query, as the message of an
// inbound webhook does. An inbound webhook's message needs this rule once it has been exported and sent again.
const AllowHeaders = "headers"

var errHeadersNotAllowed = errors.New(`it has "headers" but came from a producer, not an inbound webhook, ` +
	`and the destination's allow list does not have "` + AllowHeaders + `"`)

// checkRequestHeaders returns why the message's headers and query may not be added to its request, or nil.
func (w *Sink) checkRequestHeaders(e *envelope.Envelope) error {
	if e.HasRequestHeaders() && !e.Inbound() && !slices.Contains(w.opts.Allow, AllowHeaders) {
		return errHeadersNotAllowed
	}
	return nil
}

// addInboundHeaders adds the headers that an inbound webhook came with, except for the headers that relay sets.
func addInboundHeaders(h http.Header, e *envelope.Envelope) {
	for _, m := range e.Headers {
		name, inbound := strings.CutPrefix(m.Name, envelope.InboundPrefix)
		if inbound && !slices.Contains(messageHeaders, strings.ReplaceAll(name, "_", "-")) {
			h.Set(name, m.Value)
		}
	}
}

// withInboundQuery adds an inbound webhook's query to a URL. The URL's own parameters win. The parameter _method is
// left out, since some servers read it as the request's method.
func withInboundQuery(u *url.URL, e *envelope.Envelope) *url.URL {
	if e.Query == "" || !e.HasRequestHeaders() {
		return u
	}
	// A query from a line of a batch may have spaces and "#" that are not escaped.
	query := strings.NewReplacer(" ", "%20", "#", "%23").Replace(e.Query)

	// Pretend that the URL sets _method, so that the merge drops the message's _method.
	const reserved = "_method="
	merged := mergeQuery(reserved+"&"+u.RawQuery, query)
	merged = strings.TrimPrefix(merged, reserved)

	target := *u
	target.RawQuery = strings.TrimPrefix(merged, "&")
	return &target
}
