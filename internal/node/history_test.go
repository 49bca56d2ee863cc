package node_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func TestAWebhooksMessagesCanBeFoundAfterTheirPayloadsHaveGone(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("late", 500))
		r := start(t, quick+"storage: {retain: 0s}\ndestinations: [{name: default, sink: %q}]", a.URL)
		ids, lines := series("m", 5)
		r.send(append(lines, line("late", "key", "order-7", "data", "twelve bytes"))...)
		r.awaitFirst("a failure", func(d api.Destination) bool { return d.Delivered == 5 && d.Retrying == 1 })
		a.set(always(200))
		r.drain()
		eventually(t, func() string { return "the payloads to go" }, func() bool {
			found := r.search(api.Filter{Key: "order-7"})
			return len(found) == 1 && found[0].PayloadDropped
		})
		require.NoError(t, r.SetPaused(t.Context(), "", true))
		r.send(line("new"))
		r.restart()

		late := r.search(api.Filter{ID: "late"})
		require.Len(t, late, 1)
		m := late[0]
		got := []any{m.State, m.Key, m.Destination, m.Bytes, m.Attempts}
		assert.Equal(t, []any{api.Delivered, "order-7", "default", 12, len(m.History)}, got)
		assert.Equal(t, []int{500, 200}, []int{m.History[0].Status, m.History[len(m.History)-1].Status})
		assert.Nil(t, m.Envelope)
		assert.Len(t, r.search(api.Filter{State: api.Pending}), 1)

		var paged []string
		for q := (api.Query{Limit: 2}); ; {
			page, err := r.Search(t.Context(), q)
			require.NoError(t, err)
			for _, m := range page.Messages {
				paged = append(paged, m.ID)
			}
			q.After = page.Next
			if q.After == "" {
				break
			}
		}
		assert.ElementsMatch(t, append(ids, "late", "new"), paged)
	})
}
