package node_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/memfs"
)

// failover is a config template for a link with two addresses.
const failover = quick + "destinations: [{to: [%q, %q], %s}]"

// carriers has the config text for each of a link's carriers.
var carriers = map[string]string{"stream": "carrier: stream", "post": "carrier: post"}

// onEachCarrier runs a parallel subtest in virtual time with each carrier.
func onEachCarrier(t *testing.T, test func(t *testing.T, carrier string)) {
	eachInVirtualTime(t, carriers, test)
}

// eachOnEachCarrier runs a parallel subtest in virtual time for each combination of a case and a carrier.
func eachOnEachCarrier[C any](t *testing.T, cases map[string]C, test func(t *testing.T, carrier string, c C)) {
	inParallel(t, carriers, func(t *testing.T, carrier string) {
		for name, c := range cases {
			t.Run(name, func(t *testing.T) {
				inVirtualTime(t, func(t *testing.T) { test(t, carrier, c) })
			})
		}
	})
}

func (r *relay) awaitForwarded(n int) api.Destination {
	r.t.Helper()
	return r.awaitFirst(fmt.Sprint(n, " forwarded"), func(d api.Destination) bool {
		return d.Pending == 0 && d.Forwarded == uint64(n)
	})
}

// awaitMessage waits until a message has the wanted states. The wanted text has the message's state at each
// destination, separated by spaces. The state "forwarded" is followed by the state and the reason at the receiver.
func (r *relay) awaitMessage(id, want string) {
	r.t.Helper()
	var got string
	eventually(r.t, func() string { return fmt.Sprintf("%s to be %q, and not %q", id, want, got) }, func() bool {
		var words []string
		for _, m := range r.search(api.Filter{ID: id}) {
			words = append(words, m.State)
			if m.Remote != nil {
				words = append(words, m.Remote.State, m.Remote.Reason)
			}
		}
		got = strings.TrimSpace(strings.Join(words, " "))
		return got == want
	})
}

func TestTheFirstNodeKnowsEachMessagesEndTwoLinksAway(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		a := newApp(t, failing("bad", http.StatusUnprocessableEntity))
		hq := start(t, webhook, a.URL, gated)
		region := start(t, link, hq.url(), carrier)
		shop := start(t, link, region.url(), carrier+", "+gated)

		shop.send(line("good"), line("bad-replayed"), line("bad-discarded"), line("late", "delay", "1h"))
		shop.awaitMessage("good", "pending")
		shop.touch("open")
		shop.awaitMessage("good", "forwarded pending")
		assert.Zero(t, shop.awaitForwarded(4).Delivered)

		hq.touch("open")
		shop.awaitMessage("good", "delivered")
		shop.awaitMessage("late", "forwarded delayed")
		shop.awaitMessage("bad-replayed", "forwarded dead refused")
		shop.awaitMessage("bad-discarded", "forwarded dead refused")
		shop.restart()
		d := shop.awaitForwarded(3)
		assert.Equal(t, []uint64{1, 2, 0}, []uint64{d.Delivered, d.RemoteDead, d.Dead})
		shop.awaitCause("dead letters of 2 messages")

		a.set(always(http.StatusOK))
		hq.run(hq.ReplayDead, api.Filter{ID: "bad-replayed"})
		hq.run(hq.DiscardDead, api.Filter{ID: "bad-discarded"})
		shop.awaitMessage("bad-replayed", "delivered")
		shop.awaitMessage("bad-discarded", "discarded")
		assert.EqualValues(t, 2, shop.awaitForwarded(1).Delivered)
		assert.Equal(t, []string{"good", "bad-replayed"}, a.got())
	})
}

func TestAWipedSecondaryIsSentEverythingAgainInOrder(t *testing.T) {
	type story struct{ restarts, sendsMore bool }
	stories := map[string]story{
		"idle":                     {},
		"ahead of a newer message": {sendsMore: true},
		"after a restart":          {restarts: true, sendsMore: true},
	}
	eachOnEachCarrier(t, stories, func(t *testing.T, carrier string, s story) {
		hq := reserve(t).startOn(inbox, gated)
		shop := start(t, link+"\nstorage: {retain: 0s}", hq.url(), carrier)
		ids, lines := series("m", 100, "key", "k")
		shop.send(lines...)
		shop.awaitForwarded(100)

		hq.wipe()
		if s.restarts {
			shop.stop()
		}
		hq.touch("open")
		hq.start()
		if s.restarts {
			shop.start()
		}
		if s.sendsMore {
			ids = append(ids, "newer")
			shop.send(line("newer", "key", "k"))
		}
		status := shop.settle()
		assert.Equal(t, ids, hq.ids("inbox"))
		assert.EqualValues(t, len(ids), status.Destinations[0].Delivered)
		assert.Empty(t, status.Warnings)
	})
}

func TestAWipedMiddleHopLosesNothing(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		hq := start(t, inbox, gated)
		region := reserve(t).startOn(link, hq.url(), carrier)
		shop := start(t, link, region.url(), carrier)
		ids, lines := series("m", 20)
		shop.send(lines[:10]...)
		region.awaitForwarded(10)
		region.pause("", true)
		shop.send(lines[10:]...)
		shop.awaitForwarded(20)

		region.wipe()
		region.start()
		hq.touch("open")
		assert.EqualValues(t, 20, shop.settle().Destinations[0].Delivered)
		assert.Equal(t, ids, hq.ids("inbox"))
	})
}

