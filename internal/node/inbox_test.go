package node_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/client"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/connect/invite"
)

const jobs = quick + "destinations: [{name: jobs, sink: inbox, %s}]\n"

type fetched struct {
	ID, Lease string
	Attempt   int
}

func (r *relay) inbox(path, token, body string) (status int, answer string) {
	req, err := http.NewRequest(http.MethodPost, r.url()+"/v1/inbox/"+path, strings.NewReader(body))
	require.NoError(r.t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := newClient(r.t).Do(req)
	require.NoError(r.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(r.t, err)
	return resp.StatusCode, string(text)
}

// fetch fetches from the inbox "jobs", and checks that it gets exactly the wanted messages. Each wanted message is
// written as "ID/ATTEMPT". If no message is wanted, the fetch does not wait.
func (r *relay) fetch(fields string, want ...string) []fetched {
	r.t.Helper()
	wait := `"wait":"20s"`
	if len(want) == 0 {
		wait = `"wait":0`
	}
	status, text := r.inbox("jobs/fetch", "", "{"+strings.TrimSuffix(wait+","+fields, ",")+"}")
	require.Equal(r.t, http.StatusOK, status, text)
	var answer struct{ Messages []fetched }
	require.NoError(r.t, json.Unmarshal([]byte(text), &answer))
	var got []string
	for _, m := range answer.Messages {
		got = append(got, fmt.Sprint(m.ID, "/", m.Attempt))
	}
	require.Equal(r.t, want, got)
	return answer.Messages
}

func (r *relay) answer(count int, verb, fields string, messages ...fetched) {
	r.t.Helper()
	var leases []string
	for _, m := range messages {
		leases = append(leases, `"`+m.Lease+`"`)
	}
	body := "{" + strings.TrimSuffix(`"leases":[`+strings.Join(leases, ",")+"],"+fields, ",") + "}"
	_, text := r.inbox("jobs/"+verb, "", body)
	require.JSONEq(r.t, fmt.Sprintf(`{"count":%d}`, count), text)
}

func TestAnInboxKeepsKeyOrderAndHistory(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, jobs, "")
		r.send(line("a1", "key", "a"), line("a2", "key", "a"), line("free"))
		d := r.awaitFirst("a cause", func(d api.Destination) bool { return d.Cause != "" })
		assert.Equal(t, "Nobody is fetching from this inbox.", d.Cause)

		first := r.fetch("", "a1/1", "free/1")
		r.fetch("")
		assert.Equal(t, 2, r.status().Destinations[0].Inbox.Leased)
		r.answer(1, "ack", "", first[1])
		r.answer(0, "ack", "", first[1])
		r.answer(1, "nack", `"error":"no stock"`, first[0])
		r.answer(1, "nack", `"untried":true`, r.fetch("", "a1/2")...)
		r.answer(1, "nack", `"dead":true,"error":"bad order"`, r.fetch("", "a1/2")...)
		r.fetch("") // no message comes, because the dead letter blocks the later messages of its key
		dead := r.search(api.Filter{ID: "a1"})[0]
		got := []string{dead.Reason, dead.LastError, dead.History[0].Error}
		assert.Equal(t, []string{api.Refused, "bad order", "no stock"}, got)

		r.run(r.ReplayDead, api.Filter{})
		r.answer(1, "ack", "", r.fetch("", "a1/1")...)
		r.answer(1, "ack", "", r.fetch("", "a2/1")...)
		r.awaitCounts(0, 3, 0)
	})
}

