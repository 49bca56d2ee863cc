package node_test

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/node"
)

const (
	inbox = quick + "destinations: [{sink: 'file://$DIR/inbox', %s}]"
	link  = quick + "destinations: [{to: %q, %s}]"
	// gated is a setting that keeps a destination from sending until the file "open" exists.
	gated = "send_when: {file: '$DIR/open'}"
)

func (r *relay) touch(name string) { require.NoError(r.t, os.WriteFile(r.path(name), nil, 0o600)) }

func TestARepeatIsDroppedAndAConflictIsADeadLetter(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, "")
		r.send(line("a"), line("a"), line("b"))
		r.drain()
		r.restart()
		r.send(line("b"), line("a", "data", "other"), line("a", "topic", "refunds"))
		r.awaitCounts(0, 3, 1)
		assert.Equal(t, []string{"a", "b", "a"}, r.ids("inbox"))
		assert.Equal(t, map[string]string{"a": api.Conflict}, r.reasons())
		assert.EqualValues(t, 2, r.status().Duplicates)
		assert.Len(t, r.search(api.Filter{State: api.Duplicate}), 2)
	})
}

func TestDelayAndExpirySurviveARestart(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := reserve(t).startOn(inbox, "")
		shop := start(t, link, hq.url(), gated)
		sent := time.Now()
		shop.send(
			line("late", "delay", "3s"),
			line("stale", "expires_in", "1ms"),
			line("now"),
			line("never", "delay", "1h"),
		)
		shop.restart()
		shop.touch("open")
		shop.awaitFirst("three messages to have left", func(d api.Destination) bool {
			return d.Pending == 0 && d.Forwarded+d.Delivered == 3
		})
		assert.Equal(t, map[string]string{"stale": api.Expired}, shop.reasons())

		hq.restart()
		hq.awaitCounts(1, 2, 0)
		assert.GreaterOrEqual(t, time.Since(sent), 3*time.Second)
		assert.ElementsMatch(t, []string{"now", "late"}, hq.ids("inbox"))
		assert.Len(t, hq.search(api.Filter{State: api.Delayed, ID: "never"}), 1)
		assert.Len(t, hq.search(api.Filter{ID: "late"}), 1)
		shop.awaitCounts(0, 2, 1)
		d := shop.awaitFirst("word of the delay", func(d api.Destination) bool {
			return strings.Contains(d.Cause, "Relay-Delay")
		})
		assert.Equal(t, []uint64{1, 1}, []uint64{d.Forwarded, d.RemoteDelayed})
		assert.False(t, d.Stuck, "a delay is no fault")
	})
}

func TestAMessageExpiresWhileTheLinkIsDown(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "")
		hq.stop()
		shop := start(t, link, hq.url(), "")
		shop.send(line("kept"), line("stale", "expires_in", "200ms"))
		shop.awaitCounts(1, 0, 1)
	})
}

func TestStatusNamesTheCheckThatIsFalse(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, "send_when: {all: [{not: {file: $DIR/closed}}, {file: $DIR/in-port}]}")
		r.send(line("m"))
		d := r.awaitState("waiting")
		assert.Contains(t, d.Condition.Detail, "in-port")
		assert.Contains(t, d.Cause, "in-port")
		assert.Zero(t, d.Failures)
		assert.Empty(t, r.ids("inbox"))
		r.awaitFirst("an age", func(d api.Destination) bool { return d.OldestPendingSeconds > 0 })

		r.touch("in-port")
		r.awaitCounts(0, 1, 0)
	})
}

func TestStopWhenEmptiesADeadLink(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "")
		hq.stop()
		shop := start(t, link, hq.url(), "stop_when: {file: $DIR/stop}")
		shop.send(line("a"))
		shop.awaitState("waiting")
		shop.send(line("b"))
		shop.touch("stop")
		shop.awaitCounts(0, 0, 2)
		assert.Equal(t, map[string]string{"a": api.Stopped, "b": api.Stopped}, shop.reasons())
	})
}

const alarmsAndBulk = quick + `destinations:
  - {name: bulk, sink: 'file://$DIR/bulk', topics: ["bulk.*"], max_pending_bytes: 100, ` + gated + `}
  - {name: alarms, sink: 'file://$DIR/alarms', topics: [alarm]}
  - {name: audit, sink: 'file://$DIR/audit'}`

