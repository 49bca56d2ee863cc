package node_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/transport"
)

// replayRequest sends one of the requests in testdata/link1, which a released primary made, and reads
// the answer as that one would. It reports whether the batch was taken.
func (r *relay) replayRequest(n int) (taken bool) {
	request, err := os.ReadFile(fmt.Sprintf("testdata/link1/%d.request", n))
	require.NoError(r.t, err)
	resp, err := http.Post(r.url()+"/v1/envelopes", "application/vnd.relay.link", bytes.NewReader(request))
	require.NoError(r.t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	require.NoError(r.t, err)
	require.Equal(r.t, http.StatusOK, resp.StatusCode, "%s", answer)

	require.Equal(r.t, "RLYA\x01", string(answer[:5]))
	sent := wire.Reader{Rest: request[5:]}
	got := wire.Reader{Rest: answer[5 : len(answer)-4]}
	for _, echoed := range []string{"nonce", "lane", "from", "to", "hash"} {
		require.Equal(r.t, sent.Uint(), got.Uint(), echoed)
	}
	taken = got.Uint() == 1
	_ = got.Uint()
	_ = got.Uint()
	_ = got.Uint() // the previous mark
	require.NotEmpty(r.t, got.Text(), "the receiver")
	require.True(r.t, got.Done(), "format 1 has nothing more")
	return taken
}

// The requests are a heartbeat, a block of each codec, and another payload under the first message's id.
func TestAReleasedPrimaryDeliversThroughANewSecondary(t *testing.T) {
	t.Parallel()
	hq := start(t, inbox, "")
	region := start(t, link, hq.url(), "")
	assert.True(t, region.replayRequest(1))
	for n := 2; n <= 5; n++ {
		assert.True(t, region.replayRequest(n))
		region.restart()
		assert.False(t, region.replayRequest(n), "as after a lost acknowledgement")
	}

	hq.awaitCounts(0, 102, 1)
	ids, _ := series("m", 100)
	assert.Equal(t, append([]string{"full", "padded"}, ids...), hq.ids("inbox"))
	assert.Equal(t, map[string]string{"full": api.Conflict}, hq.reasons())
	_, fields, _ := strings.Cut(everyField, `"onward"`)
	assert.Contains(t, hq.read("inbox"), strings.TrimSuffix(fields, "}"))
	origin := region.status().Origins[0]
	assert.Equal(t, []any{"shop", 3600.0, 0.0}, []any{origin.Name, origin.HeartbeatSeconds, origin.ClockOffsetSeconds})
}

func TestFacingAReleasedSecondaryAPrimaryKeepsItsBacklogAndSaysWhichToUpgrade(t *testing.T) {
	t.Parallel()
	released := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/health":
			_, _ = io.WriteString(w, `{"status":"ok","service":"relay"}`)
		case "/v1/envelopes":
			transport.WriteProblem(
				w,
				http.StatusBadRequest,
				"link format 2 is unknown to this relay, which speaks format 1: upgrade the older one",
			)
		default:
			transport.WriteProblem(
				w,
				http.StatusNotFound,
				"no such path: send messages to POST /v1/topics/{topic} or POST /v1/batch",
			)
		}
	}))
	defer released.Close()
	shop := start(t, link, released.URL, "")
	shop.send(line("m"))
	d := shop.awaitFirst("several failures", func(d api.Destination) bool { return d.Failures > 3 })
	assert.Contains(t, d.Cause, "the receiver is an older relay, which gives no receipts: upgrade it")

	hq := start(t, inbox, "")
	require.NoError(t, shop.reload(link, hq.url(), ""))
	shop.awaitCounts(0, 1, 0)
}