func TestLeases(t *testing.T) {
	const brief = `"lease":"20ms"`
	ranOut := func(r *relay) {
		r.awaitFirst("no lease", func(d api.Destination) bool { return d.Inbox.Leased == 0 })
	}
	eachInVirtualTime(t, map[string]func(r *relay){
		"an extended one holds": func(r *relay) {
			held := r.fetch(`"lease":"1s"`, "m/1")
			r.answer(1, "extend", `"lease":"1h"`, held...)
			time.Sleep(1200 * time.Millisecond)
			r.fetch("")
			r.answer(1, "ack", "", held...)
		},
		"a stale nack or extend is ignored": func(r *relay) {
			stale := r.fetch(brief, "m/1")
			fresh := r.fetch("", "m/2")
			r.answer(0, "nack", `"dead":true`, stale...)
			r.answer(0, "extend", "", stale...)
			r.answer(1, "ack", "", fresh...)
		},
		"a late ack counts while the message waits": func(r *relay) {
			late := r.fetch(brief, "m/1")
			ranOut(r)
			r.answer(1, "ack", "", late...)
		},
		"and while another worker has it": func(r *relay) {
			late := r.fetch(brief, "m/1")
			fresh := r.fetch("", "m/2")
			r.answer(1, "ack", "", late...)
			r.answer(0, "ack", "", fresh...)
		},
		"and while it is parked": func(r *relay) {
			late := r.fetch(brief, "m/1")
			r.answer(1, "nack", `"delay":"1h"`, r.fetch("", "m/2")...)
			r.fetch("")
			r.answer(1, "ack", "", late...)
		},
		"and after a restart": func(r *relay) {
			late := r.fetch("", "m/1")
			r.restart()
			r.answer(1, "ack", "", late...)
		},
		"one outlasts a reload": func(r *relay) {
			held := r.fetch("", "m/1")
			require.NoError(r.t, r.reload(jobs, "on_dead: continue"))
			r.fetch("")
			r.answer(1, "extend", "", held...)
			r.answer(1, "ack", "", held...)
		},
		"one ends when the inbox becomes a file": func(r *relay) {
			r.fetch("", "m/1")
			require.NoError(r.t, r.reload("destinations: [{name: jobs, sink: 'file:$DIR/out'}]"))
		},
	}, func(t *testing.T, work func(*relay)) {
		r := start(t, jobs, "")
		r.send(line("m"))
		work(r)
		r.awaitCounts(0, 1, 0)
		r.restart()
		r.awaitCounts(0, 1, 0)
	})
}

func TestAnInboxMakesDeadLetters(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, jobs, "retry: {max_attempts: 2}")
		r.send(line("unfetched", "expires_in", "300ms"))
		r.awaitDead(1)
		r.send(line("kills-its-worker"), line("discarded"))
		held := r.fetch(`"max":1,"lease":"10ms"`, "kills-its-worker/1")
		r.awaitFirst("no lease", func(d api.Destination) bool { return d.Inbox.Leased == 0 })
		r.fetch(`"max":1,"lease":"10ms"`, "kills-its-worker/2")
		r.awaitDead(2)
		r.answer(0, "ack", "", held...)
		assert.Equal(t, map[string]string{"unfetched": api.Expired, "kills-its-worker": api.Attempts}, r.reasons())

		held = r.fetch("", "discarded/1")
		r.run(r.Discard, api.Filter{})
		r.answer(0, "ack", "", held...)
		r.awaitCounts(0, 0, 2)
	})
}

func TestHeldMessagesHideNoOthers(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, jobs, "")
		_, lines := series("m", 5000)
		r.send(lines...)
		for got := 0; got < len(lines); {
			_, text := r.inbox("jobs/fetch", "", `{"max":2000,"wait":0}`)
			require.Contains(t, text, "lease", "after %d", got)
			got += strings.Count(text, `"lease"`)
		}
	})
}

func TestOnlyItsOwnTokenOpensAnInbox(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		const config = `
auth: {token: producer}
destinations: [{name: jobs, sink: inbox, token: %s}, {name: mail, sink: inbox, token: other}]`
		r := start(t, config, "secret")
		for _, c := range []struct {
			path, token string
			status      int
			says        string
		}{
			{"jobs/fetch", "secret", 200, `{"messages":[]}`},
			{"jobs/fetch", "", 401, "needs its destination's token"},
			{"jobs/fetch", "producer", 401, "only the destination's own token"},
			{"jobs/ack", "other", 401, "only the destination's own token"},
			{"jbos/fetch", "secret", 404, "jobs, mail"},
			{"fetch", "secret", 404, "several inboxes"},
			{"jbos/fetch", "", 401, "a token is needed"},
		} {
			status, text := r.inbox(c.path, c.token, `{"wait":0}`)
			assert.Equal(t, c.status, status, c)
			assert.Contains(t, text, c.says)
		}
		require.ErrorContains(t, r.reload(config, `""`), "this inbox needs one of its own")

		waiting := make(chan int)
		go func() {
			status, _ := r.inbox("jobs/fetch", "secret", "")
			waiting <- status
		}()
		r.awaitFirst("a fetch", func(d api.Destination) bool { return d.Inbox.Fetching == 1 })
		require.NoError(t, r.reload(config, "changed"))
		_, err := r.client("producer").Send(t.Context(), client.Message{Topic: "orders"})
		require.NoError(t, err)
		assert.Equal(t, http.StatusUnauthorized, <-waiting)
		_, text := r.inbox("jobs/fetch", "changed", "")
		assert.Contains(t, text, `"attempt":1`)
	})
}

