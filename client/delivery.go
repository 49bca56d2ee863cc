package client

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/relay/relay/envelope"
)

// A Delivery is a message from an inbox. Its origin, topic and id together identify
// it, so store those three to detect repeats.
type Delivery struct {
	envelope.Envelope
	Attempt int // counts the deliveries of this message, from 1

	lease string
}

// Meta returns the value of the header Relay-Meta-NAME, or "" if there is no such header. Give name without the prefix.
func (d *Delivery) Meta(name string) string {
	name = "relay-meta-" + strings.ToLower(name)
	for _, h := range d.Headers {
		if h.Name == name {
			return h.Value
		}
	}
	return ""
}

// parseDeliveries reads the answer to a fetch. The deliveries share the answer's
// memory.
func parseDeliveries(answer []byte) ([]Delivery, error) {
	deliveries, err := envelope.ParseFetched(answer, func(f envelope.Fetched) Delivery {
		return Delivery{*f.Envelope, f.Attempt, unsafe.String(unsafe.SliceData(f.Lease), len(f.Lease))}
	})
	if err != nil {
		return nil, fmt.Errorf("the answer is not an inbox's, or the relay is newer than this client: %w", err)
	}
	return deliveries, nil
}
