package envelope

import (
	"net/http"
	"slices"
	"strings"
)

// InboundPrefix begins the name under which a message keeps a header of the inbound webhook that brought it.
const InboundPrefix = "http-"

// InboundHeader is the header, added on arrival, that has the inbound webhook's name.
const InboundHeader = "relay-inbound"

// notKept are the headers that never pass from an inbound webhook to a sink.
var notKept = []string{
	// They are about one connection, or the message has a field for them.
	"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", "http2-settings",
	"proxy-authenticate", "proxy-authorization", "proxy-connection", "host", "content-length", "content-type",
	// They are credentials for relay.
	"authorization", "cookie",
	// Some servers obey them, which would get round a destination's allow list.
	"x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url",
}

// isInbound reports whether a lower-case name is that of a kept header.
func isInbound(name string) bool {
	name, ok := strings.CutPrefix(name, InboundPrefix)
	return ok && name != "" && !slices.Contains(notKept, strings.ReplaceAll(name, "_", "-"))
}

// InboundHeaders returns what a message keeps of a request's headers, in order. A header that
// appears twice has its values joined, and a byte that is not UTF-8 becomes U+FFFD.
func InboundHeaders(header http.Header) []Header {
	hopByHop := map[string]bool{}
	for name := range strings.SplitSeq(strings.Join(header["Connection"], ","), ",") {
		hopByHop[http.CanonicalHeaderKey(strings.TrimSpace(name))] = true
	}
	kept := make([]Header, 0, len(header))
	for name, values := range header {
		if stored := InboundPrefix + strings.ToLower(name); isInbound(stored) && !hopByHop[name] {
			kept = append(
				kept,
				Header{stored, strings.ToValidUTF8(strings.TrimSpace(strings.Join(values, ", ")), "\uFFFD")},
			)
		}
	}
	_ = SortHeaders(kept) // a request's names are distinct
	return kept
}

// Inbound reports whether e came as an inbound webhook.
func (e *Envelope) Inbound() bool { return slices.ContainsFunc(e.Headers, marksInbound) }

// DropInboundMark makes Inbound false, and leaves the other headers.
func (e *Envelope) DropInboundMark() { e.Headers = slices.DeleteFunc(e.Headers, marksInbound) }

func marksInbound(h Header) bool { return h.Name == InboundPrefix+InboundHeader }

// HasRequestHeaders reports whether e has an inbound webhook's headers, or a producer's copy of some.
func (e *Envelope) HasRequestHeaders() bool {
	return slices.ContainsFunc(e.Headers, func(h Header) bool { return strings.HasPrefix(h.Name, InboundPrefix) })
}
