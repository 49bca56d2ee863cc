package node_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/client"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

// receipt returns the receipt of a message on the topic "orders" as text, such as "dead: a dead refused, b delivered".
func (r *relay) receipt(id string, wait time.Duration) string {
	name := transport.MessageName{Origin: r.Node.Name(), Topic: "orders", ID: id}
	receipt, err := r.Node.Receipt(r.t.Context(), name, wait)
	if err != nil {
		require.ErrorIs(r.t, err, transport.ErrNoMessage)
		return "unknown"
	}
	var parts []string
	for _, d := range receipt.Destinations {
		parts = append(parts, strings.TrimSpace(d.Name+" "+d.State+" "+d.Reason))
	}
	return receipt.State + ": " + strings.Join(parts, ", ")
}

// endsAs starts to wait for a receipt, calls act, and checks that the receipt comes soon after that, and not before.
func (r *relay) endsAs(want, id string, act func()) {
	r.t.Helper()
	got := make(chan string, 1)
	go func() { got <- r.receipt(id, transport.MaxWait) }()
	time.Sleep(longEnough)
	require.Empty(r.t, got)
	began := time.Now()
	act()
	assert.Equal(r.t, want, <-got)
	assert.Less(r.t, time.Since(began), longEnough)
}

func (r *relay) clientAs(token string) *client.Client {
	c, err := client.New(r.url(), client.WithToken(token), client.WithHTTPClient(newClient(r.t)))
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	return c
}

const appAndFile = quick + "destinations: [{name: app, sink: %q}, {name: log, sink: 'file://$DIR/log'}]\n%s"

func TestAReceiptWaitsForTheSlowestDestination(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, always(200))
		r := start(t, appAndFile, a.URL, "")
		assert.Equal(t, "unknown", r.receipt("a", time.Minute))

		r.pause("app", true)
		r.send(line("a"), line("b"), line("other", "topic", "other"))
		assert.Equal(t, "pending: app pending, log delivered", r.receipt("a", time.Second))
		assert.Equal(t, "unknown", r.receipt("other", 0))
		r.endsAs("discarded: app discarded, log delivered", "b", func() { r.run(r.Discard, api.Filter{ID: "b"}) })
		r.endsAs("delivered: app delivered, log delivered", "a", func() { r.pause("app", false) })

		a.set(failing("c", 500))
		r.send(line("c"), line("d"))
		assert.Equal(t, "retrying: app retrying, log delivered", r.receipt("c", time.Second))
		r.endsAs("dead: app dead refused, log delivered", "c", func() { a.set(always(422)) })
		a.set(always(200))
		r.run(r.ReplayDead, api.Filter{})
		assert.Equal(t, "delivered: app delivered, log delivered", r.receipt("c", time.Minute))

		r.send(line("e", "delay", "6s"))
		r.endsAs("delivered: app delivered, log delivered", "e", func() {})
	})
}

func TestAReceiptTellsWhatHappenedFurtherOn(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := start(t, appAndFile, newApp(t, failing("bad", 422)).URL, "")
		shop := start(t, link, hq.url(), "")
		hq.pause("app", true)
		shop.send(line("good"), line("bad"))
		assert.Equal(t, "forwarded: default forwarded", shop.receipt("good", time.Second))
		shop.endsAs("delivered: default delivered", "good", func() { hq.pause("app", false) })
		assert.Equal(t, "dead: default dead refused", shop.receipt("bad", time.Minute))

		shop.send(line("bad"))
		assert.Equal(t, "dead: default dead refused", shop.receipt("bad", time.Minute), "the repeat")
		assert.Equal(t, "unknown", hq.receipt("good", 0), "another origin's message")
	})
}

