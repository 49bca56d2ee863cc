package sim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"time"
)

// A message is what a simulated producer sends. Encoded as JSON, it is one line of a batch for the producer API.
type message struct {
	ID        string `json:"id"`
	Topic     string `json:"topic"`
	Key       string `json:"key,omitempty"`
	To        string `json:"to,omitempty"`
	Data      []byte `json:"data_base64"`
	Delay     string `json:"delay,omitempty"`
	ExpiresIn string `json:"expires_in,omitempty"`

	// The remaining fields are what the model knows about the message. The model's lock guards them.
	primary  *host
	sequence int
	sentAt   time.Duration
	requests int // how many of the producer's requests may have stored the message
	accepted bool
	replays  int
	settled  bool            // set once the message's first relay was seen to have its receipt
	stopped  bool            // set if an operator may have made the message a dead letter
	atRisk   map[string]bool // the faults, such as a restore, that may have affected the message
	copies   []directory     // the data directories that stored the message, among relays that have a standby

	commitsLate   bool     // set if the message's row may commit after later rows, so only its key keeps order
	rowReads      int      // how many times a relay has read a row of the message from the outbox table
	mayBeUnrouted bool     // set if a head office may have had no site to send the message to
	unwantedBy    []string // the sites that did not take the message's topic when it was sent
}

func (m *message) describe() string {
	return fmt.Sprintf("from %s in %d requests, topic %s, to %q, key %q, delay %q, expiry %q, risks %v",
		m.primary.name, m.requests, m.Topic, m.To, m.Key, m.Delay, m.ExpiresIn, m.atRisk)
}

// compose returns a new test message for a primary. The payload is random bytes, so it is not text and does not
// compress.
func (w *world) compose(h *host, topic string, size int, idSuffix string) *message {
	// Any relay that reads the outbox table may take the message, so record the first such relay as its primary.
	if h.table != nil {
		h = h.table.replicas[0]
	}
	m := &message{Topic: topic, Data: make([]byte, 1+size), primary: h, atRisk: map[string]bool{}}
	w.model.add(m, idSuffix)
	var seed [32]byte
	copy(seed[:], m.ID)
	_, _ = rand.NewChaCha8(seed).Read(m.Data)
	m.Data[0] = 0xff
	return m
}

// batch returns n new messages on the topic "orders", with no key, delay or expiry.
func (w *world) batch(h *host, n, size int) (messages []*message) {
	for range n {
		messages = append(messages, w.compose(h, "orders", size, ""))
	}
	return messages
}

// post sends messages as a producer would: in one HTTP request, or in one transaction on an outbox table. It reports
// whether they were accepted.
func (w *world) post(messages ...*message) bool {
	h := messages[0].primary
	if h.table != nil {
		return h.table.begin(messages...).commit()
	}
	if h.serving() == nil {
		return false
	}
	w.model.sending(messages, w.now())
	status := 0
	request := newRequest("http://"+h.address(), messages)
	if h.token != "" {
		request.Header.Set("Authorization", "Bearer "+h.token)
	}
	if resp, err := w.client.Do(request); err == nil {
		body, _ := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		status = resp.StatusCode
		// A node with a failing disk may answer 401, because it cannot read its invites.
		shut := status == http.StatusUnauthorized && h.trap.Load() != nil
		noSite := status == http.StatusUnprocessableEntity && h.lacksInvites.Load()
		if status != http.StatusAccepted && status != http.StatusServiceUnavailable && !shut && !noSite {
			w.t.Errorf("%s answers a good request with %d %s", h.name, status, body)
		}
	}
	w.logf("%s gets %s to %s: %d", h.name, messages[0].ID, messages[len(messages)-1].ID, status)
	if status == http.StatusAccepted {
		w.model.accept(messages)
	}
	return status == http.StatusAccepted
}

// send gives messages to their primary as a producer would, and retries until they are accepted.
func (w *world) send(messages ...*message) {
	w.t.Helper()
	w.await(time.Minute, 250*time.Millisecond, func() error {
		if !w.post(messages...) {
			return fmt.Errorf("%s does not accept", messages[0].primary.name)
		}
		return nil
	})
}

func newRequest(url string, messages []*message) *http.Request {
	m := messages[0]
	if len(messages) == 1 {
		req, _ := http.NewRequest(http.MethodPost, url+"/v1/topics/"+m.Topic, bytes.NewReader(m.Data))
		headers := map[string]string{
			"Idempotency-Key": m.ID, "Relay-Key": m.Key, "Relay-To": m.To,
			"Relay-Delay": m.Delay, "Relay-Expires-In": m.ExpiresIn,
		}
		for name, value := range headers {
			if value != "" {
				req.Header.Set(name, value)
			}
		}
		// Stop net/http from repeating the request by itself, which the model would not know about.
		req.GetBody = nil
		return req
	}
	var lines bytes.Buffer
	for _, m := range messages {
		_ = json.NewEncoder(&lines).Encode(m)
	}
	req, _ := http.NewRequest(http.MethodPost, url+"/v1/batch", &lines)
	return req
}