func TestAnInboxWithNoTokenClosesAtTheFirstInvite(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, jobs+"auth: {invites_file: $DIR/invites}", "")
		r.fetch("")
		require.NoError(t, vfs.WriteFile(r.fs, r.path("invites"), []byte(invite.Hash("token")+" shop\n")))
		r.await("a warning", func(s api.Status) bool { return len(s.Warnings) > 0 })
		status, text := r.inbox("jobs/fetch", "", "")
		assert.Equal(t, http.StatusUnauthorized, status)
		assert.Contains(t, text, "give the destination a token")
		assert.Contains(t, r.status().Destinations[0].Cause, "The inbox is closed")
	})
}

func (r *relay) client(token string) *client.Client {
	c, err := client.New(r.url(), client.WithToken(token), client.WithHTTPClient(newClient(r.t)))
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestWorkersShareAnInboxThroughTheGoClient(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, jobs, "token: secret")
		var messages []client.Message
		want := map[string][]string{}
		got := map[string][]string{}
		for i := range 200 {
			m := client.Message{
				Topic:       "orders",
				Key:         fmt.Sprint("k", i%20),
				ContentType: "application/json",
				Data:        fmt.Appendf(nil, "[\n%d] ", i),
			}
			messages = append(messages, m)
			want[m.Key] = append(want[m.Key], string(m.Data))
		}
		bad := client.Message{Topic: "bad", Meta: map[string]string{"Why": "no stock"}}
		ids, err := r.client("").SendBatch(t.Context(), append(messages, bad))
		require.NoError(t, err)

		ctx, stop := context.WithCancel(t.Context())
		var mu sync.Mutex
		var workers sync.WaitGroup
		var slow atomic.Int32
		handle := func(_ context.Context, d *client.Delivery) error {
			switch {
			case d.Topic == "bad":
				return client.Dead(fmt.Errorf("%s", d.Meta("why")))
			case d.ID == ids[3] && d.Attempt == 1:
				return client.After(0, io.EOF)
			case d.ID == ids[5]:
				slow.Add(1)
				time.Sleep(2500 * time.Millisecond) // work for longer than the message's lease
			}
			mu.Lock()
			defer mu.Unlock()
			got[d.Key] = append(got[d.Key], string(d.Data))
			return nil
		}
		for range 3 {
			workers.Go(func() {
				err := r.client("secret").Receive(ctx, "", handle, client.WithLease(2*time.Second))
				assert.ErrorIs(t, err, context.Canceled)
			})
		}
		r.awaitCounts(0, 200, 1)
		stop()
		workers.Wait()
		assert.Equal(t, want, got)
		assert.EqualValues(t, 1, slow.Load())
		assert.Equal(t, "no stock", r.search(api.Filter{State: api.Dead})[0].LastError)
	})
}

func TestAStoppedReceiveGivesBackWhatItHasNotTried(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, jobs, "")
		r.send(line("a"), line("b"), line("c"), line("d"))
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		require.ErrorIs(t, r.client("").Receive(ctx, "jobs", func(_ context.Context, d *client.Delivery) error {
			if d.ID == "b" {
				stop()
			}
			return nil
		}), context.Canceled)
		r.fetch("", "c/1", "d/1")
		r.awaitCounts(2, 2, 0)
	})
}

func TestAnAckAfterARestartCountsHoweverManyLeasesItHas(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := start(t, jobs, "")
		_, lines := series("m", 9000)
		r.send(lines...)
		var held []fetched
		for len(held) < len(lines) {
			var answer struct{ Messages []fetched }
			_, text := r.inbox("jobs/fetch", "", `{"max":10000}`)
			require.NoError(t, json.Unmarshal([]byte(text), &answer))
			held = append(held, answer.Messages...)
		}
		r.restart()
		r.answer(len(held), "ack", "", held...)
	})
}

func TestAWorkersAnswersReachTheStartOfAChain(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := reserve(t).startOn(jobs, "")
		hop := reserve(t).startOn(link, hq.url(), "")
		shop := start(t, link, hop.url(), "")
		shop.send(line("done"), line("bad"), line("held"))
		got := hq.fetch("", "done/1", "bad/1", "held/1")
		hq.answer(1, "ack", "", got[0])
		hq.answer(1, "nack", `"dead":true`, got[1])
		shop.awaitMessage("done", "delivered")
		shop.awaitMessage("bad", "forwarded dead refused")

		hop.wipe()
		hop.start()
		hq.wipe()
		hq.start()
		hq.answer(2, "ack", "", hq.fetch("", "bad/1", "held/1")...)
		shop.awaitMessage("held", "delivered")
		shop.awaitCounts(0, 3, 0)
	})
}
