package sim

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Until a webhook is cured, it fails the messages whose ids end in these.
const (
	poison   = "-poison"   // refused, and so a dead letter
	stubborn = "-stubborn" // retried on its own timer
	notFound = "-404"      // as if the whole webhook were missing
	gateway  = "-502"      // as if the whole webhook were down
	hanging  = "-hanging"  // never answered
)

// A message whose id ends in slow is taken at once, and answered after slowCall.
const (
	slow     = "-slow"
	slowCall = 3 * time.Second
)

// neverAnswer stands for a status.
const neverAnswer = -1

// failure returns the status that a message gets until the webhook is cured, or zero if it is taken.
func failure(id string) int {
	switch id[max(strings.LastIndexByte(id, '-'), 0):] {
	case poison:
		return http.StatusUnprocessableEntity
	case stubborn:
		return http.StatusInternalServerError
	case notFound:
		return http.StatusNotFound
	case gateway:
		return http.StatusBadGateway
	case hanging:
		return neverAnswer
	}
	return 0
}

// A webhook is the application behind the webhook sinks.
type webhook struct {
	clock func() time.Duration

	mu       sync.Mutex
	outage   int // the status that it gives to every call, unless zero
	cured    bool
	arrivals []arrival
}

func (h *webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	data, err := io.ReadAll(r.Body)
	header := r.Header.Get
	a := arrival{
		ID:     header("Relay-Id"),
		Topic:  header("Relay-Topic"),
		Origin: header("Relay-Origin"),
		Key:    header("Relay-Key"),
		Data:   data,
	}
	a.at = h.clock()
	a.app = r.URL.Path[1:]
	a.idempotencyKey = header("Idempotency-Key")

	switch status := h.take(a, err); {
	case status == neverAnswer:
		<-r.Context().Done()
	case status != http.StatusOK:
		w.WriteHeader(status)
	case strings.HasSuffix(a.ID, slow):
		sleep(r.Context(), slowCall)
	}
}

// take returns a call's status, and records the message if that is 200.
func (h *webhook) take(a arrival, readErr error) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.outage != 0:
		return h.outage
	case readErr != nil:
		return http.StatusInternalServerError
	case !h.cured && failure(a.ID) != 0:
		return failure(a.ID)
	}
	h.arrivals = append(h.arrivals, a)
	return http.StatusOK
}

func (h *webhook) setOutage(status int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.outage = status
}

func (h *webhook) cure() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.outage = 0
	h.cured = true
}

// reset forgets the arrivals and the cure.
func (h *webhook) reset() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cured = false
	h.arrivals = nil
}

func (h *webhook) received() []arrival {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.arrivals)
}

// A middlebox answers in a secondary's place, on a route that is intercepted.
type middlebox struct {
	mu     sync.Mutex
	answer http.HandlerFunc // called by one request at a time
}

func (m *middlebox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.answer(w, r)
}

func (m *middlebox) set(answer http.HandlerFunc) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.answer = answer
}

// answering gives every batch a status and a body, and passes every health check.
func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(w, `{"service": "relay", "status": "ok"}`)
			return
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}
