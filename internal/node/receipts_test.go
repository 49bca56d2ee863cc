package node_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/proxytest"
)

// failover is a link to a list of two addresses.
const failover = quick + "destinations: [{to: [%q, %q], %s}]"

// onEachCarrier runs a parallel subtest with each setting of a link's carrier.
func onEachCarrier(t *testing.T, test func(t *testing.T, carrier string)) {
	inParallel(t, map[string]string{"stream": "carrier: stream", "post": "carrier: post"}, test)
}

func (r *relay) awaitForwarded(n int) api.Destination {
	r.t.Helper()
	return r.awaitFirst(
		fmt.Sprint(n, " forwarded"),
		func(d api.Destination) bool { return d.Pending == 0 && d.Forwarded == uint64(n) },
	)
}

// awaitMessage waits until a message has some state at each destination. A forwarded one's goes on with
// its far state and reason.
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
	onEachCarrier(t, func(t *testing.T, carrier string) {
		for name, s := range map[string]story{"idle": {}, "ahead of a newer message": {sendsMore: true}, "after a restart": {true, true}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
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
		d := shop.awaitFirst(
			"a countdown",
			func(d api.Destination) bool { return strings.Contains(d.NextStep, "Another receiver answers") },
		)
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
	onEachCarrier(t, func(t *testing.T, carrier string) {
		for name, after := range map[string]string{"after resend_after": "300ms", "on command": "0s"} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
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
		require.NoError(
			t,
			os.WriteFile(segments[0], []byte(strings.Replace(string(text), "of damaged", "of DAMAGED", 1)), 0o600),
		)

		hq.touch("open")
		hq.start()
		assert.EqualValues(t, 3, shop.settle().Destinations[0].Delivered)
		assert.ElementsMatch(t, ids, hq.ids("inbox"))
		assert.EqualValues(t, 1, hq.status().Storage.Damaged)
	})
}

func TestAFarDeadLetterKeepsOnlyItsOwnBytes(t *testing.T) {
	t.Parallel()
	hq := start(t, webhook, newApp(t, failing("bad", http.StatusUnprocessableEntity)).URL, "")
	shop := start(t, link+"\nstorage: {max_bytes: 8MiB, retain: 0s}", hq.url(), "")
	shop.carry(3, func(batch int) []string { return []string{line(fmt.Sprint("bad", batch))} })
	s := shop.await("less than two segments", func(s api.Status) bool {
		return s.Destinations[0].RemoteDead == 48 && s.Storage.Bytes < mebibyte
	})
	assert.Zero(t, s.Destinations[0].OneCopy)
	assert.Len(t, shop.search(api.Filter{State: api.Forwarded}), 48)
}

func TestASenderHearsOfADeadLetterThatCameRightBeforeACrash(t *testing.T) {
	t.Parallel()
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
}

func TestALinkWithNothingUnsettledSendsNothing(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		path := proxytest.Start(t, start(t, inbox, "").Addr().String(), proxytest.Options{})
		shop := start(t, link, path.URL(), carrier)
		shop.send(line("m"))
		shop.settle()
		shop.stop()
		carried := path.Carried()
		shop.start()
		require.NoError(t, shop.AskForReceipts(t.Context()))
		assert.Never(t, func() bool { return path.Carried() > carried }, pastFirstRound, poll)
	})
}

func TestForwardedMessagesCountForCommandsAndNotForMaxPendingBytes(t *testing.T) {
	t.Parallel()
	hq := start(t, inbox, gated)
	shop := start(t, link, hq.url(), "name: hq, max_pending_bytes: 100KiB")
	ids := shop.carry(1, nil)
	shop.awaitForwarded(len(ids))

	assert.ErrorContains(t, shop.reload(inbox, "name: other, topics: [other]"), `"hq"`)
	assert.Equal(t, 1, shop.run(shop.Discard, api.Filter{ID: ids[0]}))
	shop.awaitMessage(ids[0], "discarded")
	shop.awaitForwarded(len(ids) - 1)
}
