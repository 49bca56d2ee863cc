package node_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/journal"
)

var writeGolden = flag.Bool("write-golden", false, "write testdata for a new format; a released one never changes")

// The golden node has every kind of state. Its TTL and history outlast any day on which this runs.
const goldenConfig = quick + `name: golden
dedupe: {ttl: 36500d}
storage: {retain: 36500d, history: 36500d}
destinations:
  - {name: file, sink: 'file://$DIR/inbox', topics: [orders]}
  - {name: hook, sink: %q, topics: [calls], retry: {initial: 1h, max: 1h}}
  - {name: link, to: %q, topics: [onward]}`

const everyField = `{"id":"full","topic":"onward","key":"k","method":"PUT","path":"/a?b=1","traceparent":"t",` +
	`"meta":{"till":"3"},"ce":{"type":"sale"},"content_type":"image/png","data_base64":"/wA="}`

var padding = strings.Repeat("x", 600)

func goldenDir(format int) string { return fmt.Sprint("testdata/format", format) }

func makeGolden(t *testing.T) {
	a := newApp(t, func(id string) int { return map[string]int{"refused": 400, "failing": 500}[id] })
	r := start(t, goldenConfig, a.URL, a.URL)
	require.NoError(t, r.SetPaused(t.Context(), "link", true))
	shop := start(t, link+"\nname: shop", r.url(), "")
	shop.send(line("done"), line("done"), line("done", "data", "other"), line("late", "delay", "3650d"))
	r.awaitCounts(1, 1, 1)
	r.send(line("refused", "topic", "calls", "key", "k"), line("behind", "topic", "calls", "key", "k"), line("failing", "topic", "calls"))
	r.await("parked calls", func(s api.Status) bool { return s.Destinations[1].Retrying == 2 })
	require.NoError(t, r.SetPaused(t.Context(), "", true))
	_, lines := series("m", 100, "data", padding) // the sizes give a block of each codec
	r.send(lines...)
	r.send(everyField, line("0198c0de-0000-7000-8000-000000000001", "topic", "onward", "data", padding))
	r.stop()
	for _, name := range []string{"messages", "parked", "claims", "history"} {
		require.NoError(t, os.CopyFS(goldenDir(journal.Format)+"/"+name, os.DirFS(r.path("data/"+name))))
	}
}

func TestEveryFormatsDirectoryOpensAndDrains(t *testing.T) {
	if *writeGolden {
		makeGolden(t)
	}
	for format := 1; format <= journal.Format; format++ {
		a, hq := newApp(t, always(200)), start(t, inbox, "")
		r := &relay{t: t, dir: t.TempDir()}
		require.NoError(t, os.CopyFS(r.path("data"), os.DirFS(goldenDir(format))))
		r.write(goldenConfig, a.URL, hq.url())
		r.start()

		s := r.status()
		assert.Equal(t, []uint64{109, 1, 2}, []uint64{s.Accepted, s.Duplicates, s.Dead})
		assert.Zero(t, s.Storage.Damaged)
		assert.Equal(t, "shop", s.Origins[0].Name)
		assert.Equal(t, "paused", s.Destinations[0].State)
		assert.Equal(t, map[string]string{"done": api.Conflict, "refused": api.Refused}, r.reasons())
		assert.Equal(t, "status 400", r.search(api.Filter{ID: "refused"})[0].History[0].Reply)

		require.NoError(t, r.SetPaused(t.Context(), "", false))
		require.NoError(t, r.RetryNow(t.Context()))
		r.run(r.ReplayDead, api.Filter{Reason: api.Refused})
		assert.Equal(t, 1, r.run(r.Discard, api.Filter{ID: "late", Destination: "file"}))
		r.send(line("m0", "data", padding), line("new"))
		r.drain()
		hq.drain()

		ids, _ := series("m", 100)
		assert.Equal(t, append(ids, "new"), r.ids("inbox"))
		assert.ElementsMatch(t, []string{"refused", "behind", "failing"}, a.got())
		assert.Equal(t, []string{"full", "0198c0de-0000-7000-8000-000000000001"}, hq.ids("inbox"))
		got, err := os.ReadFile(hq.path("inbox"))
		require.NoError(t, err)
		_, fields, _ := strings.Cut(everyField, `"onward"`)
		assert.Contains(t, string(got), strings.TrimSuffix(fields, "}"))
	}
}
