package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/retry"
)

const destination = "hook"

// A rig runs a Dispatcher for a test, on a fake clock, in the way that package lease does. Its queue is a slice of
// records, and its parked store is real. It checks the package's invariants at every webhook call.
type rig struct {
	dispatcher *Dispatcher
	t          *testing.T
	dir        *storage.Dir
	queue      *queue.Queue
	gate       *retry.Machine
	sampler    Sampler
	began      time.Time

	records   []queue.Item
	finished  map[uint64]bool
	cursor    uint64
	turns     map[string][]string // for each key, the ids of its messages that are not yet delivered or dead, in order
	ended     map[string]bool
	calls     []call
	notBefore time.Time // when the pause that the destination asked for with Retry-After ends
	stopWhen  bool

	answer  func(*Message) (sink.Reply, time.Duration)
	observe func(event string, m *Message, text string)
}

type call struct {
	*Message
	reply sink.Reply
	ends  time.Time
}

func newRig(t *testing.T) *rig {
	dir, err := storage.Open(storage.Options{
		FS:       memfs.New(),
		Path:     "/data",
		IndexDir: t.TempDir(),
		Logger:   slog.New(slog.DiscardHandler),
		Limits:   storage.Limits{MaxBytes: 1 << 30},
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = dir.Close() })
	r := &rig{
		t:        t,
		dir:      dir,
		began:    time.Now(),
		finished: map[uint64]bool{},
		turns:    map[string][]string{},
		ended:    map[string]bool{},
	}
	queues := queue.NewSet(dir, &deduper.Deduper{}, nil, r)
	s := Settings{Slots: 16, Policy: retry.Policy{Enabled: true}, Takes: func(string) bool { return true }}
	r.dispatcher = New(s, r, queue.Cursor{})
	r.queue = queues.Queue(destination)
	r.gate = retry.New(s.Policy)
	r.gate.Observe(r.began, true)
	return r
}

func (r *rig) DeadLetter(string, string, int) {}
func (r *rig) Failed(uint64, int)             {}
func (r *rig) Finished(position uint64) bool  { return position < r.cursor || r.finished[position] }

func (r *rig) Finish(record queue.Passed, _ bool) {
	position := record.Position
	require.False(r.t, r.finished[position], "record %d is finished twice", position)
	r.finished[position] = true
}

func (r *rig) MoveTo(c queue.Cursor) {
	for ; r.cursor < c.Position; r.cursor++ {
		if !r.finished[r.cursor] {
			r.t.Fatalf("the cursor passes %s, which is neither finished nor skipped", r.records[r.cursor].ID)
		}
	}
}

func at(position int) queue.Cursor {
	return queue.Cursor{Place: journal.Place{Position: uint64(position)}}
}

func (r *rig) send(e envelope.Envelope) {
	e.Origin = "shop"
	e.Topic = cmp.Or(e.Topic, "orders")
	e.Time = time.Now()
	item := queue.Item{Envelope: e, At: at(len(r.records)), Accepted: e.Time}
	item.Home = routing.LocationOf(item.At.Position)
	r.records = append(r.records, item)
	if e.Key != "" {
		r.turns[e.Key] = append(r.turns[e.Key], e.ID)
	}
}

// end records that a message is finished, so that the next message of its key may be delivered.
func (r *rig) end(e *envelope.Envelope) {
	if i := slices.Index(r.turns[e.Key], e.ID); i >= 0 {
		r.turns[e.Key] = slices.Delete(r.turns[e.Key], i, i+1)
	}
	r.ended[e.ID] = true
}

// discard acts as an operator who discards messages: it removes the queued records for whose id pick returns true.
func (r *rig) discard(pick func(id string) bool) {
	gone := map[uint64]bool{}
	for i := range r.records {
		if item := &r.records[i]; !r.finished[uint64(i)] && pick(item.ID) {
			gone[uint64(i)] = true
			r.finished[uint64(i)] = true
			r.end(&item.Envelope)
		}
	}
	r.dispatcher.Withdraw(func(position uint64) bool { return gone[position] }, nil)
}

