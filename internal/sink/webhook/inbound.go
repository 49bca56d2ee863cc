package webhook

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
)

// AllowHeaders is an entry for Options.Allow. It lets a producer's message add its own headers and query to the webhook
// request. A message from an inbound webhook may do that without this entry, unless the message has been exported and
// then sent again by a producer.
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

// addInboundHeaders adds to h the headers that the message had when it arrived at an inbound webhook. It leaves out the
// headers that relay sets itself.
func addInboundHeaders(h http.Header, e *envelope.Envelope) {
	for _, m := range e.Headers {
		name, inbound := strings.CutPrefix(m.Name, envelope.InboundPrefix)
		if inbound && !slices.Contains(messageHeaders, strings.ReplaceAll(name, "_", "-")) {
			h.Set(name, m.Value)
		}
	}
}

// withInboundQuery returns the URL with the query that the message had when it arrived at an inbound webhook. If both
// have a parameter, the URL's value is kept. The message's parameter _method is left out, since some servers read it as
// the request's method.
func withInboundQuery(u *url.URL, e *envelope.Envelope) *url.URL {
	if e.Query == "" || !e.HasRequestHeaders() {
		return u
	}
	// If the message came as a JSON line in a producer's batch, its query may have spaces and "#" that are not escaped.
	query := strings.NewReplacer(" ", "%20", "#", "%23").Replace(e.Query)

	// Pretend that the URL sets _method, so that the merge drops the message's _method.
	const reserved = "_method="
	merged := mergeQuery(reserved+"&"+u.RawQuery, query)
	merged = strings.TrimPrefix(merged, reserved)

	target := *u
	target.RawQuery = strings.TrimPrefix(merged, "&")
	return &target
}
