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
)

// A webhook is the application behind the webhook sinks.
type webhook struct {
	clock func() time.Duration

	mu       sync.Mutex
	outage   int // the status that it gives to every call, unless zero
	cured    bool
	calls    int
	arrivals []arrival
}

func (h *webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	data, err := io.ReadAll(r.Body)
	header := r.Header.Get
	a := arrival{ID: header("Relay-Id"), Topic: header("Relay-Topic"), Origin: header("Relay-Origin"), Key: header("Relay-Key"), Data: data}
	a.at, a.idempotencyKey = h.clock(), header("Idempotency-Key")

	h.mu.Lock()
	defer h.mu.Unlock()
	switch h.calls++; {
	case h.outage != 0:
		w.WriteHeader(h.outage)
	case err != nil, !h.cured && strings.HasSuffix(a.ID, stubborn):
		w.WriteHeader(http.StatusInternalServerError)
	case !h.cured && strings.HasSuffix(a.ID, poison):
		w.WriteHeader(http.StatusUnprocessableEntity)
	default:
		h.arrivals = append(h.arrivals, a)
	}
}

func (h *webhook) setOutage(status int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.outage = status
}

func (h *webhook) cure() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.outage, h.cured = 0, true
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