func (r *rig) Read(_ context.Context, read queue.Read) (*queue.Batch, error) {
	b := &queue.Batch{From: read.From}
	i := int(read.From.Position)
	for ; i < len(r.records) && b.Count < ReadCount; i++ {
		if b.Count > 0 && b.Size+len(r.records[i].Data) > ReadBytes {
			break
		}
		if !r.finished[uint64(i)] {
			b.Items = append(b.Items, r.records[i])
			b.Count++
			b.Size += len(r.records[i].Data)
		}
	}
	b.End = at(i)
	return b, nil
}

func (r *rig) holds(items []queue.Item) []bool {
	keys := make([]parked.Key, len(items))
	for i := range items {
		keys[i] = parked.Key{Origin: items[i].Origin, Key: items[i].Key}
	}
	held, err := r.dir.Parked.BlocksKeys(destination, keys)
	require.NoError(r.t, err)
	return held
}

// store writes the dispatcher's pending changes, such as newly parked messages, to the parked store.
func (r *rig) store() {
	if s := r.dispatcher.TakeUpdate(); s != nil {
		require.NoError(r.t, r.queue.Commit(r.t.Context(), &s.Change))
		r.dispatcher.Updated(s)
	}
	if p := r.dispatcher.NextParking(1<<20, time.Now()); p != nil {
		require.NoError(r.t, r.queue.Commit(r.t.Context(), &p.Change))
		for _, m := range r.dispatcher.toPark[:p.count] {
			r.finished[m.Position()] = true
			if m.as.State == parked.Dead && m.as.Reason == "expired" {
				r.observe("expired", m.Message, "expires")
			}
		}
		r.dispatcher.Parked(p)
	}
}

// feed loads queued and parked messages into the dispatcher's memory. It reports whether it loaded any.
func (r *rig) feed() (added bool) {
	now := time.Now()
	summary := r.queue.Parked()
	for i, state := range []parked.State{parked.Behind, parked.Retrying} {
		next := []time.Time{summary.NextFree, summary.NextRetry}[i]
		if next.IsZero() || next.After(now) || summary.Count[state] <= uint64(r.dispatcher.LoadedCount(state)) ||
			!r.dispatcher.HasRoomFor(state) {
			continue
		}
		ready, err := r.dir.Parked.Ready(
			destination,
			state,
			parked.Limit{Count: ReadCount / 2, Bytes: ReadBytes / 2},
			func(ref uint64) bool { return r.dispatcher.loaded[ref] != nil },
		)
		require.NoError(r.t, err)
		r.dispatcher.AddParked(ready)
		added = added || len(ready) > 0
	}
	if from, room := r.dispatcher.ReadFrom(); room && int(from.Position) < len(r.records) {
		b, _ := r.Read(r.t.Context(), queue.Read{From: from})
		r.dispatcher.AddBatch(b, r.holds(b.Items))
		added = true
	}
	queued := uint64(len(r.records) - len(r.finished))
	r.dispatcher.SetBacklog(queued)
	if wants, read := r.dispatcher.WantsSample(now); wants {
		var items []queue.Item
		from, _ := r.dispatcher.ReadFrom()
		if read {
			items, _ = r.sampler.Sample(r.t.Context(), r, queue.Read{From: from, To: uint64(len(r.records))}, queued)
		}
		r.dispatcher.AddSample(items, r.holds(items), 0, now)
		added = true
	}
	return added
}

func (r *rig) gateState() Gate {
	if reply, ok := r.dispatcher.BackOff(); ok {
		r.gate.Failed(time.Now(), reply.RetryAfter)
		r.notBefore = time.Now().Add(reply.RetryAfter)
		r.observe("backoff", nil, fmt.Sprintf("the destination backs off for %s", r.gate.Decide(time.Now()).Delay))
	}
	switch d := r.gate.Decide(time.Now()); {
	case d.Send && d.Trial:
		return Trial
	case d.Send:
		return Open
	case d.State == retry.Backoff && !time.Now().Before(r.notBefore):
		return TimerRuns
	}
	return Shut
}