func TestTheReceiptOfADuplicateIsItsFirstCopysEvenIfThatIsFreed(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("bad", 422))
		r := start(t, appAndFile, a.URL, "storage: {max_bytes: 4MiB, retain: 0s}")
		r.send(line("bad"), line("good"))
		r.awaitDead(1)
		r.carry(4, nil)
		r.drain()
		time.Sleep(longEnough)
		assert.Equal(t, "unknown", r.receipt("good", 0))
		assert.Equal(t, "dead: app dead refused", r.receipt("bad", 0))

		require.NoError(t, r.reload(appAndFile, a.URL, ""))
		r.send(line("bad"), line("good"))
		time.Sleep(time.Second)
		assert.Equal(t, "dead: app dead refused, log delivered", r.receipt("bad", 0))
		assert.Equal(t, "unknown", r.receipt("good", 0))
		r.run(r.DiscardDead, api.Filter{})
		assert.Equal(t, "unknown", r.receipt("bad", 0), "and never delivered")

		r.send(line("new"))
		r.send(line("new", "data", "other content"))
		assert.Contains(t, r.receipt("new", time.Minute), "dead conflict")
		r.send(line("new"))
		time.Sleep(time.Second)
		assert.Equal(t, "delivered: app delivered, log delivered", r.receipt("new", 0))
	})
}

func TestAReceiptFindsAMessageFarBackInTheJournal(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, besideOrders, "", gatedFile)
		r.pause("orders", true)
		r.send(line("old"))
		_, lines := series("m", 70_000, "topic", "bulk")
		r.send(lines...)
		r.send(line("old"))
		r.endsAs("delivered: orders delivered", "old", func() { r.pause("orders", false) })
	})
}

func TestAwaitSeesOnlyItsOwnOriginAndOutlastsARestart(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := reserveHeadOffice(t).startOn(appAndFile, newApp(t, failing("bad", 422)).URL, "auth: {token: own}")
		invite, err := r.Invite(t.Context(), api.InviteRequest{Name: "till"})
		require.NoError(t, err)
		address, err := url.Parse(invite.URL)
		require.NoError(t, err)
		till := r.clientAs(address.User.Username())
		send := func(id string) {
			_, err := till.Send(t.Context(), client.Message{Topic: "a/b c", ID: id})
			require.NoError(t, err)
		}

		for _, id := range []string{"plain", "..", "a/b/", "50% off?#é"} {
			send(id)
			receipt, err := till.Await(t.Context(), "a/b c", id)
			require.NoError(t, err, id)
			assert.Len(t, receipt.Destinations, 2)
			_, err = r.clientAs("own").Await(t.Context(), "a/b c", id)
			assert.ErrorIs(t, err, client.ErrUnknown)
		}
		send("bad")
		_, err = till.Await(t.Context(), "a/b c", "bad")
		assert.ErrorIs(t, err, client.ErrUndelivered)
		assert.ErrorContains(t, err, `dead at "app" (refused)`)
		_, err = r.clientAs("wrong").Await(t.Context(), "a/b c", "bad")
		assert.ErrorIs(t, err, client.ErrUnauthorized)

		r.pause("app", true)
		send("late")
		brief, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		receipt, err := till.Await(brief, "a/b c", "late")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, api.Pending, receipt.State)

		done := make(chan error)
		go func() { _, err := till.Await(t.Context(), "a/b c", "late"); done <- err }()
		time.Sleep(2 * time.Minute)
		r.restart()
		r.pause("app", false)
		assert.NoError(t, <-done)
	})
}

func TestManyWaitersAllGetTheirOwnAnswers(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, webhook, newApp(t, failing("m1", 422)).URL, "")
		r.pause("", true)
		ids, lines := series("m", 300)
		r.send(lines...)
		var waiting sync.WaitGroup
		for _, id := range append(ids, ids...) {
			want := map[bool]string{true: "dead: default dead refused", false: "delivered: default delivered"}
			waiting.Go(func() { assert.Equal(t, want[id[1] == '1'], r.receipt(id, time.Minute), id) })
		}
		time.Sleep(time.Second)
		r.pause("", false)
		waiting.Wait()
	})
}

func TestABadRequestForAReceiptNamesItsFault(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, inbox, "")
		for rest, want := range map[string]string{
			"a": "topic", "?topic=t": "id", "a?topic=t&wiat=1": "wiat", "a?topic=t&wait=6m": "at most 5m",
		} {
			response, err := newClient(t).Get(fmt.Sprint(r.url(), "/v1/receipts/", rest))
			require.NoError(t, err)
			assert.Equal(t, http.StatusBadRequest, response.StatusCode)
			assert.Contains(t, transport.ReadProblem(response).Detail, want)
			response.Body.Close()
		}
	})
}
