package node_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

// fillUp sends messages of the given size until the node refuses even a single message. It returns how many messages
// were accepted.
func (r *relay) fillUp(topic string, bytes int) (count int) {
	// Send one small message first, because an empty backlog would accept a batch of any size.
	if r.post(line(topic+"-first", "topic", topic)) != http.StatusAccepted {
		return 0
	}
	count = 1
	for _, size := range []int{50, 5, 1} {
		for {
			var lines []string
			for i := range size {
				lines = append(lines, line(fmt.Sprint(topic, count+i), "topic", topic, "data", noise(bytes)))
			}
			if r.post(lines...) != http.StatusAccepted {
				break
			}
			count += size
		}
	}
	return count
}

func (r *relay) health() int {
	resp, err := newClient(r.t).Get(r.url() + "/health")
	require.NoError(r.t, err)
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestAFullRingDrains(t *testing.T) {
	type limits struct {
		nodes, messageBytes int
		link, sink, storage string
	}
	const pending = "max_pending_bytes: 256KiB"
	const small = "max_bytes: 1MiB"
	eachInVirtualTime(t, map[string]limits{
		"two links":                 {nodes: 2, messageBytes: 1000, link: pending},
		"four links and sinks":      {nodes: 4, messageBytes: 1000, link: pending, sink: pending},
		"links with large messages": {nodes: 3, messageBytes: 150_000, link: pending},
		"two disks":                 {nodes: 2, messageBytes: 1000, storage: small},
		"disks with small messages": {nodes: 3, messageBytes: 200, storage: small},
		"disks with large messages": {nodes: 3, messageBytes: 90_000, storage: small},
	}, func(t *testing.T, c limits) {
		var nodes []*relay
		for range c.nodes {
			nodes = append(nodes, reserve(t))
		}
		total := 0
		for i, r := range nodes { // fill each node while the other nodes are stopped
			next := nodes[(i+1)%c.nodes]
			r.startOn(peer+"\nstorage: {%s}", fmt.Sprint("node-", i), next.url(), c.link, c.sink, c.storage)
			total += r.fillUp("orders", c.messageBytes)
			r.stop()
		}
		drainRing(nodes, total)
	})
}

// drainRing starts relays that forward to each other in a ring. It waits until each relay's sink has the given total of
// messages, and every link is empty.
func drainRing(nodes []*relay, total int) {
	for _, r := range nodes {
		r.start()
	}
	for _, r := range nodes {
		if len(r.status().Destinations) > 1 {
			r.await("every message", func(s api.Status) bool { return s.Destinations[1].Delivered == uint64(total) })
			assert.Len(r.t, r.ids("inbox"), total)
		}
		r.settle()
	}
}

// In this test, shops outside the ring fill the ring's relays. A shop's messages pass through a relay, so they may use
// the room that local producers must leave free. The shops still have more to send when the ring starts.
func TestARingThatOtherRelaysHaveFilledDrains(t *testing.T) {
	type limits struct{ link, storage [2]string }
	const pending = "max_pending_bytes: 256KiB"
	const small = "max_bytes: 512KiB"
	eachInVirtualTime(t, map[string]limits{
		"disks":             {storage: [2]string{small, small}},
		"a link and a disk": {link: [2]string{pending, ""}, storage: [2]string{"", small}},
	}, func(t *testing.T, c limits) {
		const each = 200
		nodes := []*relay{reserve(t), reserve(t)}
		for i, r := range nodes {
			r.startOn(peer+"\nstorage: {%s}", fmt.Sprint("node-", i), nodes[1-i].url(), c.link[i], "", c.storage[i])
			shop := start(t, link+"\nname: shop-%d", r.url(), "", i)
			var lines []string
			for k := range each {
				lines = append(lines, line(fmt.Sprint("m", k), "data", noise(3000)))
			}
			shop.send(lines...)
			time.Sleep(30 * time.Second) // After each refusal the shop tries a smaller batch, down to one message.
			require.NotZero(t, shop.status().Destinations[0].Pending)
			r.stop()
		}
		drainRing(nodes, 2*each)
	})
}

// A full relay with only one destination fails its health check, so the previous relay of the ring stops sending. The
// ring must drain anyway.
func TestARingDrainsThroughRelaysThatAreUnhealthy(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		const small = "\nstorage: {max_bytes: 512KiB}"
		nodes := []*relay{reserve(t), reserve(t), reserve(t)}
		nodes[0].write(peer+small, "node-0", nodes[1].url(), "", "")
		nodes[1].write(link+small+"\nname: node-1", nodes[2].url(), "")
		nodes[2].write(link+small+"\nname: node-2", nodes[0].url(), "")
		total := 0
		for _, r := range nodes {
			r.start()
			total += r.fillUp("orders", 3000)
			r.stop()
		}
		drainRing(nodes, total)
	})
}

func TestARingDrainsWhenEveryLinkIsFarOverItsLimit(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		nodes := []*relay{reserve(t), reserve(t), reserve(t)}
		for i, r := range nodes {
			next := nodes[(i+1)%len(nodes)]
			r.startOn(peer, fmt.Sprint("node-", i), next.url(), "max_pending_bytes: 40KiB", "")
			// An empty backlog accepts a message of any size.
			r.send(line(fmt.Sprint("large-", i), "data", noise(100_000)))
			r.stop()
		}
		for _, r := range nodes {
			r.start()
		}
		for _, r := range nodes {
			r.await("every message", func(s api.Status) bool { return s.Destinations[1].Delivered == 3 })
			r.settle()
		}
	})
}