func (r *rig) lease() {
	for {
		m := r.dispatcher.Lease(time.Now(), r.gateState(), func(*Message) bool { return true })
		if m == nil {
			r.gateState()
			return
		}
		r.check(m)
		reply, takes := r.answer(m)
		r.calls = append(r.calls, call{m, reply, time.Now().Add(takes)})
		r.observe("call", m, "")
	}
}

func (r *rig) check(m *Message) {
	if r.ended[m.Content.ID] || len(r.calls) >= r.dispatcher.settings.Slots {
		r.t.Fatalf("%s is leased, with %d out; it has ended: %v", m.Content.ID, len(r.calls), r.ended[m.Content.ID])
	}
	for _, c := range r.calls {
		if c.Content.ID == m.Content.ID || (m.Content.Key != "" && c.Content.Key == m.Content.Key) {
			r.t.Fatalf("%s is leased beside %s", m.Content.ID, c.Content.ID)
		}
	}
	for _, id := range r.turns[m.Content.Key] {
		if id == m.Content.ID {
			break
		}
		i := slices.IndexFunc(r.records, func(item queue.Item) bool { return item.ID == id })
		if !r.records[i].Expired(time.Now()) {
			r.t.Fatalf("%s is leased before %s", m.Content.ID, id)
		}
	}
}

func (r *rig) reply(c call) {
	summary := r.queue.Parked()
	effect := r.dispatcher.Reply(
		c.Message,
		c.reply,
		Conditions{Now: time.Now(), StopWhen: r.stopWhen, Retrying: summary.Count[parked.Retrying]},
	)
	if effect.Works {
		r.gate.Succeeded()
	}
	limit := r.dispatcher.settings.Policy.MaxAttempts
	switch {
	case c.reply.Outcome == sink.Delivered:
		r.end(&c.Content.Envelope)
		r.observe("delivered", c.Message, "is delivered")
	case c.reply.Outcome == sink.Refused || r.stopWhen || (limit > 0 && c.Content.Attempts >= limit):
		if !r.dispatcher.settings.BlockKey {
			r.end(&c.Content.Envelope)
		}
		r.observe("failed", c.Message, fmt.Sprintf("gets %v, its last answer", c.reply.Err))
	case effect.Wait > 0:
		r.observe("failed", c.Message, fmt.Sprintf("gets %v, and waits %s on its own", c.reply.Err, effect.Wait))
	default:
		r.observe("failed", c.Message, fmt.Sprintf("gets %v", c.reply.Err))
	}
}

// run advances the fake clock by length. Meanwhile it starts calls, and gives the dispatcher their replies.
func (r *rig) run(length time.Duration) {
	for end := time.Now().Add(length); ; {
		for i := 0; i < len(r.calls); i++ {
			if c := r.calls[i]; !c.ends.After(time.Now()) {
				r.calls = slices.Delete(r.calls, i, i+1)
				i--
				r.reply(c)
				r.lease()
			}
		}
		if r.gateState() != Open || r.stopWhen {
			r.dispatcher.Sweep(time.Now(), r.stopWhen)
		}
		for busy := true; busy; {
			r.store()
			r.dispatcher.FreeMemory()
			busy = r.feed()
			r.lease()
			busy = busy || r.dispatcher.Unstored()
		}
		if !time.Now().Before(end) {
			return
		}
		wait := min(time.Until(end), 100*time.Millisecond)
		for _, c := range r.calls {
			wait = min(wait, time.Until(c.ends))
		}
		if until := r.gate.Decide(time.Now()).Until; until.After(time.Now()) {
			wait = min(wait, time.Until(until))
		}
		time.Sleep(wait)
	}
}