func TestDestinationsAreIndependent(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, alarmsAndBulk)
		r.send(line("b1", "topic", "bulk.logs", "data", strings.Repeat("x", 100)), line("a1", "topic", "alarm"))
		assert.Equal(t, http.StatusServiceUnavailable, r.post(line("b2", "topic", "bulk.logs")))
		r.send(line("a2", "topic", "alarm"))
		r.await("the others", func(s api.Status) bool {
			return s.Destinations[1].Delivered == 2 && s.Destinations[2].Delivered == 3
		})
		assert.Equal(t, []string{"a1", "a2"}, r.ids("alarms"))
		assert.Empty(t, r.ids("bulk"))

		r.touch("open")
		r.drain()
		r.send(line("b2", "topic", "bulk.logs"))
		r.drain()
		assert.Equal(t, []string{"b1", "b2"}, r.ids("bulk"))
		assert.Equal(t, []string{"b1", "a1", "a2", "b2"}, r.ids("audit"))
	})
}

func TestAPauseLastsThroughReloadsAndRestarts(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, "")
		require.NoError(t, r.SetPaused(t.Context(), "default", true))
		require.ErrorIs(t, r.SetPaused(t.Context(), "other", true), api.ErrNotFound)
		r.send(line("m"))
		require.NoError(t, r.reload(inbox, "rate: 100"))
		r.restart()
		assert.Equal(t, "paused", r.awaitCounts(1, 0, 0).State)
		require.NoError(t, r.SetPaused(t.Context(), "", false))
		r.awaitCounts(0, 1, 0)
	})
}

func TestRateLimitsEveryKindOfDestination(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		for _, sink := range []string{"file://$DIR/inbox", newApp(t, always(200)).URL} {
			r := start(t, webhook, sink, "rate: 100")
			_, lines := series("m", 60)
			sent := time.Now()
			r.send(lines...)
			r.awaitCounts(0, 60, 0)
			assert.GreaterOrEqual(t, time.Since(sent), 490*time.Millisecond, "a burst of 10, then 50 at 100 a second")
		}
	})
}

func TestADestinationWithABacklogCannotBeDropped(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, "name: old, "+gated)
		r.send(line("m"))
		require.ErrorContains(t, r.reload(inbox, "name: new"), "relay discard --destination old")
		assert.Equal(t, "old", r.awaitCounts(1, 0, 0).Name)

		r.stop()
		n, err := r.open()
		require.NoError(t, err)
		require.ErrorIs(t, n.Run(t.Context()), node.ErrConfig)

		r.write(inbox, "name: old, "+gated)
		r.start()
		assert.Equal(t, 1, r.run(r.Discard, api.Filter{Destination: "old"}))
		require.NoError(t, r.reload(inbox, "name: new"))
		r.restart()
		assert.Equal(t, "new", r.awaitCounts(0, 0, 0).Name)
	})
}

func TestABacklogFollowsItsDestinationToAnotherKind(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("k0", 500))
		r := start(t, webhook, a.URL, "")
		ids, lines := series("k", 3, "key", "k")
		r.send(append(lines, line("done"))...)
		r.awaitFirst("a parked key", func(d api.Destination) bool { return d.Retrying == 3 && d.Delivered == 1 })
		require.NoError(t, r.reload(inbox, ""))
		r.awaitCounts(0, 4, 0)
		assert.Equal(t, ids, r.ids("inbox"))
	})
}

func TestABacklogFollowsItsTopicOrBecomesDeadLetters(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, gated)
		r.send(line("stays", "topic", "a"), line("moves", "topic", "b"), line("strays", "topic", "c"))
		const split = quick + `destinations:
  - {sink: 'file://$DIR/inbox', topics: [a]}
  - {name: other, sink: 'file://$DIR/other', topics: [%s]}`
		require.NoError(t, r.reload(split, "b"))
		r.awaitCounts(0, 1, 1)
		r.await("the other", func(s api.Status) bool { return s.Destinations[1].Delivered == 1 })
		assert.Equal(t, map[string]string{"strays": api.Unrouted}, r.reasons())
		assert.Equal(t, http.StatusUnprocessableEntity, r.post(line("refused", "topic", "c")))

		require.NoError(t, r.reload(split, "b, c"))
		assert.Equal(t, 1, r.run(r.ReplayDead, api.Filter{}))
		r.drain()
		assert.Equal(t, []string{"stays"}, r.ids("inbox"))
		assert.Equal(t, []string{"moves", "strays"}, r.ids("other"))
	})
}

