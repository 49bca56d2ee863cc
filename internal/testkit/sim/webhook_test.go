package sim

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// These are suffixes for message ids. The simulated webhook fails each such message in its own way, until the test
// cures the webhook.
const (
	poison   = "-poison"   // the webhook refuses the message, which becomes a dead letter
	stubborn = "-stubborn" // the call fails, and the message is retried on its own timer
	notFound = "-404"      // the answer is 404, as if the whole webhook were missing
	gateway  = "-502"      // the answer is 502, as if the whole webhook were down
	hanging  = "-hanging"  // the call is never answered
)

// slow is a suffix for a message's id. The simulated webhook takes such a message at once, but answers only after the
// time slowCall.
const (
	slow     = "-slow"
	slowCall = 3 * time.Second
)

// neverAnswer takes the place of an HTTP status when the simulated webhook does not answer a call at all.
const neverAnswer = -1

// failure returns the HTTP status with which the simulated webhook fails a message, judging by the message's id. It
// returns zero if the webhook takes the message.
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

// A webhook is the simulated application that the webhook sinks call.
type webhook struct {
	clock func() time.Duration

	mu       sync.Mutex
	outage   int // if not zero, the HTTP status with which every call fails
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

// take returns the HTTP status for a call to the simulated webhook. If the status is 200, it records the message as
// arrived.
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

// reset makes the simulated webhook forget the messages that have arrived, and fail the marked messages again.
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

// A middlebox is a fake proxy that answers in a secondary's place, while a test diverts the network to it.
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

// answering returns a handler that answers every batch with the given status and body, and passes every health check.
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
