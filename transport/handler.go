package transport

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/relay/relay/envelope"
)

// A Node is the relay behind a handler. The errors that it returns choose the HTTP status: see ErrUnavailable.
type Node interface {
	// Name returns the node's name, which is the origin of the messages that the node accepts.
	Name() string
	// Routes reports whether some destination takes the topic. It keeps no reference to the string.
	Routes(topic string) bool
	// Accept stores one valid message, and returns once the message is synced. It keeps no reference to the message.
	Accept(*envelope.Envelope) error
	// Begin starts to collect the messages of a producer's batch, which are later stored together.
	Begin() Staging
	// Receive unpacks, validates and stores a batch from the link. If the sender has an invite, origin is the only
	// origin that its messages may have. Otherwise origin is empty. It keeps no reference to the batch's blocks.
	Receive(b *envelope.Batch, origin string) (envelope.Ack, error)
	// Watch returns a new Watcher, which collects receipts for one lane. No lane is chosen yet. The node calls changed
	// when Watcher.Take may have a new receipt. changed must not block.
	Watch(changed func()) Watcher
	// Health returns why the node cannot accept messages, or nil.
	Health() error
	// Live returns nil if the node's main loop is still running and responds.
	Live(context.Context) error
}

// A Staging gathers the messages of one batch. If it is dropped without a Commit, nothing is stored.
type Staging interface {
	// Add adds messages to the batch. The caller must pass at least one message, and all must be valid. Add keeps no
	// reference to the messages.
	Add([]envelope.Envelope)
	// Commit stores all the added messages or none, and returns once they are synced.
	Commit() error
}

// Options configure a handler. The limits are in bytes.
type Options struct {
	MessageBytes int64 // the largest payload from a producer; zero means 8 MiB
	BatchBytes   int64 // the largest body of a batch, decompressed; zero means 32 MiB
	// LinkMessageBytes is the largest payload from another relay. The check is not exact: a payload may be up to
	// envelope.BlockBytes larger. Zero means envelope.MaxData.
	LinkMessageBytes int64
	InFlightBytes    int64 // the memory for all the requests in progress; zero means 64 MiB

	// Origin returns the only origin that a request's invite allows, or "" if the request has no invite. It may be nil.
	Origin func(context.Context) string
	// Admits reports whether the credentials of the request that opened a stream are still valid. If they are not, the
	// stream is closed. Admits may be nil.
	Admits func(*http.Request) bool
	// Rules returns a comparable value that changes whenever Admits may give another answer. While the value stays the
	// same, idle streams are checked only once a minute. If Rules is nil, they are checked every second.
	Rules func() any
	// Sites serves the sites that ask to receive messages. It may be nil.
	Sites Sites
	// TakeReport stores a report that a site has sent about its health. It keeps no reference to the report. It may be
	// nil.
	TakeReport func(site string, report []byte) error
	// Receipt answers a producer that asks what has become of its message. It may be nil.
	Receipt ReceiptFunc
	// Logger logs each refused request, at debug level. It may be nil.
	Logger *slog.Logger
}

const (
	topicsPath = "/v1/topics/"
	batchPath  = "/v1/batch"
	linkPath   = "/v1/envelopes"
	healthPath = "/health"
	livePath   = "/live"

	// healthy is the body of a good answer to a health check. It lets a sender distinguish a relay from any other
	// server that answers 200.
	healthy = `{"status":"ok","service":"relay"}` + "\n"
)

// A Handler is the producer API and the receiving end of the link.
type Handler interface {
	http.Handler
	// Inbound returns a handler for one inbound webhook, which shares this handler's limits and memory budget.
	Inbound(Webhook) http.Handler
	// Subscribe returns a site's receiving end of the link, which shares this handler's limits and memory budget.
	Subscribe(SubscriptionOptions) *Subscription
	// CallSite passes an admin request to a site, and returns the site's answer, whose only header is Content-Type.
	// Nothing in the answer can be trusted, but its size and its time are limited. The caller must close the Body.
	// ErrSiteAway and the errors beside it mean that the site has not seen the request.
	CallSite(site string, r *http.Request) (*http.Response, error)
	// Recheck ends at once the streams whose tokens are no longer valid. Without it, they end within a second.
	Recheck()
	// Close ends the streams, and waits for the batches that are being stored, until the context ends.
	Close(context.Context)
}

