package node_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/redistest"
	"github.com/relay/relay/transport"
)

// peer is the config template of a node that forwards every message to another relay, and also delivers it to a file.
const peer = quick + "name: %s\ndestinations: [{name: next, to: %q, %s}, {name: app, sink: 'file://$DIR/inbox', %s}]"

func ring(t *testing.T, size int, carrier, sink string) (nodes []*relay) {
	for range size {
		nodes = append(nodes, reserve(t))
	}
	for i, r := range nodes {
		r.startOn(peer, fmt.Sprint("node-", i), nodes[(i+1)%size].url(), carrier, sink)
	}
	return nodes
}

func TestEachRelayInARingGetsAMessageOnce(t *testing.T) {
	eachOnEachCarrier(t, map[string]int{"2": 2, "3": 3}, func(t *testing.T, carrier string, size int) {
		nodes := ring(t, size, carrier, "")
		nodes[0].send(line("a"))
		nodes[1].send(line("b"))
		nodes[0].awaitMessage("a", "delivered delivered")
		nodes[1].awaitMessage("b", "delivered delivered")
		for _, r := range nodes {
			s := r.settle()
			assert.ElementsMatch(t, []string{"a", "b"}, r.ids("inbox"))
			assert.Equal(t, []uint64{2, 0}, []uint64{s.Accepted, s.Dead})
		}
	})
}

func TestAMessageThatGoesRoundARingToNoSinkIsADeadLetter(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		nodes := ring(t, 2, "carrier: stream", "topics: [other]")
		nodes[0].send(line("m"))
		nodes[0].awaitDead(1)
		assert.Equal(t, map[string]string{"m": api.Loop}, nodes[0].reasons())
		nodes[1].awaitMessage("m", "forwarded dead loop")
	})
}

// balance starts a load balancer that passes requests to the given relays in turn, and returns its URL.
func balance(t *testing.T, relays ...*relay) string {
	var turn atomic.Int64
	front := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme = "http"
		r.Out.URL.Host = relays[turn.Add(1)%int64(len(relays))].Addr().String()
	}})
	t.Cleanup(front.Close)
	return front.URL
}

func TestBehindALoadBalancerAStreamKeepsOrderAndStatusSaysThatPOSTCannot(t *testing.T) {
	inParallel(t, carriers, func(t *testing.T, carrier string) {
		redis := redistest.Start(t)
		a := newApp(t, always(http.StatusOK))
		first := start(t, member, a.URL, gated, redis.URL())
		second := start(t, member, a.URL, gated, redis.URL())
		shop := start(t, link, balance(t, first, second), carrier)
		ids, lines := series("m", 20, "key", "k")
		for i, line := range lines {
			shop.send(line)
			shop.awaitForwarded(i + 1)
		}
		first.touch("open")
		second.touch("open")
		s := shop.settle()
		assert.EqualValues(t, 20, first.status().Accepted+second.status().Accepted, "nothing is sent again")
		if s.Destinations[0].Carrier == "stream" {
			assert.Equal(t, ids, a.got())
			assert.Empty(t, s.Warnings)
			return
		}
		assert.ElementsMatch(t, ids, a.got())
		require.Len(t, s.Warnings, 1)
		assert.Contains(t, s.Warnings[0], "may arrive out of order")
	})
}

func TestAWaitingCopyOutlastsTheTTLOfItsClaim(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a := newApp(t, always(http.StatusOK))
	first := start(t, member, a.URL, gated, redis.URL())
	standby := start(t, member, a.URL, "", redis.URL())
	const twoLinks = quick + "destinations: [{name: first, to: %q}, {name: standby, to: %q, " + gated + "}]"
	shop := start(t, twoLinks, first.url(), standby.url())
	shop.send(line("m"))
	first.await("its claim", func(s api.Status) bool { return s.Accepted == 1 && s.Dedupe.Pending == 0 })
	claims := redis.Do("keys", "relay:"+strings.Repeat("?", 16)).([]any)
	require.Len(t, claims, 1)
	expiry := func() int64 { return redis.Do("pexpiretime", claims[0]).(int64) }
	claimed := expiry()

	shop.touch("open")
	standby.awaitContested()
	contested := expiry()
	assert.Greater(t, contested, claimed, "the claim is prolonged for the copy that waits")
	standby.awaitRecheck()
	eventually(t, func() string { return "it to be prolonged again" }, func() bool { return expiry() > contested })
	assert.Zero(t, a.called())

	first.touch("open")
	shop.settle()
	assert.Equal(t, []string{"m"}, a.got())
}

// startSecondary starts a secondary, and creates an invite for each of the given names.
func startSecondary(t *testing.T, names ...string) (hq *relay, invites []string) {
	hq = reserve(t)
	hq.role = config.Secondary
	hq.startOn(inbox, "")
	for _, name := range names {
		invite, err := hq.Invite(t.Context(), api.InviteRequest{Name: name})
		require.NoError(t, err)
		invites = append(invites, invite.URL)
	}
	return hq, invites
}

