package node_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/api"
)

// withReplies is a config template with a webhook, "partner", and a file sink for the webhook's replies. The webhook
// takes every topic, including the topic of its own replies.
const withReplies = quick + `%s
destinations:
  - {name: partner, sink: %q, reply_topic: replies, %s}
  - {name: replies, sink: 'file:$DIR/replies', topics: [replies], %s}`

// replies returns the replies in the file sink "replies", keyed by the id of the message that each reply answers.
func (r *relay) replies() map[string][]gjson.Result {
	found := map[string][]gjson.Result{}
	for text := range strings.Lines(r.read("replies")) {
		reply := gjson.Parse(text)
		id := reply.Get("meta.in-reply-to").Str
		found[id] = append(found[id], reply)
	}
	return found
}

func TestEachCallThatEndsAMessageMakesOneReply(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		partner := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/token" {
				w.Header().Set("Content-Type", "application/json")
				_, _ = fmt.Fprint(w, `{"access_token": "t0ken"}`)
				return
			}
			assert.Equal(t, "Bearer t0ken", r.Header.Get("Authorization"))
			assert.Equal(t, "orders", r.Header.Get("Relay-Topic"))
			switch id := r.Header.Get("Relay-Id"); {
			case id == "dropped":
				panic(http.ErrAbortHandler)
			case id == "failing", id == "flaky" && r.Header.Get("Relay-Attempt") == "1":
				w.WriteHeader(http.StatusInternalServerError)
			case id == "refused":
				http.Error(w, "no such product", http.StatusUnprocessableEntity)
			case id == "long":
				w.Header()["Content-Type"] = []string{strings.Repeat("x", 300)}
				w.Header()["Location"] = []string{"/\xff"}
				_, _ = fmt.Fprint(w, strings.Repeat("x", 200_000))
			default:
				w.Header()["Content-Type"] = []string{"a/b"}
				w.Header()["Location"] = []string{"/orders/77"}
				w.WriteHeader(http.StatusCreated)
				_, _ = fmt.Fprint(w, "\x00\xff")
			}
		})
		oauth2 := "oauth2: {token_url: '" + partner.URL + "/token', client_id: a, client_secret: b}"
		const limits = "name: shop\nlimits: {message_bytes: 100000}"
		r := start(t, withReplies, limits, partner.URL, "retry: {max_attempts: 2}, "+oauth2, "")
		r.send(
			line("good", "key", "k"),
			line("flaky"),
			line("failing"),
			line("dropped"),
			line("refused"),
			line("long"),
			line("unasked", "method", "PUT"),
		)
		r.awaitCounts(0, 3, 4)
		r.drain()

		replies := r.replies()
		require.Len(t, replies, 6)
		statuses := map[string]string{
			"good": "201", "flaky": "201", "failing": "500", "dropped": "0", "refused": "422", "long": "200",
		}
		for id, status := range statuses {
			require.Len(t, replies[id], 1, id)
			assert.Equal(t, status, replies[id][0].Get("meta.status").Str, id)
		}
		const good = `["replies", "shop", "k", "a/b", "AP8=",
			{"in-reply-to": "good", "location": "/orders/77", "status": "201"}]`
		assert.JSONEq(t, good, replies["good"][0].Get("[topic,origin,key,content_type,data_base64,meta]").Raw)
		assert.Equal(t, "no such product\n", replies["refused"][0].Get("data").Str)
		assert.Contains(t, replies["dropped"][0].Get("meta.error").Str, "connection")
		const long = `{"in-reply-to": "long", "status": "200", "truncated": "true"}`
		assert.JSONEq(t, long, replies["long"][0].Get("meta").Raw)
		assert.Len(t, replies["long"][0].Get("data").Str, 100_000)

		r.restart()
		r.run(r.ReplayDead, api.Filter{ID: "refused"})
		eventually(t, func() string { return "a second reply" }, func() bool {
			return len(r.replies()["refused"]) == 2
		})
	})
}

func TestNoCallIsMadeWithoutRoomForItsReply(t *testing.T) {
	eachInVirtualTime(t, map[string][2]string{
		"max_pending_bytes": {"", "max_pending_bytes: 20KiB"},
		"storage.max_bytes": {"storage: {max_bytes: 1MiB}", ""},
	}, func(t *testing.T, limits [2]string) {
		var calls atomic.Int64
		partner := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			_, _ = fmt.Fprint(w, noise(10_000))
		})
		r := start(t, withReplies, limits[0], partner.URL, "concurrency: 2", limits[1])
		r.pause("replies", true)
		ids, lines := series("m", 200)
		r.send(lines...)
		assert.Contains(t, r.awaitState("waiting").Cause, "no room for replies")
		assert.Less(t, calls.Load(), int64(len(ids)))
		assert.LessOrEqual(t, r.status().Storage.Bytes, r.status().Storage.MaxBytes)

		r.pause("replies", false)
		r.awaitCounts(0, 200, 0)
		r.drain()
		assert.Len(t, r.replies(), len(ids))
		assert.EqualValues(t, len(ids), calls.Load())
	})
}

func TestANodeThatIsFullOfCallsStillMakesThem(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, withReplies, "storage: {max_bytes: 256KiB}", newApp(t, always(200)).URL, "", "")
		r.pause("partner", true)
		sent := 0
		for ; r.post(line(fmt.Sprint(sent), "data", noise(2000))) == http.StatusAccepted; sent++ {
			continue
		}
		r.pause("partner", false)
		r.awaitCounts(0, uint64(sent), 0)
		r.drain()
		assert.Len(t, r.replies(), sent)
	})
}

// heldPartner starts a webhook that answers every call with the given status. A call for the message "held" gets its
// answer only after the test closes the returned channel.
func heldPartner(t *testing.T, status int) (_ *app, release chan struct{}) {
	release = make(chan struct{})
	return newApp(t, func(id string) int {
		if id == "held" {
			select {
			case <-release:
			case <-t.Context().Done():
			}
		}
		return status
	}), release
}

func TestACallThatStopWhenOvertakesMakesAReply(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		partner, release := heldPartner(t, http.StatusServiceUnavailable)
		r := start(t, withReplies, "", partner.URL, "stop_when: {file: $DIR/stop}", "")
		r.send(line("held"))
		partner.awaitCalled(t, 1)
		r.send(line("other")) // cause a failure, because the node checks stop_when only after a failure
		partner.awaitCalled(t, 2)
		r.touch("stop")
		r.awaitCounts(1, 0, 1)

		close(release)
		r.awaitCounts(0, 0, 2)
		r.drain()
		assert.Equal(t, api.Stopped, r.reasons()["held"])
		assert.Len(t, r.replies()["held"], 1)
	})
}

func TestAChangeOfMaxAttemptsDuringACallLeavesOneReply(t *testing.T) {
	eachInVirtualTime(t, map[string][2]int{"raised": {1, 2}, "lowered": {2, 1}}, func(t *testing.T, most [2]int) {
		partner, release := heldPartner(t, http.StatusInternalServerError)
		r := start(t, withReplies, "", partner.URL, fmt.Sprintf("retry: {max_attempts: %d}", most[0]), "")
		r.send(line("held"))
		partner.awaitCalled(t, 1)
		changed := fmt.Sprintf("retry: {max_attempts: %d}", most[1])
		require.NoError(t, r.reload(withReplies, "", partner.URL, changed, ""))

		close(release)
		r.awaitCounts(0, 0, 1)
		r.drain()
		assert.Equal(t, most[1], partner.called())
		assert.Len(t, r.replies()["held"], 1)
	})
}
