package node_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/redistest"
)

// fannedOut is a config template with three file sinks. The sinks x and x2 send only once the file "open" exists, and
// the first argument gives their topics. The sink y takes every topic. The second argument adds more destinations.
const fannedOut = quick + `destinations:
  - {name: x, sink: 'file://$DIR/x', topics: [%[1]s], ` + gated + `}
  - {name: x2, sink: 'file://$DIR/x2', topics: [%[1]s], ` + gated + `}
  - {name: y, sink: 'file://$DIR/y'}
%[2]s`

// waysToWait returns functions that each send the message "m" to a node with the config fannedOut. Each function leaves
// the message waiting at the sinks x and x2, for a different reason.
func waysToWait() map[string]func(*relay) {
	behind := func(r *relay) {
		r.send(line("m"))
		r.await("y to have it", func(s api.Status) bool { return s.Destinations[2].Delivered == 1 })
	}
	return map[string]func(*relay){
		"behind":  behind,
		"delayed": func(r *relay) { r.send(line("m", "delay", "500ms")) },
		"delayed, and parked": func(r *relay) {
			r.touch("open")
			r.send(line("m", "delay", "1500ms"))
			r.await("delays", func(s api.Status) bool {
				return s.Destinations[0].Delayed+s.Destinations[1].Delayed == 2
			})
		},
		"replayed": func(r *relay) {
			behind(r)
			require.Equal(r.t, 2, r.run(r.AddDead, api.Filter{ID: "m"}))
			require.Equal(r.t, 2, r.run(r.ReplayDead, api.Filter{}))
		},
	}
}

func TestATopicsEditMovesAMessageOnlyToADestinationThatNeverHadIt(t *testing.T) {
	eachInVirtualTime(t, waysToWait(), func(t *testing.T, wait func(*relay)) {
		r := start(t, fannedOut, "orders", "")
		wait(r)
		require.NoError(t, r.reload(fannedOut, "refunds", "  - {name: z, sink: 'file://$DIR/z', topics: [orders]}"))
		r.touch("open")
		r.await("z to have it", func(s api.Status) bool { return s.Destinations[3].Delivered > 0 })
		r.drain()
		r.restart()
		r.drain()
		assert.Equal(t, [][]string{nil, nil, {"m"}, {"m"}}, [][]string{r.ids("x"), r.ids("x2"), r.ids("y"), r.ids("z")})
	})
}

func TestATopicsEditWithNoNewTakerMakesADeadLetter(t *testing.T) {
	eachInVirtualTime(t, waysToWait(), func(t *testing.T, wait func(*relay)) {
		r := start(t, fannedOut, "orders", "")
		wait(r)
		require.NoError(t, r.reload(fannedOut, "refunds", ""))
		r.touch("open")
		r.drain()
		require.Equal(t, []string{"m"}, r.ids("y"))
		require.Equal(t, map[string]string{"m": api.Unrouted}, r.reasons())

		require.NoError(t, r.reload(fannedOut, "orders", ""))
		r.run(r.ReplayDead, api.Filter{})
		assert.Zero(t, r.drain().Dead)
		assert.Equal(t, [][]string{{"m"}, {"m"}, {"m"}}, [][]string{r.ids("x"), r.ids("x2"), r.ids("y")})
	})
}

func TestALinkBecomesASinkOnlyWithoutABacklogAndItsDeadLettersMeetDedupe(t *testing.T) {
	type edit struct{ webhook, restart bool }
	eachInVirtualTime(t, map[string]edit{
		"a file, by a reload":     {},
		"a webhook, by a restart": {webhook: true, restart: true},
	}, func(t *testing.T, c edit) {
		a := newApp(t, always(200))
		url := map[bool]string{true: a.URL, false: "file://$DIR/inbox"}[c.webhook]
		r := start(t, link, "http://"+worldOf(t).reserve(), "")
		r.send(line("m"), line("n"))
		r.send(line("m"))
		r.awaitState("waiting")

		r.write(webhook, url, "")
		require.ErrorContains(t, r.Reload(t.Context()), "cannot become a sink yet")
		require.Equal(t, 3, r.run(r.AddDead, api.Filter{}))
		if c.restart {
			r.restart()
		} else {
			require.NoError(t, r.Reload(t.Context()))
		}
		r.run(r.ReplayDead, api.Filter{})
		r.drain()
		r.send(line("m"), line("n"))
		assert.EqualValues(t, 3, r.drain().Duplicates)
		assert.ElementsMatch(t, []string{"m", "n"}, append(a.got(), r.ids("inbox")...))
	})
}

// dedupeStores returns, for each kind of dedupe store, a function that gives the config text for that store.
func dedupeStores() map[string]func(*testing.T) string {
	return map[string]func(*testing.T) string{
		"embedded": func(*testing.T) string { return "\n" },
		"redis":    func(t *testing.T) string { return fmt.Sprintf("\ndedupe: {redis: %q}", redistest.Start(t).URL()) },
	}
}