type handler struct {
	Options
	node     Node
	budget   *budget
	decoders *decoders
	streams  streams
	lines    lines
	run      uint64 // a random id of this process, which a site sends as the field "run" of receiveHeader

	subscribers sync.Map // a secondary's id → the *Subscription that receives from it
}

// NewHandler returns the producer API and the receiving end of the link.
func NewHandler(node Node, o Options) Handler {
	o.MessageBytes = min(cmp.Or(o.MessageBytes, 8<<20), envelope.MaxData)
	o.BatchBytes = cmp.Or(o.BatchBytes, 32<<20)
	o.LinkMessageBytes = cmp.Or(o.LinkMessageBytes, envelope.MaxData)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if o.Origin == nil {
		o.Origin = func(context.Context) string { return "" }
	}
	if o.Admits == nil {
		o.Admits = func(*http.Request) bool { return true }
	}
	return &handler{
		Options:  o,
		node:     node,
		budget:   &budget{limit: cmp.Or(o.InFlightBytes, 64<<20)},
		decoders: newDecoders(),
		streams:  streams{limit: maxStreams, admits: o.Admits, rules: o.Rules},
		lines:    lines{streams: map[string]*Downlink{}, pools: map[string]*linePool{}},
		run:      rand.Uint64(),
	}
}

// ServeHTTP chooses the endpoint for a request's path. It does not use http.ServeMux, which would redirect paths that
// contain "//" or "..", and would answer errors in plain text.
func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := pathOf(r.URL); {
	case strings.HasPrefix(path, topicsPath):
		h.post(w, r, (*handler).message)
	case path == batchPath:
		h.post(w, r, (*handler).batch)
	case strings.HasPrefix(r.URL.Path, receiptsPath) && h.Receipt != nil:
		h.receipt(w, r)
	case path == linkPath:
		h.post(w, r, (*handler).link)
	case path == reportPath:
		h.post(w, r, (*handler).report)
	case path == streamPath:
		h.stream(w, r)
	case path == healthPath:
		probe(w, r, h.node.Health)
	case path == livePath:
		probe(w, r, func() error { return h.node.Live(r.Context()) })
	default:
		WriteProblem(w, http.StatusNotFound, "no such path: send messages to POST /v1/topics/{topic} or POST /v1/batch")
	}
}

// pathOf returns a URL's decoded path without its trailing slashes. A trailing slash that was sent as %2F stays.
func pathOf(u *url.URL) string {
	if u.Path == topicsPath {
		// Keep the trailing slash of "/v1/topics/", so that the error says that the topic is missing.
		return topicsPath
	}
	sent := cmp.Or(u.RawPath, u.Path)
	slashes := len(sent) - len(strings.TrimRight(sent, "/"))
	return u.Path[:len(u.Path)-slashes]
}

// post checks that a request is a POST, and serves it. An error from serve becomes the answer.
func (h *handler) post(w http.ResponseWriter, r *http.Request, serve func(*handler, *upload) error) {
	if r.Method != http.MethodPost {
		refuseMethod(w, http.MethodPost)
		return
	}
	u := newUpload(w, r, h.budget)
	defer u.free()
	if err := serve(h, u); err != nil {
		u.free()
		h.Logger.Debug("request refused", "remote", r.RemoteAddr, "error", err)
		u.refuse(err)
	}
}

// probe answers a health check or a liveness check with the result of check.
func probe(w http.ResponseWriter, r *http.Request, check func() error) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		refuseMethod(w, "GET, HEAD")
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	if err := check(); err != nil {
		WriteProblem(w, http.StatusServiceUnavailable, err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, healthy)
}

func refuseMethod(w http.ResponseWriter, allowed string) {
	w.Header().Set("Allow", allowed)
	WriteProblem(w, http.StatusMethodNotAllowed, "this path takes only "+allowed)
}