func TestARebootOfTheSecondaryRepeatsNothing(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		hq := reserve(t).startOn(inbox, gated)
		standby := start(t, inbox, "")
		shop := start(t, failover, hq.url(), standby.url(), carrier)
		shop.send(line("before"))
		shop.awaitForwarded(1)
		hq.stop()
		shop.send(line("meanwhile"))
		shop.awaitMessage("meanwhile", "delivered")
		d := shop.awaitFirst("a countdown", func(d api.Destination) bool {
			return strings.Contains(d.NextStep, "Another receiver answers")
		})
		assert.Contains(t, d.Cause, "does not answer")

		hq.touch("open")
		hq.start()
		shop.settle()
		assert.Equal(t, []string{"before"}, hq.ids("inbox"))
		assert.Equal(t, []string{"meanwhile"}, standby.ids("inbox"))
		assert.Contains(t, strings.Join(shop.status().Warnings, " "), "cannot drop each other's repeats")
	})
}

func TestAStandbyGetsWhatADeadSecondaryHeld(t *testing.T) {
	waits := map[string]string{"after resend_after": "300ms", "on command": "0s"}
	eachOnEachCarrier(t, waits, func(t *testing.T, carrier, after string) {
		hq := reserve(t).startOn(inbox, gated)
		standby := start(t, inbox, "")
		shop := start(t, failover, hq.url(), standby.url(), carrier+", resend_after: "+after)
		ids, lines := series("m", 100)
		shop.send(lines...)
		shop.awaitForwarded(100)
		hq.stop()
		if after == "0s" {
			shop.awaitCause("does not answer")
			assert.Zero(t, standby.status().Accepted)
			result, err := shop.Resend(t.Context(), "")
			require.NoError(t, err)
			assert.Equal(t, 100, result.Count)
		}
		shop.awaitCounts(0, 100, 0)
		assert.Equal(t, ids, standby.ids("inbox"))
	})
}

func TestWhatDamageTookAtTheSecondaryIsSentAgainUnasked(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		hq := reserve(t).startOn(inbox, gated)
		shop := start(t, link, hq.url(), carrier)
		ids := []string{"before", "damaged", "after"}
		for i, id := range ids {
			shop.send(line(id, "data", "the payload of "+id))
			shop.awaitForwarded(i + 1)
		}
		hq.await("its claims", func(s api.Status) bool { return s.Dedupe.Pending == 0 })
		hq.stop()
		segments, err := filepath.Glob(hq.path("data/messages/*.j*"))
		require.NoError(t, err)
		text, err := os.ReadFile(segments[0])
		require.NoError(t, err)
		require.Contains(t, string(text), "payload of damaged")
		damaged := strings.Replace(string(text), "of damaged", "of DAMAGED", 1)
		require.NoError(t, os.WriteFile(segments[0], []byte(damaged), 0o600))

		hq.touch("open")
		hq.start()
		assert.EqualValues(t, 3, shop.settle().Destinations[0].Delivered)
		assert.ElementsMatch(t, ids, hq.ids("inbox"))
		assert.EqualValues(t, 1, hq.status().Storage.Damaged)
	})
}

func TestAFarDeadLetterKeepsOnlyItsOwnBytes(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, webhook, newApp(t, failing("bad", http.StatusUnprocessableEntity)).URL, "")
		shop := start(t, link+"\nstorage: {max_bytes: 8MiB, retain: 0s}", hq.url(), "")
		shop.carry(3, func(batch int) []string { return []string{line(fmt.Sprint("bad", batch))} })
		s := shop.await("less than two segments", func(s api.Status) bool {
			return s.Destinations[0].RemoteDead == 48 && s.Storage.Bytes < mebibyte
		})
		assert.Zero(t, s.Destinations[0].OneCopy)
		assert.Len(t, shop.search(api.Filter{State: api.Forwarded}), 48)
	})
}

func TestASenderHearsOfADeadLetterThatCameRightBeforeACrash(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		disk := memfs.New()
		hq := reserve(t)
		hq.fs = disk
		hq.startOn(webhook, newApp(t, always(http.StatusUnprocessableEntity)).URL, "name: app")
		hq.pause("app", true)
		shop := start(t, link, hq.url(), "")
		shop.send(line("bad"))
		shop.awaitForwarded(1)
		shop.stop()
		hq.pause("app", false)
		hq.awaitDead(1)

		hq.fs = disk.Crash(memfs.KeepNone)
		hq.halt()
		hq.start()
		hq.awaitDead(1)
		shop.start()
		shop.awaitFirst("the far dead letter", func(d api.Destination) bool { return d.RemoteDead == 1 })
	})
}

func TestALinkWithNothingUnsettledSendsNothing(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		path := startProxy(t, start(t, inbox, "").Addr().String())
		shop := start(t, link, path.URL(), carrier)
		shop.send(line("m"))
		shop.settle()
		shop.stop()
		carried := path.Carried()
		shop.start()
		require.NoError(t, shop.AskForReceipts(t.Context()))
		time.Sleep(longEnough)
		assert.Equal(t, carried, path.Carried())
	})
}

func TestForwardedMessagesCountForCommandsAndNotForMaxPendingBytes(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, inbox, gated)
		shop := start(t, link, hq.url(), "name: hq, max_pending_bytes: 100KiB")
		ids := shop.carry(1, nil)
		shop.awaitForwarded(len(ids))

		assert.ErrorContains(t, shop.reload(inbox, "name: other, topics: [other]"), `"hq"`)
		assert.Equal(t, 1, shop.run(shop.Discard, api.Filter{ID: ids[0]}))
		shop.awaitMessage(ids[0], "discarded")
		shop.awaitForwarded(len(ids) - 1)
	})
}