func TestASecondaryKeepsWhatItHasNoDestinationFor(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "topics: [orders]")
		shop := start(t, link, hq.url(), "")
		shop.send(line("stray", "topic", "refunds"), line("order"))
		s := hq.await("a dead letter", func(s api.Status) bool { return s.Dead == 1 })
		assert.Contains(t, s.Warnings[0], "relay dead replay --reason unrouted")

		require.NoError(t, hq.reload(inbox, ""))
		hq.run(hq.ReplayDead, api.Filter{Reason: api.Unrouted})
		hq.awaitCounts(0, 2, 0)
		assert.ElementsMatch(t, []string{"order", "stray"}, hq.ids("inbox"))
	})
}

func TestABadReloadLeavesTheOldConfig(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, "")
		require.ErrorContains(t, r.reload(inbox, "topcs: [a]"), "topics")
		require.ErrorContains(t, r.reload(inbox+"\nname: other", ""), "name needs a restart")
		r.send(line("m"))
		r.awaitCounts(0, 1, 0)
	})
}

func TestAHeartbeatTellsAQuietOriginFromADeadOne(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "")
		shop := start(t, link+"\nname: shop\nheartbeat: 100ms", hq.url(), "")
		is := func(state string) func(api.Status) bool {
			return func(s api.Status) bool {
				return slices.ContainsFunc(s.Origins, func(o api.Origin) bool {
					return o.Name == "shop" && o.State == state
				})
			}
		}
		hq.await("a quiet shop", is("quiet"))
		shop.send(line("m"))
		hq.await("an active shop", is("active"))
		shop.stop()
		hq.restart()
		hq.await("a silent shop", is("silent"))
	})
}

func TestRetryNowSendsUnderAConditionWhileRetryIsOff(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(503))
		r := start(t, webhook, a.URL, gated+", retry: {enabled: false}")
		r.touch("open")
		r.send(line("m"))
		r.awaitState("held")
		a.set(always(200))
		require.NoError(t, r.RetryNow(t.Context()))
		r.awaitCounts(0, 1, 0)
	})
}

func TestADestinationWithNothingLeftToSendDoesNotWait(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, gated)
		r.send(line("m"))
		r.awaitState("waiting")
		r.run(r.Discard, api.Filter{})
		assert.Empty(t, r.awaitState("ready").Cause)
	})
}

func TestAnEmptiedLinkWithAConditionLeavesItsBackoff(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, "")
		gone := start(t, inbox, "")
		gone.stop()
		shop := start(t, link, gone.url(), gated)
		shop.touch("open")
		shop.send(line("m"))
		shop.awaitState("waiting")
		shop.run(shop.Discard, api.Filter{})
		require.NoError(t, shop.reload(link, hq.url(), gated))
		assert.Zero(t, shop.awaitState("ready").Failures)
	})
}

func TestAMessageDiscardedAtALinkAndSentAgainReachesTheSinkThatTheLinkBecomes(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		// Run the test without and with a sink beside the link. With a sink, dedupe has already claimed the message.
		for _, beside := range []string{"", `, {name: other, sink: "file://$DIR/other"}`} {
			r := start(t, quick+"destinations: [{name: link, to: %q}%s]", reserve(t).url(), beside)
			r.pause("link", true)
			r.send(line("again"))
			require.Equal(t, 1, r.run(r.Discard, api.Filter{Destination: "link"}))

			require.NoError(t, r.reload(`destinations: [{name: link, sink: "file://$DIR/out"}%s]`, beside))
			r.pause("", false)
			r.send(line("again"), line("last"))
			r.drain()
			assert.Equal(t, []string{"again", "last"}, r.ids("out"))
		}
	})
}

func TestALinksDeadLetterAndItsRepeatArriveOnceAtTheSinkThatItBecomes(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, quick+"destinations: [{name: link, to: %q}]", reserve(t).url())
		r.pause("link", true)
		r.send(line("first"), line("m"), line("m"))
		require.Equal(t, 3, r.run(r.AddDead, api.Filter{}))
		require.NoError(t, r.reload(`destinations: [{name: link, sink: "file://$DIR/out"}]`))
		r.run(r.ReplayDead, api.Filter{})
		r.pause("", false)
		r.drain()
		assert.Equal(t, []string{"first", "m"}, r.ids("out"))
	})
}
