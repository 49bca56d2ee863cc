//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func TestEachMessageHasOneReplyThroughKills(t *testing.T) {
	t.Parallel()
	const messages, kills = 1500, 8
	var calls atomic.Int64
	partner := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, _ := strconv.Atoi(r.Header.Get("Relay-Id"))
		calls.Add(1)
		// Fail the first attempt of every seventh message, so that some messages get their final answer while they are
		// parked.
		if n%7 == 0 && r.Header.Get("Relay-Attempt") == "1" {
			w.WriteHeader(http.StatusInternalServerError)
		} else if n%5 == 0 {
			w.WriteHeader(http.StatusUnprocessableEntity)
		}
	}))
	t.Cleanup(partner.Close)
	file := filepath.Join(t.TempDir(), "replies")
	d := primary(t, "destinations:",
		"- {name: partner, sink: '"+partner.URL+"', reply_topic: replies, concurrency: 8, rate: 1000}",
		"- {name: replies, sink: 'file:"+file+"', topics: [replies]}")
	var batch strings.Builder
	for n := range messages {
		fmt.Fprintf(&batch, `{"topic": "orders", "id": "%d", "data": 1}`+"\n", n)
	}
	require.Equal(t, http.StatusAccepted, post(d.url()+"/v1/batch", batch.String()).status)
	for range kills {
		enough := min(calls.Load()+50+rand.Int64N(100), messages)
		await(t, "more calls", func() bool { return calls.Load() >= enough })
		d.kill()
		d.start()
	}
	drain(d, d)

	replies := map[string]int{}
	for line := range strings.Lines(readFile(t, file)) {
		replies[gjson.Get(line, "meta.in-reply-to").Str]++
	}
	for n := range messages {
		require.Equal(t, 1, replies[fmt.Sprint(n)], "replies to message %d", n)
	}
	assert.EqualValues(t, messages/5, d.destination().Dead)
}
