package inbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

// Prefix begins the path of every request to an inbox.
const Prefix = "/v1/inbox/"

const jsonType = "application/json"

// answerWithin is how long a client has to read an answer.
const answerWithin = time.Minute

// An Admit checks that a request may use an inbox, and returns the inbox's destination. The argument "name" is the
// inbox's name from the request's path, or "" if the path has no name. If the request may not use the inbox, Admit
// writes the error answer and returns false.
type Admit func(w http.ResponseWriter, r *http.Request, name string) (destination string, ok bool)

type handler struct {
	node  Node
	admit Admit
}

// NewHandler returns the handler of the paths that begin with Prefix.
func NewHandler(node Node, admit Admit) http.Handler { return &handler{node, admit} }

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, verb, named := strings.Cut(strings.TrimRight(strings.TrimPrefix(r.URL.Path, Prefix), "/"), "/")
	if !named {
		verb = name
		name = ""
	}
	if verb != "fetch" && answers[verb] == nil {
		const problem = "no such path: an inbox takes POST /v1/inbox/{destination}/fetch, ack, nack and extend"
		transport.WriteProblem(w, http.StatusNotFound, problem)
		return
	}
	destination, ok := h.admit(w, r, name)
	if !ok {
		return
	}
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		transport.WriteProblem(w, http.StatusMethodNotAllowed, "this path takes only POST")
		return
	}
	expected := min(max(r.ContentLength, 0), usualBodyBytes)
	buffer := bytes.NewBuffer(make([]byte, 0, expected+bytes.MinRead))
	_, err := buffer.ReadFrom(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	body := buffer.Bytes()
	switch _, large := errors.AsType[*http.MaxBytesError](err); {
	case large:
		transport.WriteProblem(w, http.StatusRequestEntityTooLarge, "the body is over the limit of 1 MiB")
	case err != nil:
		transport.WriteProblem(w, http.StatusBadRequest, "the body was cut short")
	case verb == "fetch":
		h.fetch(w, r, destination, body)
	default:
		h.answer(w, r, destination, verb, body)
	}
}

func (h *handler) fetch(w http.ResponseWriter, r *http.Request, destination string, body []byte) {
	f, base64, err := parseFetch(body)
	if err != nil {
		transport.WriteProblem(w, http.StatusBadRequest, err.Error())
		return
	}
	deadline := time.Now().Add(f.Wait + answerWithin)
	_ = http.NewResponseController(w).SetWriteDeadline(deadline) // if this call fails, the later write fails too
	messages, err := h.node.Fetch(r.Context(), destination, f)
	if err != nil {
		fail(w, err)
		return
	}
	// Check the request's access again, because the inbox's token may have changed while Fetch waited.
	if _, ok := h.admit(w, r, destination); ok && r.Context().Err() == nil {
		// The messages stay leased even if this write fails, because the worker may have received them.
		write(w, r, messages, destination, base64)
		return
	}
	untried := Answer{Verb: Untried}
	for _, m := range messages {
		untried.Leases = append(untried.Leases, m.Lease)
	}
	// Give the messages back to the inbox. If this call fails, they come back when their leases expire.
	_, _ = h.node.Answer(context.WithoutCancel(r.Context()), destination, untried)
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func write(w http.ResponseWriter, r *http.Request, messages []Message, destination string, base64 bool) {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	if r.Header.Get("Accept") == envelope.FetchedType {
		*buffer = appendBinary((*buffer)[:0], messages, destination)
		send(w, envelope.FetchedType, *buffer)
	} else {
		*buffer = appendJSON((*buffer)[:0], messages, destination, base64)
		send(w, jsonType, *buffer)
	}
}

func appendBinary(b []byte, messages []Message, destination string) []byte {
	text := make([]byte, 0, leaseText)
	return envelope.AppendFetched(b, len(messages), func(i int) envelope.Fetched {
		m := &messages[i]
		return envelope.Fetched{Envelope: m.Envelope, Lease: m.Lease.append(text, destination), Attempt: m.Attempt}
	})
}

func appendJSON(b []byte, messages []Message, destination string, base64 bool) []byte {
	b = append(b, `{"messages":[`...)
	for i, m := range messages {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(b, "\n"+`{"lease":"`...)
		b = m.Lease.append(b, destination)
		b = append(b, `","attempt":`...)
		b = strconv.AppendInt(b, int64(m.Attempt), 10)
		brace := len(b)
		if base64 {
			b = m.AppendExactJSON(b)
		} else {
			b = m.AppendJSON(b)
		}
		b[brace] = ',' // replace the envelope's "{", so that its fields join the object that is already open
	}
	return append(b, "]}\n"...)
}

func (h *handler) answer(w http.ResponseWriter, r *http.Request, destination, verb string, body []byte) {
	a, texts, err := answers[verb](body)
	if err == nil {
		a.Leases, err = parseLeases(texts, destination)
	}
	if err != nil {
		transport.WriteProblem(w, http.StatusBadRequest, err.Error())
		return
	}
	count, err := h.node.Answer(r.Context(), destination, a)
	if err != nil {
		fail(w, err)
		return
	}
	send(w, jsonType, fmt.Appendf(nil, "{\"count\":%d}\n", count))
}

func send(w http.ResponseWriter, contentType string, body []byte) {
	h := w.Header()
	h.Set("Content-Type", contentType)
	h.Set("Content-Length", strconv.Itoa(len(body)))
	h.Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(body)
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	if errors.Is(err, api.ErrNotFound) {
		status = http.StatusNotFound
	}
	transport.WriteProblem(w, status, err.Error())
}
