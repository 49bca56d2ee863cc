package transport

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
)

const receiptsPath = "/v1/receipts/"

// MaxWait is the longest time that a request for a receipt may wait.
const MaxWait = 5 * time.Minute

// ErrNoMessage is the error for a receipt of a message that the node does not know. It gives HTTP 404.
var ErrNoMessage = errors.New("no such message")

// A MessageName identifies a message.
type MessageName struct{ Origin, Topic, ID string }

// A MessageReceipt tells a producer what has become of one message.
type MessageReceipt struct {
	// State is "dead" if the message is a dead letter at any destination. Otherwise it is the state at the slowest.
	State        string               `json:"state"`
	Destinations []DestinationReceipt `json:"destinations"`
}

// A DestinationReceipt is the state of a message at one destination.
type DestinationReceipt struct {
	Name string `json:"name"`
	// State is pending, retrying, delayed or forwarded at first. In the end it is delivered, dead, discarded or
	// superseded.
	State  string `json:"state"`
	Reason string `json:"reason"` // why the message is dead, or what it waits for; may be empty
}

// Delivered reports whether every destination has the message.
func (r MessageReceipt) Delivered() bool { return r.State == "delivered" }

// Ended reports whether the message is settled or dead. Only an operator can then change its state.
func (r MessageReceipt) Ended() bool {
	return r.Delivered() || r.State == "dead" || r.State == "discarded" || r.State == "superseded"
}

// A ReceiptFunc returns a message's receipt, as soon as that has ended or the wait is over.
type ReceiptFunc func(ctx context.Context, name MessageName, wait time.Duration) (MessageReceipt, error)

// receipt serves GET /v1/receipts/{id}.
func (h *handler) receipt(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet {
		refuseMethod(w, http.MethodGet)
		return
	}
	name, wait, err := parseReceiptRequest(r.URL)
	if err != nil {
		WriteProblem(w, http.StatusBadRequest, err.Error())
		return
	}
	name.Origin = cmp.Or(h.Origin(r.Context()), h.node.Name())

	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(wait + writeTimeout))
	defer leaveLimit(r.Context())()
	receipt, err := h.Receipt(r.Context(), name, wait)
	if !h.Admits(r) {
		err = errRevoked
	}
	if err != nil {
		WriteProblem(w, statusOf(err), err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(receipt)
}

func parseReceiptRequest(u *url.URL) (name MessageName, wait time.Duration, _ error) {
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return name, 0, fmt.Errorf("the query: %w", err)
	}
	for key, values := range query {
		if key != "topic" && key != "wait" || len(values) > 1 {
			return name, 0, fmt.Errorf("the query has %.80q, and takes only one topic and one wait", key)
		}
	}

	name.ID = strings.TrimPrefix(u.Path, receiptsPath)
	name.Topic = query.Get("topic")
	if name.ID == "" || name.Topic == "" {
		return name, 0, errors.New("name the message by its id and its topic: /v1/receipts/{id}?topic={topic}")
	}
	if query.Has("wait") {
		wait, err = envelope.ParseDuration(query.Get("wait"))
	}
	if err != nil || wait > MaxWait {
		return name, 0, errors.New("wait must be a duration of at most 5m, such as 10s")
	}
	return name, wait, nil
}
