package lease_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/inbox"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/enginetest"
)

const jobs = "jobs" // the name of the one destination

// A rig is a delivery engine for tests, whose only destination is an inbox or a webhook.
type rig struct {
	*enginetest.Rig
	spec *driver.Spec
}

func start(t *testing.T, spec *driver.Spec, edit func(*driver.Spec)) *rig {
	if edit != nil {
		edit(spec)
	}
	options := enginetest.Options{Specs: []*driver.Spec{spec}, Limits: storage.Limits{History: time.Hour}}
	return &rig{Rig: enginetest.Start(t, options), spec: spec}
}

// withInbox runs a test on a delivery engine with one inbox. edit may change the inbox's settings.
func withInbox(t *testing.T, edit func(*driver.Spec), test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		spec := enginetest.Spec(jobs, inbox.Sink{})
		spec.Concurrency = 1 << 16
		test(start(t, spec, edit))
	})
}

// withWebhook runs a test on a delivery engine with one webhook, whose calls go to a fake application. edit may change
// the webhook's settings.
func withWebhook(t *testing.T, edit func(*driver.Spec), test func(*rig, *application)) {
	synctest.Test(t, func(t *testing.T) {
		app := &application{}
		spec := enginetest.Spec(jobs, app)
		spec.Concurrency = 4
		test(start(t, spec, edit), app)
	})
}

// reload acts as a config reload: it gives the engine a copy of the destination's settings, changed by edit.
func (r *rig) reload(edit func(*driver.Spec)) {
	r.spec = new(*r.spec)
	edit(r.spec)
	require.NoError(r.T, r.Configure(r.spec))
}

func job(id, key string) envelope.Envelope { return envelope.Envelope{ID: id, Key: key} }

// acceptMany stores n messages, each with a payload of size bytes. If keyOf is not nil, it gives each message's key.
func (r *rig) acceptMany(n, size int, keyOf func(i int) string) {
	data := make([]byte, size)
	messages := make([]envelope.Envelope, n)
	for i := range messages {
		messages[i].Data = data
		if keyOf != nil {
			messages[i].Key = keyOf(i)
		}
	}
	for commit := range slices.Chunk(messages, 2000) {
		r.Accept(commit...)
	}
	r.After(time.Second)
}

// take fetches at most the given number of messages from the inbox. It does not wait for messages to arrive.
func (r *rig) take(most int, lease time.Duration) []inbox.Message {
	synctest.Wait()
	messages, err := r.Engine.Fetch(r.T.Context(), jobs, inbox.Fetch{Max: most, Lease: lease})
	require.NoError(r.T, err)
	return messages
}

// takeAll fetches until no message is ready.
func (r *rig) takeAll(lease time.Duration) (all []inbox.Message) {
	for {
		messages := r.take(10_000, lease)
		if len(messages) == 0 {
			return all
		}
		all = append(all, messages...)
	}
}

// fetch makes one fetch, with leases of a minute, and checks that it gives exactly the wanted messages. Each is written
// as "id/attempt", such as "a/1".
func (r *rig) fetch(want ...string) []inbox.Message {
	r.T.Helper()
	messages := r.take(100, time.Minute)
	var got []string
	for _, m := range messages {
		got = append(got, fmt.Sprint(m.ID, "/", m.Attempt))
	}
	require.Equal(r.T, want, got)
	return messages
}

var (
	ack     = inbox.Answer{Verb: inbox.Ack}
	untried = inbox.Answer{Verb: inbox.Untried}
)

func nack(delay time.Duration) inbox.Answer   { return inbox.Answer{Verb: inbox.Nack, Delay: &delay} }
func extend(lease time.Duration) inbox.Answer { return inbox.Answer{Verb: inbox.Extend, Lease: lease} }

// answer sends a worker's ack, nack or extend for the messages' leases, and checks that it changes count leases.
func (r *rig) answer(count int, a inbox.Answer, messages ...inbox.Message) {
	r.T.Helper()
	for _, m := range messages {
		a.Leases = append(a.Leases, m.Lease)
	}
	changed, err := r.Engine.Answer(r.T.Context(), jobs, a)
	require.NoError(r.T, err)
	require.Equal(r.T, count, changed)
}

// expectCounts checks how many messages are pending, delivered and dead.
func (r *rig) expectCounts(pending, delivered, dead uint64) {
	r.T.Helper()
	d := r.After(0)
	require.Equal(r.T, []uint64{pending, delivered, dead}, []uint64{d.Pending, d.Delivered, d.Dead})
}

func (r *rig) discard(id string) {
	result, err := r.Engine.Discard(r.T.Context(), api.Selection{Filter: api.Filter{ID: id}})
	require.NoError(r.T, err)
	require.Equal(r.T, 1, result.Count)
}

// liveBytes returns the size of the heap after a garbage collection.
func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // only a second collection empties a sync.Pool
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// An application is a fake for the program that a webhook calls. It implements sink.Caller.
type application struct {
	mu sync.Mutex
	// respond returns the reply to a call, and how long the call takes. If it is nil, every call succeeds at once.
	respond func(e *envelope.Envelope, attempt int) (sink.Reply, time.Duration)
	// calls lists the calls so far, each as "id/attempt".
	calls []string
}

var taken = sink.Reply{Outcome: sink.Delivered, Status: 200}

func failure(outcome sink.Outcome, status int) sink.Reply {
	return sink.Reply{Outcome: outcome, Status: status, Err: fmt.Errorf("status %d", status)}
}

func (a *application) Traits() sink.Traits         { return sink.Traits{Kind: "webhook"} }
func (a *application) Check(context.Context) error { return nil }
func (a *application) Close() error                { return nil }

// responds sets the function that gives the reply to each webhook call, and how long the call takes.
func (a *application) responds(respond func(*envelope.Envelope, int) (sink.Reply, time.Duration)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.respond = respond
}

// called returns the webhook calls that the application has received since the previous use of called.
func (a *application) called() []string {
	synctest.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	calls := a.calls
	a.calls = nil
	return calls
}

func (a *application) Call(ctx context.Context, e *envelope.Envelope, attempt int) sink.Reply {
	a.mu.Lock()
	a.calls = append(a.calls, fmt.Sprint(e.ID, "/", attempt))
	respond := a.respond
	a.mu.Unlock()
	if respond == nil {
		return taken
	}
	reply, takes := respond(e, attempt)
	// Keep the message in memory until the call ends, as a real HTTP request would.
	defer runtime.KeepAlive(e)
	select {
	case <-time.After(takes):
		return reply
	case <-ctx.Done():
		return sink.Reply{Outcome: sink.Failed, Err: ctx.Err()}
	}
}
