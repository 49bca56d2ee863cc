package main

import (
	"bytes"
	"io"
	"net/http"
	"sync"

	"github.com/tidwall/gjson"
)

const (
	// poisonTopic is the topic of the messages to which the benchmark's webhook always answers HTTP 500.
	poisonTopic = "poison"
	// webhookConcurrency is how many calls relay makes to a webhook at once, by default.
	webhookConcurrency = 32
)

// A webhook is an HTTP server that stands in for an application. It only keeps a count and a checksum of the messages
// that it gets.
type webhook struct {
	url string

	mu    sync.Mutex
	tally tally
}

func (t *trial) startWebhook() *webhook {
	l := t.listen()
	h := &webhook{url: "http://" + l.Addr().String() + "/hook"}
	server := &http.Server{Handler: h}
	t.background(func() { _ = server.Serve(l) })
	t.cleanup(func() { _ = server.Close() })
	return h
}

func (h *webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	data := make([]byte, max(r.ContentLength, 0))
	_, err := io.ReadFull(r.Body, data)
	if err != nil || r.Header.Get("Relay-Topic") == poisonTopic {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if id := r.Header.Get("Relay-Id"); id != "" {
		h.tally.add(id, data)
	} else {
		h.addLines(data)
	}
	w.WriteHeader(http.StatusNoContent)
}

// addLines counts the messages of a batched call, whose payloads must be JSON.
func (h *webhook) addLines(body []byte) {
	for line := range bytes.Lines(body) {
		_, data, _ := bytes.Cut(line, []byte(`,"data":`))
		h.tally.add(gjson.GetBytes(line, "id").Str, bytes.TrimSuffix(data, []byte("}\n")))
	}
}

func (h *webhook) urls() []string { return []string{h.url} }
func (h *webhook) arrived() int   { return h.contents()[0].count }

func (h *webhook) contents() []tally {
	h.mu.Lock()
	defer h.mu.Unlock()
	return []tally{h.tally}
}
