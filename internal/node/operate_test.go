package node_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func TestSearchPagesThroughEveryMatchOnce(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, quick+`destinations:
  - {name: a, sink: 'file://$DIR/a'}
  - {name: b, sink: 'file://$DIR/b', %s}`, gated)
		ids, lines := series("m", 20)
		r.send(append(lines, line("late", "delay", "1h", "key", "k", "topic", "refunds.eu"))...)
		r.awaitFirst("the first", func(d api.Destination) bool { return d.Delivered == 20 && d.Delayed == 1 })

		var want []string
		for _, id := range ids {
			want = append(want, id+" a delivered", id+" b pending")
		}
		var got []string
		for q := (api.Query{Limit: 3, Filter: api.Filter{}}); ; {
			page, err := r.Search(t.Context(), q)
			require.NoError(t, err)
			for _, m := range page.Messages {
				if m.ID != "late" || m.Destination == "a" {
					got = append(got, fmt.Sprint(m.ID, " ", m.Destination, " ", m.State))
				}
			}
			q.After = page.Next
			if q.After == "" {
				break
			}
		}
		assert.Equal(t, append(want, "late a delayed"), got)

		for count, filters := range map[int][]api.Filter{
			0:  {{Origin: "nobody"}, {Since: time.Now().Add(time.Second)}, {Before: time.Now().Add(-time.Hour)}},
			2:  {{ID: "m7"}, {Key: "k"}, {Topic: "refunds.*"}},
			20: {{State: api.Delivered}, {State: api.Pending, Topic: "orders"}},
			21: {{Destination: "b"}},
		} {
			for _, f := range filters {
				assert.Len(t, r.search(f), count, "%+v", f)
			}
		}
		_, err := r.Search(t.Context(), api.Query{Filter: api.Filter{Destination: "c"}, Limit: 1})
		assert.ErrorIs(t, err, api.ErrNotFound)
	})
}

func TestAReplayIsNotSwallowedByDedupe(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "")
		shop := start(t, link, hq.url(), "")
		shop.send(line("old"))
		hq.awaitCounts(0, 1, 0)
		since := time.Now().Add(2 * time.Millisecond)
		time.Sleep(time.Until(since))
		shop.send(line("new"))
		shop.drain()

		dry, err := shop.Replay(t.Context(), api.Selection{Filter: api.Filter{Since: since}, DryRun: true})
		require.NoError(t, err)
		assert.Equal(t, api.Result{Count: 1, DryRun: true, AsOf: dry.AsOf}, dry)
		for range 2 { // replay twice; the second replay must not also select the copy that the first replay made
			assert.Equal(t, 1, shop.run(shop.Replay, api.Filter{Since: since}))
			shop.drain()
		}
		hq.drain()
		assert.Equal(t, []string{"old", "new", "new", "new"}, hq.ids("inbox"))
	})
}

func TestWithdrawnMessagesAreNotDelivered(t *testing.T) {
	eachInVirtualTime(t, map[string]bool{"file": false, "webhook": true}, func(t *testing.T, isWebhook bool) {
		a := newApp(t, always(200))
		r := start(t, webhook, a.orFile(isWebhook), gated)
		delivered := func() []string { return append(a.got(), r.ids("inbox")...) }
		r.send(
			line("junk1", "topic", "junk"),
			line("a"),
			line("odd"),
			line("junk2", "topic", "junk", "delay", "1h"),
			line("b"),
		)

		assert.Equal(t, 2, r.run(r.Discard, api.Filter{Destination: "default", Topic: "junk"}))
		assert.Equal(t, 1, r.run(r.AddDead, api.Filter{ID: "odd"}))
		r.awaitCounts(2, 0, 1)
		r.restart()
		r.awaitCounts(2, 0, 1)
		assert.Empty(t, r.search(api.Filter{Topic: "junk"}))

		r.touch("open")
		r.awaitCounts(0, 2, 1)
		assert.ElementsMatch(t, []string{"a", "b"}, delivered())
		r.run(r.ReplayDead, api.Filter{})
		r.awaitCounts(0, 3, 0)
		assert.True(t, slices.Contains(delivered(), "odd"))
	})
}

func TestReplayingAnExpiredMessageDeliversIt(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, gated)
		r.send(line("m", "expires_in", "1ms"))
		time.Sleep(2 * time.Millisecond)
		r.touch("open")
		r.await("its end", func(s api.Status) bool { return s.Dead == 1 })
		r.run(r.ReplayDead, api.Filter{})
		r.awaitCounts(0, 1, 0)
	})
}

func TestADryRunCountsOnlyTheDeadLettersThatAReplayWouldSend(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "topics: [orders]")
		shop := start(t, link, hq.url(), "")
		shop.send(line("a", "topic", "refunds"), line("b", "topic", "returns"))
		hq.await("dead letters", func(s api.Status) bool { return s.Dead == 2 })
		require.NoError(t, hq.reload(inbox, "topics: [refunds]"))

		dry, err := hq.ReplayDead(t.Context(), api.Selection{All: true, DryRun: true})
		require.NoError(t, err)
		assert.Equal(t, 1, dry.Count)
		assert.Equal(t, 1, hq.run(hq.ReplayDead, api.Filter{}))
	})
}

func TestACommandDuringAStopStartsNoSend(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(200))
		r := start(t, webhook, a.URL, "")
		require.NoError(t, r.Node.Stop(t.Context()))
		r.send(line("m"))
		r.run(r.Discard, api.Filter{ID: "other"})
		time.Sleep(longEnough)
		assert.Zero(t, a.called())
	})
}

func TestAReplaySendsAMessageOnceHoweverManyCopiesAreRetained(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "")
		shop := start(t, link, hq.url(), "")
		shop.send(line("m"), line("m"), line("m"))
		shop.drain()
		assert.Equal(t, 1, shop.run(shop.Replay, api.Filter{ID: "m"}))
		shop.drain()
		hq.drain()
		assert.Equal(t, 1, hq.run(hq.Replay, api.Filter{ID: "m"}))
		hq.drain()
		assert.Equal(t, []string{"m", "m", "m"}, hq.ids("inbox"))
	})
}
