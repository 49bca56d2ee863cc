package transport

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

var (
	// producerHeaders are the Relay- headers with which a producer describes one message, besides metaHeader.
	producerHeaders = []string{"Relay-To", "Relay-Key", "Relay-Delay", "Relay-Expires-In", "Relay-Method", "Relay-Path"}
	// webhookHeaders are the Relay- headers that relay sends to a webhook. They are ignored in a producer's request,
	// because a webhook sink may point at another relay, and an application may pass its request's headers on.
	webhookHeaders = []string{
		"Relay-Id", "Relay-Topic", "Relay-Origin", "Relay-Key", "Relay-Query", "Relay-Attempt",
		"Relay-Inbound", "Relay-Provider",
	}
)

const metaHeader = "Relay-Meta-"

// checkRelayHeaders refuses a Relay- header that would have no effect, such as a misspelt Relay-Delay. Otherwise the
// message would be delivered in a way that its producer did not want.
func checkRelayHeaders(header http.Header, inBatch bool) error {
	for name := range header {
		if !strings.HasPrefix(name, "Relay-") || strings.HasPrefix(name, metaHeader) {
			continue
		}
		known := slices.Contains(producerHeaders, name)
		switch {
		case slices.Contains(webhookHeaders, name), known && !inBatch:
		case known:
			return refusal{
				http.StatusBadRequest,
				fmt.Errorf("header %s: in a batch, each line has its own fields", name),
			}
		default:
			const text = "unknown header %.80s; the nearest is %s, and your own begin with %s"
			return refusal{http.StatusBadRequest, fmt.Errorf(text, name, nearestHeader(name), metaHeader)}
		}
	}
	return nil
}

func nearestHeader(name string) string {
	distance := func(known string) int { return levenshtein.ComputeDistance(name[:min(len(name), 80)], known) }
	return slices.MinFunc(producerHeaders, func(a, b string) int { return distance(a) - distance(b) })
}
