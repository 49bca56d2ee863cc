package sim

import (
	"bytes"
	"fmt"
	"time"
)

// Rules tell the check of a simulated sink which messages the sink may hold, and which of them must keep their order.
type rules interface {
	mayArrive(m *message, sink string) bool
	mustKeepOrder(m *message, sink string) bool
	// wayOf names the relays that a message went through, wherever it could have gone through others. Only messages
	// that went through the same relays must keep their order.
	wayOf(m *message, sink string) string
}

// An audit compares the messages that arrived at one simulated sink with the messages that were sent.
type audit struct {
	*world
	*tally
	rules    rules
	sink     string
	count    map[*message]int
	last     map[queue]*message
	keys     map[*message]string
	problems []string
}

// A queue identifies messages that must stay in order: those with the same primary, the same key, and the same relays
// on their way.
type queue struct {
	primary *host
	way     string
	key     string
}

// audit counts how often each message arrived at a sink. It finds the messages that should not be there, are altered,
// came early or came out of order.
func (w *world) audit(sink string, r rules, total *tally, arrivals []arrival) *audit {
	a := &audit{
		world: w,
		tally: total,
		rules: r,
		sink:  sink,
		count: map[*message]int{},
		last:  map[queue]*message{},
		keys:  map[*message]string{},
	}
	for _, got := range arrivals {
		a.arrive(got)
	}
	return a
}

func (a *audit) problem(kind, id, format string, args ...any) {
	a.problems = append(a.problems, fmt.Sprintf("%s: %s at %s: ", kind, id, a.sink)+fmt.Sprintf(format, args...))
}

func (a *audit) arrive(got arrival) {
	m := a.model.byID[got.ID]
	if m == nil || !a.rules.mayArrive(m, a.sink) {
		a.problem("UNWANTED", got.ID, "nobody sent it there")
		return
	}
	if got.Topic != m.Topic || got.Origin != m.primary.origin || got.Key != m.Key || !bytes.Equal(got.Data, m.Data) {
		a.problem(
			"ALTERED",
			m.ID,
			"topic %q, origin %q, key %q, %d bytes",
			got.Topic,
			got.Origin,
			got.Key,
			len(got.Data),
		)
	}
	if key, seen := a.keys[m]; seen && key != got.idempotencyKey {
		a.problem("ALTERED", m.ID, "Idempotency-Key %q, then %q", key, got.idempotencyKey)
	}
	a.keys[m] = got.idempotencyKey
	delay, _ := time.ParseDuration(m.Delay)
	if got.at != 0 && got.at < m.sentAt+delay-time.Millisecond && !m.atRisk[clockJumped] {
		a.problem("EARLY", m.ID, "after %s of its %s", got.at-m.sentAt, delay)
	}
	a.count[m]++
	if a.count[m] == 1 && a.rules.mustKeepOrder(m, a.sink) {
		a.follow(m)
	}
}

func (a *audit) follow(m *message) {
	q := queue{primary: m.primary, way: a.rules.wayOf(m, a.sink)}
	if a.sink == toWebhook {
		q.key = m.Key
	}
	if last := a.last[q]; last != nil && last.sequence > m.sequence {
		a.problem("OUT OF ORDER", m.ID, "it came after %s; %s", last.ID, m.describe())
	}
	a.last[q] = m
	a.ordered++
}

func (a *audit) conclude() {
	for _, m := range a.model.messages {
		if !a.plan.reaches(a.sink, m.Topic) || !m.accepted && a.count[m] == 0 {
			continue
		}
		a.pairs++
		if a.mustArrive(m, a.sink) {
			a.arrived++
			if a.count[m] == 0 {
				a.problem("LOST", m.ID, "topic %s, delay %q, expiry %q", m.Topic, m.Delay, m.ExpiresIn)
			}
		}
		if a.mustBeOnce(m, a.sink) {
			a.once++
			if a.count[m] > 1+m.replays {
				a.problem("REPEATED", m.ID, "%d times, after %d requests and %d replays; topic %s, delay %q, expiry %q",
					a.count[m], m.requests, m.replays, m.Topic, m.Delay, m.ExpiresIn)
			}
		}
	}
}
