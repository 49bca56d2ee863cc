package envelope

import (
	"net/http"
	"slices"
	"strings"
)

// InboundPrefix marks the headers that a message keeps from an inbound webhook, which is an HTTP call that an outside
// service makes to relay. For example, the request header X-Event is stored as http-x-event.
const InboundPrefix = "http-"

// InboundHeader is the header that relay adds to the request of an inbound webhook (an HTTP call from an outside
// service to relay). The header's value is the webhook's name.
const InboundHeader = "relay-inbound"

// ProviderHeader is the header that relay adds if the message's id is its provider's own. The value is the provider's
// name, such as "stripe".
const ProviderHeader = "relay-provider"

// notKept lists the request headers that are dropped when an inbound webhook (an HTTP call from an outside service)
// becomes a message. No sink gets these headers.
var notKept = []string{
	// These headers describe one connection, or the envelope has a field for them.
	"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "http2-settings",
	"proxy-authenticate", "proxy-authorization", "proxy-connection", "host", "content-length", "content-type",
	// These headers are credentials for relay itself.
	"authorization", "cookie",
	// Some servers take the method or the path from these headers, which would bypass
	// a destination's allow list.
	"x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url",
}

// isInbound reports whether a lower-case name is InboundPrefix followed by the name of a request header that is not
// listed in notKept.
func isInbound(name string) bool {
	name, ok := strings.CutPrefix(name, InboundPrefix)
	return ok && name != "" && !slices.Contains(notKept, strings.ReplaceAll(name, "_", "-"))
}

// InboundHeaders returns the request headers that a message keeps, with InboundPrefix added, sorted by name. A header
// that appears twice has its values joined, and a byte that is not UTF-8 becomes U+FFFD.
func InboundHeaders(header http.Header) []Header {
	hopByHop := map[string]bool{}
	for name := range strings.SplitSeq(strings.Join(header["Connection"], ","), ",") {
		hopByHop[http.CanonicalHeaderKey(strings.TrimSpace(name))] = true
	}
	kept := make([]Header, 0, len(header))
	for name, values := range header {
		if stored := InboundPrefix + strings.ToLower(name); isInbound(stored) && !hopByHop[name] {
			value := strings.TrimSpace(strings.Join(values, ", "))
			kept = append(kept, Header{stored, strings.ToValidUTF8(value, "\uFFFD")})
		}
	}
	// Sorting fails only on a repeated name, and an http.Header has each name once.
	_ = SortHeaders(kept)
	return kept
}

// Inbound reports whether e came from an inbound webhook, which is an HTTP call that an outside service makes to relay.
func (e *Envelope) Inbound() bool { return slices.ContainsFunc(e.Headers, marksInbound) }

// HasProviderID reports whether e came from an inbound webhook, under its provider's id. Two such messages with one id
// are the same event, even if the provider has changed the body between its attempts.
func (e *Envelope) HasProviderID() bool {
	namesProvider := func(h Header) bool { return h.Name == InboundPrefix+ProviderHeader }
	return slices.ContainsFunc(e.Headers, namesProvider) && e.Inbound()
}

// DropInboundMark removes the header that makes [Envelope.Inbound] true, and keeps the
// other headers.
func (e *Envelope) DropInboundMark() { e.Headers = slices.DeleteFunc(e.Headers, marksInbound) }

func marksInbound(h Header) bool { return h.Name == InboundPrefix+InboundHeader }

// HasRequestHeaders reports whether e has any http-* header. Such headers hold the request headers of an inbound
// webhook (an HTTP call from an outside service). A producer may also set them.
func (e *Envelope) HasRequestHeaders() bool {
	return slices.ContainsFunc(e.Headers, func(h Header) bool { return strings.HasPrefix(h.Name, InboundPrefix) })
}