func TestAnInvitedNodeThatHasReceivedOnTheLinkStillSends(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		hq, invites := startSecondary(t, "shop")
		shop := start(t, link+"\nname: shop", invites[0], carrier)
		till := start(t, link+"\nname: till", shop.url(), carrier)
		till.send(line("m"))
		till.settle()
		shop.send(line("m"))
		shop.awaitCounts(0, 2, 0)
		var origins []string
		for _, m := range hq.search(api.Filter{State: api.Delivered}) {
			origins = append(origins, m.Origin)
		}
		assert.Equal(t, []string{"shop/till", "shop"}, origins)
	})
}

func silent(s api.Status) bool {
	return slices.ContainsFunc(s.Origins, func(o api.Origin) bool { return o.State == "silent" })
}

func TestAForgottenOriginLeavesStatusAndLosesItsInvite(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq, invites := startSecondary(t, "shop", "unheard")
		shop := start(t, link+"\nname: shop\nheartbeat: 100ms", invites[0], "")
		shop.send(line("m"))
		shop.settle()
		shop.stop()
		hq.await("a silent origin", silent)

		for _, name := range []string{"shop", "unheard"} {
			_, err := hq.Forget(t.Context(), name, false)
			require.NoError(t, err)
			_, err = hq.Forget(t.Context(), name, false)
			require.ErrorIs(t, err, api.ErrNotFound)
		}
		hq.restart()
		shop.start()
		shop.send(line("later"))
		shop.awaitFirst("a refusal", func(d api.Destination) bool { return strings.Contains(d.LastError, "401") })
		assert.Empty(t, hq.status().Origins)
	})
}

func TestAnOriginThatMovedToTheStandbyRaisesNoAlarm(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, carrier string) {
		hq := reserve(t).startOn(inbox, "")
		standby := start(t, inbox, "")
		shop := start(t, failover+"\nheartbeat: 100ms", hq.url(), standby.url(), carrier)
		shop.send(line("a"))
		shop.settle()
		hq.stop()
		shop.send(line("b"))
		shop.settle()
		hq.start()
		hq.await("word that the shop has moved", func(s api.Status) bool { return s.Origins[0].HeartbeatSeconds == 0 })
		shop.stop()
		standby.await("a silent origin", silent)
		assert.False(t, silent(hq.status()))
	})
}

// skewed is an HTTP transport that simulates a sender with a wrong clock. A batch ends with the sender's time and a
// checksum, and skewed rewrites both.
type skewed struct {
	by     time.Duration
	client *http.Client
}

func (s skewed) RoundTrip(r *http.Request) (*http.Response, error) {
	frame, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	clock := binary.AppendUvarint(nil, uint64(time.Now().Add(s.by).UnixMilli()))
	frame = append(frame[:len(frame)-len(clock)-crc32.Size], clock...)
	frame = binary.LittleEndian.AppendUint32(frame, crc32.Checksum(frame, crc32.MakeTable(crc32.Castagnoli)))
	return s.client.Post(r.URL.String(), "", bytes.NewReader(frame))
}

func TestDelayAndExpiryFollowElapsedTimeWhenTheClocksDisagree(t *testing.T) {
	cases := map[string]time.Duration{"slow": -2 * time.Hour, "fast": 2 * time.Hour}
	eachInVirtualTime(t, cases, func(t *testing.T, skew time.Duration) {
		hq := start(t, inbox, "")
		region := start(t, link, hq.url(), "")
		accepted := time.Now().Add(skew - 10*time.Minute).Truncate(time.Second)
		messages := []envelope.Envelope{
			{ID: "fresh", ExpiresIn: time.Hour},
			{ID: "stale", ExpiresIn: time.Minute},
			{ID: "late", Delay: time.Hour},
			{ID: "due", Delay: time.Minute},
		}
		for i := range messages {
			messages[i].Topic = "orders"
			messages[i].Origin = "shop"
			messages[i].Time = accepted
		}
		block, _ := envelope.Pack(messages)
		shop := transport.NewSender(transport.SenderOptions{
			Peers: []transport.Peer{
				{URL: region.url(), Client: &http.Client{Transport: skewed{skew, newClient(t)}}},
			},
			Timeout:  time.Minute,
			PostOnly: true,
		})
		ack, err := shop.Send(t.Context(), &envelope.Batch{
			To:        envelope.Mark{Lane: 1, Position: 4, Hash: 1},
			Positions: envelope.Runs{{End: 4}},
			Blocks:    []envelope.Block{block},
			Sender:    "shop",
			Node:      1,
		})
		require.NoError(t, err)
		assert.InDelta(t, -skew.Seconds(), ack.Skew.Seconds(), 60)
		assert.InDelta(t, skew.Seconds(), region.status().Origins[0].ClockOffsetSeconds, 60)

		hq.awaitCounts(1, 2, 0)
		hq.awaitMessage("late", "delayed")
		assert.ElementsMatch(t, []string{"fresh", "due"}, hq.ids("inbox"))
		assert.Equal(t, map[string]string{"stale": api.Expired}, region.reasons())
		assert.WithinDuration(t, accepted, hq.search(api.Filter{ID: "fresh"})[0].Time, 0)
	})
}