func TestUnroutedLettersMeetDedupeWhenTheyAreReplayed(t *testing.T) {
	inParallel(t, dedupeStores(), func(t *testing.T, store func(*testing.T) string) {
		config := inbox + store(t)
		hq := start(t, config, "topics: [refunds]")
		shop := start(t, link, hq.url(), "")
		shop.send(line("m"), line("m"), line("n"), line("n", "data", "other"))
		hq.awaitDead(4)

		require.NoError(t, hq.reload(config, ""))
		hq.run(hq.ReplayDead, api.Filter{Reason: api.Unrouted})
		hq.drain()
		shop.send(line("m"), line("last"))
		shop.drain()
		assert.EqualValues(t, 2, hq.drain().Duplicates)
		assert.Equal(t, []string{"m", "n", "last"}, hq.ids("inbox"))
		assert.Equal(t, map[string]string{"n": api.Conflict}, hq.reasons())
	})
}

// hookAndFile is a config template with a webhook and a file sink, which both take every topic.
const hookAndFile = quick + `name: shop
destinations: [{name: hook, sink: %q, %s}, {name: file, sink: 'file://$DIR/inbox'}]`

// export returns a node's dead letters, as `relay dead export` writes them.
func (r *relay) export() string {
	resp, err := newClient(r.t).Get("http://" + r.Node.AdminAddr().String() + "/v1/dead/export")
	require.NoError(r.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(r.t, err)
	require.Equal(r.t, http.StatusOK, resp.StatusCode, "%s", text)
	return string(text)
}

func TestAnExportedDeadLetterReturnsOnlyToWhereItDied(t *testing.T) {
	eachInVirtualTime(t, map[string]*strings.Replacer{
		"as it is": strings.NewReplacer(), "edited": strings.NewReplacer("wrong", "right"),
	}, func(t *testing.T, edit *strings.Replacer) {
		a := newApp(t, always(422))
		r := start(t, hookAndFile, a.URL, "")
		r.send(line("m", "data", "wrong"))
		r.awaitDead(1)
		exported := edit.Replace(r.export())

		a.set(always(200))
		r.restart()
		r.send(exported)
		r.drain()
		assert.Equal(t, []string{"m"}, a.got())
		assert.Equal(t, []string{"m"}, r.ids("inbox"))

		elsewhere := start(t, strings.Replace(hookAndFile, "name: shop", "name: other", 1), a.URL, "")
		elsewhere.send(exported)
		elsewhere.drain()
		assert.Equal(t, []string{"m", "m"}, a.got())
		assert.Equal(t, []string{"m"}, elsewhere.ids("inbox"), "another node routes it by its topic")
	})
}

func TestAMessageThatDiedAtTwoDestinationsReturnsToEachOnce(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, fannedOut, "orders", "")
		waysToWait()["behind"](r)
		require.Equal(t, 2, r.run(r.AddDead, api.Filter{}))
		r.send(r.export())
		r.touch("open")
		r.drain()
		assert.Equal(t, [][]string{{"m"}, {"m"}, {"m"}}, [][]string{r.ids("x"), r.ids("x2"), r.ids("y")})
	})
}

func TestADiscardedMessageThatIsSentAgainGoesOnlyWhereItWasDiscarded(t *testing.T) {
	type resend struct {
		store, data      string
		pending, restart bool
	}
	inParallel(t, map[string]resend{
		"a dead letter":                  {store: "embedded", data: "m"},
		"a dead letter, corrected":       {store: "embedded", data: "corrected", restart: true},
		"a pending message":              {store: "embedded", data: "m", pending: true, restart: true},
		"a dead letter, with Redis":      {store: "redis", data: "m", restart: true},
		"a pending one corrected, Redis": {store: "redis", data: "corrected", pending: true},
	}, func(t *testing.T, c resend) {
		a := newApp(t, always(422))
		r := start(t, hookAndFile+dedupeStores()[c.store](t), a.URL, "")
		r.pause("hook", c.pending)
		r.send(line("m"))
		r.await("the file", func(s api.Status) bool { return s.Destinations[1].Delivered == 1 })
		if c.pending {
			require.Equal(t, 1, r.run(r.Discard, api.Filter{ID: "m"}))
		} else {
			r.awaitDead(1)
			require.Equal(t, 1, r.run(r.DiscardDead, api.Filter{}))
		}
		a.set(always(200))
		if c.restart {
			r.restart()
		}
		r.pause("hook", false)

		for range 2 { // send the message twice; the second copy is a repeat
			r.send(line("m", "data", c.data))
			r.drain()
			assert.Equal(t, []string{"m"}, a.got())
			assert.Equal(t, []string{"m"}, r.ids("inbox"))
		}
	})
}

func TestADiscardedMessageIsDeliveredByAnotherMemberOfTheGroup(t *testing.T) {
	t.Parallel()
	a := newApp(t, always(422))
	config := hookAndFile + dedupeStores()["redis"](t)
	first := start(t, config, a.URL, "")
	standby := start(t, config, a.URL, "")
	first.send(line("m"))
	first.awaitDead(1)
	first.drain()
	first.run(first.DiscardDead, api.Filter{})

	a.set(always(200))
	standby.send(line("m"))
	standby.drain()
	assert.Equal(t, []string{"m"}, a.got())
	assert.Equal(t, []string{"m"}, append(first.ids("inbox"), standby.ids("inbox")...))
}
