package transport

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestARelayHeaderThatWouldHaveNoEffectIsRefused(t *testing.T) {
	const line = `{"topic": "t", "data": 1}`
	h := NewHandler(&fakeNode{}, Options{})
	requireProblem(
		t,
		post(h, "/v1/topics/t", "x", "Relay-Dealy", "5m"),
		http.StatusBadRequest,
		"nearest is Relay-Delay",
	)
	requireProblem(t, post(h, "/v1/batch", line, "Relay-Delay", "5m"), http.StatusBadRequest, "each line")
	for _, name := range append(webhookHeaders, "Relay-Meta-Till") {
		assert.Equal(t, http.StatusAccepted, post(h, "/v1/topics/t", "x", name, "1").StatusCode, name)
		assert.Equal(t, http.StatusAccepted, post(h, "/v1/batch", line, name, "1").StatusCode, name)
	}
}
