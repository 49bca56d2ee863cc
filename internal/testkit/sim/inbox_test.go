package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/config"
)

// workerLease is the lease that a simulated inbox worker asks for. A slow message takes longer, so the worker must
// extend its lease.
const workerLease = 2 * time.Second

// deadly is a suffix for a message's id. Such a message crashes the inbox worker that fetches it, while the test allows
// workers to crash.
const deadly = "-deadly"

// A crew is the state that all the simulated inbox workers of one seed share.
type crew struct {
	vulnerable atomic.Bool

	mu     sync.Mutex
	deaths map[string]int // by message id: how many fetches with that message have crashed a worker
}

// diesOf reports whether a batch of fetched messages crashes the inbox worker, and counts the crash.
func (c *crew) diesOf(batch []leased) bool {
	isDeadly := func(m leased) bool { return strings.HasSuffix(m.ID, deadly) }
	if !c.vulnerable.Load() || !slices.ContainsFunc(batch, isDeadly) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.deaths == nil {
		c.deaths = map[string]int{}
	}
	for _, m := range batch {
		c.deaths[m.ID]++
	}
	return true
}

func (c *crew) deathsWith(id string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deaths[id]
}

// useInbox replaces the webhook with an inbox, if this seed has chosen to test inboxes.
func (s *scenario) useInbox() {
	if !s.has[withInbox] {
		return
	}
	s.editDestinations(func(d *config.Destination) {
		d.Sink = "inbox"
		d.Kind = config.KindInbox
		d.Concurrency = 4096
	}, toWebhook)
}

// startWorkers starts programs that fetch from a node's inbox. They pass the messages to the same simulated application
// that a webhook would call.
func (w *world) startWorkers(h *host, app string, count int) (stop func()) {
	return w.startCrew(&crew{}, h, app, count)
}

func (w *world) startCrew(c *crew, h *host, app string, count int) (stop func()) {
	ctx, cancel := context.WithCancel(w.ctx)
	var workers sync.WaitGroup
	for i := range count {
		workers.Go((&worker{world: w, crew: c, node: h, app: app, ctx: ctx, rand: newRand(w.seed + uint64(i))}).run)
	}
	return func() {
		cancel()
		workers.Wait()
	}
}

type worker struct {
	*world
	crew *crew
	node *host
	app  string
	ctx  context.Context
	rand *rand.Rand
}

type leased struct {
	arrival
	Lease   string
	Attempt int
}

type fields map[string]any

// away reports whether the application is down, which for an inbox means that nobody fetches.
func (w *worker) away() bool {
	return w.network.impairmentOf(route{w.node.ip, webhookIP}) != unimpaired
}

// errs decides at random whether an inbox worker fails a message. It never fails the application's first message, which
// shows that delivery works.
func (w *worker) errs(m leased, oneIn int) bool {
	return m.Attempt == 1 && len(w.webhook.received()) > 0 && w.rand.IntN(oneIn) == 0
}

func (w *worker) run() {
	for w.ctx.Err() == nil {
		var got struct{ Messages []leased }
		if w.away() ||
			!w.call(
				"fetch",
				fields{"max": pick(w.rand, 1, 10, 500), "wait": "10s", "lease": workerLease.String()},
				&got,
			) {
			sleep(w.ctx, 500*time.Millisecond)
			continue
		}
		switch {
		case len(got.Messages) == 0:
		case w.away():
			w.answer("nack", got.Messages, fields{"untried": true})
		case w.crew.diesOf(got.Messages), w.errs(got.Messages[0], 8):
			w.logf("a worker dies with %s and %d more", got.Messages[0].ID, len(got.Messages)-1)
		default:
			w.work(got.Messages)
		}
	}
}

// work gives an inbox worker's fetched messages to the application, and acks or nacks each. It sends no answer for a
// message on which the application hangs.
func (w *worker) work(messages []leased) {
	byStatus := map[int][]leased{}
	var slowOnes, untried []leased
	for _, m := range messages {
		if w.errs(m, 16) {
			untried = append(untried, m)
			continue
		}
		m.at = w.now()
		m.app = w.app
		m.idempotencyKey = m.Origin + " " + m.Topic + " " + m.ID
		if status := w.webhook.take(m.arrival, nil); status == http.StatusOK && strings.HasSuffix(m.ID, slow) {
			slowOnes = append(slowOnes, m)
		} else {
			byStatus[status] = append(byStatus[status], m)
		}
	}
	// Work on the slow messages beside the other answers. Those may wait for a stalled disk, and use up the lease.
	var slowWork sync.WaitGroup
	defer slowWork.Wait()
	if slowOnes != nil {
		slowWork.Go(func() { w.workSlowly(slowOnes) })
	}
	w.answer("ack", byStatus[http.StatusOK], fields{})
	// Nack only after the ack. A full node is slow to answer a nack, and the other leases would run out meanwhile.
	if untried != nil {
		w.call("nack", fields{"leases": leasesOf(untried), "delay": pick(w.rand, "0s", "300ms")}, new(any))
	}
	for status, failed := range byStatus {
		if status != http.StatusOK && status != neverAnswer {
			w.call(
				"nack",
				fields{"leases": leasesOf(failed), "dead": status == http.StatusUnprocessableEntity},
				new(any),
			) // ignore a failed nack: a full node may refuse it
		}
	}
}

// workSlowly extends the leases of some messages, and acks them once the application has had time for slow calls.
func (w *worker) workSlowly(messages []leased) {
	done := time.Now().Add(slowCall)
	w.answer("extend", messages, fields{"lease": (slowCall + workerLease).String()})
	sleep(w.ctx, time.Until(done))
	w.answer("ack", messages, fields{})
}

// answer sends an inbox worker's ack, nack or extend, and retries until the node has taken it.
func (w *worker) answer(verb string, messages []leased, body fields) {
	for body["leases"] = leasesOf(messages); len(messages) > 0 && w.ctx.Err() == nil && !w.call(verb, body, new(any)); {
		sleep(w.ctx, 100*time.Millisecond)
	}
}

func leasesOf(messages []leased) (leases []string) {
	for _, m := range messages {
		leases = append(leases, m.Lease)
	}
	return leases
}

func (w *worker) call(verb string, body fields, answer any) bool {
	// Limit the wait, because a node that has lost power never answers.
	ctx, cancel := context.WithTimeout(w.ctx, 12*time.Second)
	defer cancel()
	text, _ := json.Marshal(body)
	request, _ := http.NewRequestWithContext(
		ctx,
		http.MethodPost,
		"http://"+w.node.address()+"/v1/inbox/"+toWebhook+"/"+verb,
		bytes.NewReader(text),
	)
	request.Close = true
	response, err := w.client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	// A node with a failing disk may answer 401, because it cannot read its invites.
	shut := response.StatusCode == http.StatusUnauthorized && w.node.trap.Load() != nil
	if response.StatusCode/100 == 4 && !shut {
		w.problem("INBOX", "a worker's %s got %s", verb, response.Status)
	}
	return response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(answer) == nil
}
