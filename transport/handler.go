// Package transport is relay's HTTP: the producer API, and both ends of the link between relays.
//
// A 2xx follows the node's word that the messages are synced, and nothing of a refused request is
// stored. Memory is taken as bytes arrive, never for a size that a client announces, from one budget. A sender
// believes only an acknowledgement that echoes its own request. Authentication is left to
// middleware.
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

// A Node is the relay behind a handler. Its errors choose the answer: see ErrUnavailable.
type Node interface {
	// Name is the origin of the messages that it accepts.
	Name() string
	// Routes reports whether some destination takes the topic, to which it keeps no reference.
	Routes(topic string) bool
	// Accept returns once one valid message is synced, and keeps no reference to it.
	Accept(*envelope.Envelope) error
	// Begin starts a batch.
	Begin() Staging
	// Receive unpacks, validates and stores a batch from the link. A sender that holds an invite
	// may send only as origin, which is otherwise empty.
	Receive(b *envelope.Batch, origin string) (envelope.Ack, error)
	// Watch returns a watcher of no lane. changed must not block, and says that Take may have news.
	Watch(changed func()) Watcher
	// Health returns why it cannot accept, or nil.
	Health() error
	// Live returns nil if its loop turns.
	Live(context.Context) error
}

// A Staging gathers the messages of one batch. One that is dropped stores nothing.
type Staging interface {
	// Add takes at least one valid message, and keeps no reference to any.
	Add([]envelope.Envelope)
	// Commit stores them all or none, and returns once they are synced.
	Commit() error
}

// Options are a handler's limits, in bytes, and its surroundings.
type Options struct {
	MessageBytes     int64 // a producer's payload; zero: 8 MiB
	BatchBytes       int64 // a batch's body, decompressed; zero: 32 MiB
	LinkMessageBytes int64 // a payload on the link, give or take a block; zero: envelope.MaxData
	InFlightBytes    int64 // all the requests in progress; zero: 64 MiB

	// Origin returns the origin to which a request's invite confines it, or "". It may be nil.
	Origin func(context.Context) string
	// Admits reports whether a request that opened a stream would still be admitted. It may be nil.
	Admits func(*http.Request) bool
	// Sites may be nil.
	Sites Sites
	// Logger gets each refusal, at debug level. It may be nil.
	Logger *slog.Logger
}

const (
	topicsPath = "/v1/topics/"
	batchPath  = "/v1/batch"
	linkPath   = "/v1/envelopes"
	healthPath = "/health"
	livePath   = "/live"

	// healthy is how a sender tells a relay from whatever else answers 200.
	healthy = `{"status":"ok","service":"relay"}` + "\n"
)

// A Handler is the producer API and the receiving end of the link.
type Handler interface {
	http.Handler
	// Inbound returns a handler for one inbound webhook. It shares the limits and the memory budget.
	Inbound(Webhook) http.Handler
	// Subscribe returns a site's end of the link, which shares those too.
	Subscribe(SubscriptionOptions) *Subscription
	// Close ends the streams, and waits for the batches that are being stored, until the context ends.
	Close(context.Context)
}

type handler struct {
	Options
	node     Node
	budget   *budget
	decoders *decoders
	streams  streams
	run      uint64 // as in receiveHeader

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
		o,
		node,
		&budget{limit: cmp.Or(o.InFlightBytes, 64<<20)},
		newDecoders(),
		streams{limit: maxStreams, admits: o.Admits},
		rand.Uint64(),
		sync.Map{},
	}
}

// ServeHTTP routes by hand: a ServeMux would redirect odd paths, and answer errors in plain text.
func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := pathOf(r.URL); {
	case strings.HasPrefix(path, topicsPath):
		h.post(w, r, (*handler).message)
	case path == batchPath:
		h.post(w, r, (*handler).batch)
	case path == linkPath:
		h.post(w, r, (*handler).link)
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

// pathOf returns a URL's decoded path, less its trailing slashes. One that is encoded stays.
func pathOf(u *url.URL) string {
	if u.Path == topicsPath {
		return topicsPath // the topic is missing, and the answer should say so
	}
	sent := cmp.Or(u.RawPath, u.Path)
	slashes := len(sent) - len(strings.TrimRight(sent, "/"))
	return u.Path[:len(u.Path)-slashes]
}

func (h *handler) post(w http.ResponseWriter, r *http.Request, serve func(*handler, *upload) error) {
	if r.Method != http.MethodPost {
		refuseMethod(w, http.MethodPost)
		return
	}
	u := newUpload(w, r, h.budget)
	defer u.release()
	if err := serve(h, u); err != nil {
		u.release()
		h.Logger.Debug("request refused", "remote", r.RemoteAddr, "error", err)
		u.refuse(err)
	}
}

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