func TestAStuckHopTakesAtMostHalfAsMuchAgainAsItsLimit(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hop := start(t, link, reserve(t).url(), "max_pending_bytes: 100KiB")
		shop := start(t, link, hop.url(), "")
		for i := range 30 {
			shop.send(line(fmt.Sprint("m", i), "data", noise(10_000)))
		}
		hop.awaitCounts(15, 0, 0)
		shop.awaitFirst("refusals", func(d api.Destination) bool { return d.Failures >= 2 && d.Pending == 15 })
		assert.EqualValues(t, 15, hop.status().Destinations[0].Pending)
		assert.Equal(t, http.StatusServiceUnavailable, hop.post(line("own")))
	})
}

func TestPartnersThatHaveFilledANodeRecover(t *testing.T) {
	type setup struct{ partners, concurrency int }
	setups := map[string]setup{"many partners": {10, 16}, "one call at a time": {3, 1}}
	eachInVirtualTime(t, setups, func(t *testing.T, c setup) {
		partner := newApp(t, always(http.StatusServiceUnavailable))
		yaml := quick + "storage: {max_bytes: 2MiB}\ndestinations:\n"
		for i := range c.partners {
			const format = "- {name: p%d, sink: %q, topics: [t%[1]d], reply_topic: r, concurrency: %[3]d}\n"
			yaml += fmt.Sprintf(format, i, partner.URL, c.concurrency)
		}
		r := start(t, "%s- {name: replies, sink: 'file://$DIR/replies', topics: [r]}", yaml)
		total := 0
		for i := range c.partners {
			total += r.fillUp(fmt.Sprint("t", i), 6000)
		}

		partner.set(always(http.StatusOK))
		s := r.await("every reply", func(s api.Status) bool {
			return s.Destinations[c.partners].Delivered == uint64(total)
		})
		assert.Len(t, partner.got(), total)
		assert.Zero(t, s.Dedupe.Evicted)
		assert.NotContains(t, r.read("replies"), "truncated")
	})
}

func TestStatusDoesNotBlameAPartnerThatIsNotCalledForLackOfRoom(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		partner := newApp(t, always(http.StatusServiceUnavailable))
		r := start(t, withReplies, "", partner.URL, "", "max_pending_bytes: 1KiB")
		r.pause("replies", true)
		_, lines := series("m", 50)
		r.send(lines...)
		r.awaitState("backoff")

		r.send(line("large", "topic", "replies", "data", noise(2000)))
		r.awaitFirst("the cause", func(d api.Destination) bool {
			return strings.Contains(d.Cause, "no room for replies")
		})
		for range 100 {
			assert.NotContains(t, r.status().Destinations[0].Cause, "webhook answered")
		}
	})
}

// The storage limit must count the dedupe claims that are not written yet. Dedupe writes a message's claim only after
// the message is stored, so fast producers can be far ahead of the claims.
func TestClaimsThatAreNotWrittenYetTakeRoom(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox+"\nstorage: {max_bytes: 256KiB}", gated)
		r.fillUp("orders", 20)
		s := r.await("every claim", func(s api.Status) bool { return s.Dedupe.Pending == 0 })
		assert.Less(t, s.Storage.Bytes, s.Storage.MaxBytes)
	})
}

func TestARestartedNodeIsFullAtOnce(t *testing.T) {
	type limits struct {
		destination, storage string
		health               int
	}
	eachInVirtualTime(t, map[string]limits{
		"storage.max_bytes": {storage: "max_bytes: 1MiB", health: http.StatusServiceUnavailable},
		"max_pending_bytes": {destination: "max_pending_bytes: 100KiB", health: http.StatusOK},
	}, func(t *testing.T, c limits) {
		r := start(t, link+"\nstorage: {%s}", reserve(t).url(), c.destination, c.storage)
		r.fillUp("orders", 15_000)
		require.NotEmpty(t, r.status().Destinations[0].Full)
		r.restart()
		assert.Equal(t, c.health, r.health())
		s := r.status()
		assert.NotEmpty(t, s.Destinations[0].Full)
		assert.Equal(t, c.health != http.StatusOK, s.Storage.Full)
	})
}

func TestANodeThatIsFullOfDeliveredMessagesRestartsHealthy(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox+"\nstorage: {max_bytes: 1MiB}", "")
		r.carry(3, nil)
		r.drain()
		r.restart()
		assert.Equal(t, http.StatusOK, r.health())
		assert.Empty(t, r.status().Destinations[0].Full)
	})
}

func TestOthersBacklogsDoNotCostASinkItsClaims(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		yaml := quick + "storage: {max_bytes: 1MiB}\ndestinations:\n" +
			"- {name: file, sink: 'file://$DIR/inbox', topics: [orders]}\n"
		const links = 10
		for i := range links {
			yaml += fmt.Sprintf("- {name: link%d, to: %q, topics: [t%[1]d]}\n", i, reserve(t).url())
		}
		r := start(t, "%s", yaml)
		ids, lines := series("m", 1000)
		r.send(lines...)
		r.drain()

		for i := range links {
			r.fillUp(fmt.Sprint("t", i), 1000)
		}
		require.Equal(t, http.StatusServiceUnavailable, r.post(line("large", "data", noise(15<<10))))
		for i := range links {
			r.run(r.Discard, api.Filter{Destination: fmt.Sprint("link", i)})
		}
		r.push(lines[0], line("new"))
		assert.Zero(t, r.drain().Dedupe.Evicted)
		assert.Equal(t, strings.Join(slices.Concat(ids, []string{"new"}), " "), strings.Join(r.ids("inbox"), " "))
	})
}
