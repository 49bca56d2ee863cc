package node_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

// A database is a webhook that takes lines, and refuses a whole call if one of its lines begins with "bad".
type database struct {
	url   string
	mu    sync.Mutex
	lines []string
	down  bool
}

func newDatabase(t *testing.T) *database {
	d := &database{}
	d.url = serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		d.mu.Lock()
		defer d.mu.Unlock()
		switch {
		case d.down:
			w.WriteHeader(http.StatusServiceUnavailable)
		case strings.Contains("\n"+string(body), "\nbad"):
			http.Error(w, "cannot parse", http.StatusBadRequest)
		default:
			d.lines = append(d.lines, strings.Fields(string(body))...)
		}
	}).URL
	return d
}

func (d *database) setDown(down bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.down = down
}

func (d *database) got() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.lines)
}

func TestABatchedWebhookSetsBadMessagesAsideAndKeepsTheRestInOrder(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		db := newDatabase(t)
		db.setDown(true)
		r := start(t, webhook, db.url, "batch: {format: payloads, max: 100}")
		ids, lines := series("m", 250, "key", "k")
		lines = slices.Insert(lines, 200, line("bad2", "key", "k"), line("put", "method", "PUT"))
		lines = slices.Insert(lines, 7, line("bad1", "key", "k"))
		r.send(lines...)
		r.awaitState("backoff")
		db.setDown(false)
		r.awaitCounts(0, 250, 3)
		assert.Equal(t, ids, db.got())

		bad := r.search(api.Filter{ID: "bad1"})[0]
		assert.Equal(t, []string{api.Refused, "cannot parse"}, []string{bad.Reason, bad.Reply})
		assert.Contains(t, r.search(api.Filter{ID: "put"})[0].LastError, "method or a path")
		history := r.search(api.Filter{ID: "m8"})[0].History
		require.GreaterOrEqual(t, len(history), 2)
		assert.Equal(t, []int{503, 200}, []int{history[0].Status, history[len(history)-1].Status})
	})
}

func TestABatchedWebhookThatRefusesEverythingIsReported(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, webhook, newDatabase(t).url, "batch: {format: payloads}")
		_, lines := series("bad", 20)
		r.send(lines...)
		d := r.awaitCounts(0, 0, 20)
		assert.True(t, d.RefusesEverything)
		assert.Contains(t, d.Cause, "cannot parse")
	})
}

func TestAWebhooksBacklogSurvivesAChangeToBatchesAndBack(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		db := newDatabase(t)
		r := start(t, webhook, db.url, "")
		r.send(line("bad", "key", "k"), line("behind", "key", "k"))
		r.awaitCounts(1, 0, 1)
		require.NoError(t, r.reload(webhook, db.url, "batch: {format: payloads}"))
		r.awaitCounts(0, 1, 1)

		db.setDown(true)
		r.send(line("later"))
		r.awaitState("backoff")
		require.NoError(t, r.reload(webhook, db.url, ""))
		db.setDown(false)
		r.awaitCounts(0, 2, 1)
		assert.Equal(t, []string{"behind", "later"}, db.got())
	})
}

func TestABatchedWebhookKeepsToItsRate(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, webhook, newDatabase(t).url, "batch: {}, rate: 100")
		_, lines := series("m", 1000)
		r.send(lines...)
		time.Sleep(5 * time.Second)
		assert.InDelta(t, 500, r.status().Destinations[0].Delivered, 110)
	})
}
