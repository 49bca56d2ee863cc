package node_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func TestRecordsThatShareAnIDEachShowTheirOwnAttempts(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		var calls atomic.Int32
		a := newApp(t, func(string) int { return []int{500, 200, 422, 201}[min(calls.Add(1), 4)-1] })
		r := start(t, webhook, a.URL, "")
		r.send(line("m"))
		r.awaitCounts(0, 1, 0)
		r.send(line("m"), line("m", "data", "other"), line("m", "topic", "refunds"))
		r.awaitCounts(0, 1, 2)

		shown := func() (records []string) {
			for _, m := range r.search(api.Filter{ID: "m"}) {
				var statuses []int
				for _, attempt := range m.History {
					statuses = append(statuses, attempt.Status)
				}
				records = append(records, fmt.Sprint(m.Topic, " ", m.State, " ", m.Attempts, " ", statuses))
			}
			return records
		}
		want := []string{
			"orders delivered 2 [500 200]",
			"orders duplicate 0 []",
			"orders dead 0 []",
			"refunds dead 1 [422]",
		}
		// Wait for the expected results, because an attempt reaches the history a moment after status counts it.
		await := func() {
			eventually(t, func() string { return fmt.Sprintf("%q, and not %q", want, shown()) }, func() bool {
				return slices.Equal(want, shown())
			})
		}
		await()
		r.restart()
		assert.Equal(t, want, shown())

		r.run(r.ReplayDead, api.Filter{Reason: api.Conflict})
		r.awaitCounts(0, 2, 1)
		want[2] = "orders delivered 1 [201]"
		await()
	})
}

func TestASearchShowsEachRecordOnceWhileStatesChange(t *testing.T) {
	type changes struct{ before, between func(*relay) }
	nothing := func(*relay) {}
	addDead := func(r *relay) { r.run(r.AddDead, api.Filter{Topic: "odd"}) }
	deliver := func(r *relay) {
		r.touch("open")
		r.drain()
	}
	eachInVirtualTime(t, map[string]changes{
		"some become dead letters":  {nothing, addDead},
		"dead letters are replayed": {addDead, func(r *relay) { r.run(r.ReplayDead, api.Filter{}) }},
		"they are replayed and delivered": {addDead, func(r *relay) {
			r.run(r.ReplayDead, api.Filter{})
			deliver(r)
		}},
		"some are retried, and all delivered": {nothing, deliver},
	}, func(t *testing.T, c changes) {
		var tried sync.Map
		a := newApp(t, func(id string) int {
			if _, again := tried.LoadOrStore(id, true); !again && strings.HasSuffix(id, "4") {
				return 500
			}
			return 200
		})
		r := start(t, webhook, a.URL, gated)
		ids, lines := series("m", 250)
		for i := 1; i < len(ids); i += 2 {
			lines[i] = line(ids[i], "topic", "odd")
		}
		r.send(lines...)
		c.before(r)

		var paged []string
		q := api.Query{Limit: 25}
		pages := 1
		for ; ; pages++ {
			page, err := r.Search(t.Context(), q)
			require.NoError(t, err)
			for _, m := range page.Messages {
				paged = append(paged, m.ID)
			}
			q.After = page.Next
			if q.After == "" {
				break
			}
			if pages == 3 {
				c.between(r)
			}
		}
		assert.Equal(t, ids, paged)
	})
}

type command = func(context.Context, api.Selection) (api.Result, error)

func TestACommandCanBeHeldToWhatItsDryRunCounted(t *testing.T) {
	type held struct {
		command func(*relay) command
		dead    bool // set if the command acts on dead letters
	}
	eachInVirtualTime(t, map[string]held{
		"dead discard": {func(r *relay) command { return r.DiscardDead }, true},
		"dead replay":  {func(r *relay) command { return r.ReplayDead }, true},
		"discard":      {func(r *relay) command { return r.Discard }, false},
		"dead add":     {func(r *relay) command { return r.AddDead }, false},
	}, func(t *testing.T, c held) {
		r := start(t, inbox, gated)
		state := api.Pending
		add := func(prefix string, n int, topic string) []string {
			ids, lines := series(prefix, n, "topic", topic)
			r.send(lines...)
			return ids
		}
		var spared []string
		if c.dead {
			state = api.Dead
			// These messages are accepted before the dry run, but become dead letters only after it.
			spared = add("older", 20, "older")
		}
		add("counted", 2, "counted")
		if c.dead {
			r.run(r.AddDead, api.Filter{Topic: "counted"})
		}
		dry, err := c.command(r)(t.Context(), api.Selection{All: true, DryRun: true})
		require.NoError(t, err)
		require.Equal(t, 2, dry.Count)

		spared = append(spared, add("newer", 20, "newer")...)
		if c.dead {
			r.run(r.AddDead, api.Filter{})
		}
		result, err := c.command(r)(t.Context(), api.Selection{All: true, AsOf: dry.AsOf})
		require.NoError(t, err)
		assert.Equal(t, 2, result.Count)
		var left []string
		for _, m := range r.search(api.Filter{State: state}) {
			left = append(left, m.ID)
		}
		assert.Equal(t, spared, left)
	})
}

func TestARefPicksOneOfTheRecordsThatShareAnID(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, fannedOut, "orders", "")
		r.send(
			line("m", "data", "first"),
			line("m", "data", "second"),
			line("m", "data", "third"),
			line("m", "data", "fourth"),
		)
		r.await("y's conflicts", func(s api.Status) bool { return s.Destinations[2].Dead == 3 })
		refs := map[string]string{} // each message's ref, keyed by its destination and payload
		for _, m := range r.search(api.Filter{ID: "m"}) {
			require.NotEmpty(t, m.Ref)
			require.Len(t, r.search(api.Filter{Ref: m.Ref}), 1)
			refs[m.Destination+" "+strings.Trim(string(m.Envelope.Data), `"`)] = m.Ref
		}
		r.restart()

		assert.Equal(t, 1, r.run(r.DiscardDead, api.Filter{Ref: refs["y third"]}))
		assert.Zero(t, r.run(r.DiscardDead, api.Filter{Ref: refs["y third"]}))
		assert.Equal(t, 1, r.run(r.ReplayDead, api.Filter{Ref: refs["y fourth"]}))
		assert.Equal(t, 1, r.run(r.Discard, api.Filter{Ref: refs["x first"]}))
		r.touch("open")
		r.drain()
		assert.Empty(t, r.ids("x"))
		assert.Equal(t, []string{"m"}, r.ids("x2"))
		assert.Contains(t, r.read("y"), "fourth")
		states := map[string]string{
			"y second": api.Dead, "y fourth": api.Delivered, "x2 first": api.Delivered, "x2 third": api.Dead,
		}
		for name, state := range states {
			found := r.search(api.Filter{Ref: refs[name]})
			require.Len(t, found, 1, name)
			assert.Equal(t, state, found[0].State, name)
		}
	})
}

func TestARefOrAnAsOfThatRelayDidNotGiveChangesNothing(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, gated)
		r.send(line("m"))
		for _, s := range []api.Selection{{Filter: api.Filter{Ref: "no such ref"}}, {All: true, AsOf: "no such time"}} {
			_, err := r.Discard(t.Context(), s)
			assert.ErrorIs(t, err, api.ErrInvalid, "%+v", s)
		}
		assert.EqualValues(t, 1, r.status().Destinations[0].Pending)
	})
}
