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

// A rig is an engine with one inbox or webhook.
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

// withInbox runs a test on an inbox. edit may change its spec.
func withInbox(t *testing.T, edit func(*driver.Spec), test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		spec := enginetest.Spec(jobs, inbox.Sink{})
		spec.Concurrency = 1 << 16
		test(start(t, spec, edit))
	})
}

// withWebhook runs a test on a webhook whose calls an application answers. edit may change its spec.
func withWebhook(t *testing.T, edit func(*driver.Spec), test func(*rig, *application)) {
	synctest.Test(t, func(t *testing.T) {
		app := &application{}
		spec := enginetest.Spec(jobs, app)
		spec.Concurrency = 4
		test(start(t, spec, edit), app)
	})
}

// reload replaces the spec with an edited copy.
func (r *rig) reload(edit func(*driver.Spec)) {
	r.spec = new(*r.spec)
	edit(r.spec)
	require.NoError(r.T, r.Configure(r.spec))
}

func job(id, key string) envelope.Envelope { return envelope.Envelope{ID: id, Key: key} }

// acceptMany stores n messages that have a payload of some size, and a key from keyOf, which may be nil.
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

// take fetches up to most messages, with no wait.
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

// fetch expects one fetch to give just these messages, each as id/attempt. Their leases last a minute.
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

// answer expects an answer for some messages to change count of them.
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

// liveBytes returns the size of the heap after a collection.
func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools are emptied by the second
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// An application is a sink.Caller that stands for a webhook's receiver.
type application struct {
	mu      sync.Mutex
	respond func(e *envelope.Envelope, attempt int) (sink.Reply, time.Duration) // nil: it takes each at once
	calls   []string                                                            // each as id/attempt
}

var taken = sink.Reply{Outcome: sink.Delivered, Status: 200}

func failure(outcome sink.Outcome, status int) sink.Reply {
	return sink.Reply{Outcome: outcome, Status: status, Err: fmt.Errorf("status %d", status)}
}

func (a *application) Traits() sink.Traits         { return sink.Traits{Kind: "webhook"} }
func (a *application) Check(context.Context) error { return nil }
func (a *application) Close() error                { return nil }

// responds sets the reply to each call, and how long the call takes.
func (a *application) responds(respond func(*envelope.Envelope, int) (sink.Reply, time.Duration)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.respond = respond
}

// called returns the calls since it was last asked.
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
	defer runtime.KeepAlive(e) // as a real call keeps its request
	select {
	case <-time.After(takes):
		return reply
	case <-ctx.Done():
		return sink.Reply{Outcome: sink.Failed, Err: ctx.Err()}
	}
}
