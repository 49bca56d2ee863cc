package sim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/memfs"
)

// These are the events after which the simulation relaxes a check, and only for the messages that the event marks. No
// other event excuses a lost, repeated or reordered message.
const (
	primaryRestored   = "a primary was restored"
	primaryCopied     = "its primary was restored or cloned"
	secondaryRestored = "a secondary was restored"
	redisRolledBack   = "Redis was rolled back"
	clockJumped       = "the clock jumped"
	diskFilled        = "a disk was full"
	secondarySilent   = "a secondary was down, or cut off from Redis"
	withdrawn         = "an operator made dead letters, perhaps of messages that had been sent"
	resent            = "an operator had unsettled messages sent again"
)

const (
	unroutedTopic  = "unrouted" // a topic that config reloads give to a sink, and take away again
	movingTopic    = "moving"   // a topic that config reloads move between destinations
	withdrawnTopic = "audit"
)

// A model knows which messages were sent and which faults happened in a simulation. From that it works out what the
// sinks must hold.
type model struct {
	mu       sync.Mutex
	messages []*message
	byID     map[string]*message
	events   map[string]bool

	forgotten int // how many messages the model has forgotten; their ids are not used again
}

// An arrival is one message, as it arrived at a simulated sink.
type arrival struct {
	ID, Topic, Origin, Key string
	Data                   []byte `json:"data_base64"`

	at                  time.Duration // when the message arrived; zero if the sink is a file
	app, idempotencyKey string        // set only if the sink is a webhook
}

func (m *model) add(msg *message, idSuffix string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byID == nil {
		m.byID = map[string]*message{}
	}
	msg.sequence = m.forgotten + len(m.messages) + 1
	msg.ID = fmt.Sprint("m", msg.sequence, idSuffix)
	m.messages = append(m.messages, msg)
	m.byID[msg.ID] = msg
}

// forget removes every message from the model, to free memory.
func (m *model) forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.forgotten += len(m.messages)
	m.messages = nil
	m.byID = nil
}

func (m *model) update(messages []*message, change func(*message)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, msg := range messages {
		change(msg)
	}
}

func (m *model) sending(messages []*message, now time.Duration) {
	m.update(messages, func(msg *message) {
		msg.requests++
		if msg.requests == 1 {
			msg.sentAt = now
		}
	})
}

func (m *model) accept(messages []*message) {
	m.update(messages, func(msg *message) { msg.accepted = true })
}

// find returns the messages for which match is true.
func (m *model) find(match func(*message) bool) []*message {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.messages), func(msg *message) bool { return !match(msg) })
}

// withIDs returns the model's message for each of the given ids.
func (m *model) withIDs(ids ...string) (messages []*message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		messages = append(messages, m.byID[id])
	}
	return messages
}

// snapshot returns copies of the model's messages for which match is true. Later events do not change the copies.
func (m *model) snapshot(match func(*message) bool) (copies []*message) {
	m.update(m.find(match), func(msg *message) {
		twin := *msg
		twin.atRisk = maps.Clone(msg.atRisk)
		copies = append(copies, &twin)
	})
	return copies
}

// note tells the model that a fault or another event has happened. It also marks the given messages as possibly
// affected by that event.
func (m *model) note(event string, atRisk ...*message) {
	m.update(atRisk, func(msg *message) { msg.atRisk[event] = true })
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.events == nil {
		m.events = map[string]bool{}
	}
	m.events[event] = true
}

// noteAll marks every message that exists so far with an event. Later messages are not marked.
func (m *model) noteAll(event string) { m.note(event, m.find(everything)...) }

// newest returns the sequence number of the newest message.
func (m *model) newest() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.forgotten + len(m.messages)
}

func (m *model) happened(events ...string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(events, func(event string) bool { return m.events[event] })
}

// mayDieBeforeDedupe reports whether a message may become a dead letter before dedupe has seen it. Dedupe then lets its
// replay through, and the replay arrives out of order.
func (m *message) mayDieBeforeDedupe() bool {
	return m.ExpiresIn != "" || m.Topic == unroutedTopic || m.mayBeUnrouted || m.isBad()
}

// retained reports whether the sender keeps a message after delivery, and so can send it again if the receiver loses
// it.
func (w *world) retained(m *message) bool {
	return w.plan.retain == forever && !w.mayLackRoom() && !m.atRisk[clockJumped]
}

func (w *world) mayLackRoom() bool { return w.plan.maxBytes != 0 || w.model.happened(diskFilled) }

// mustArrive reports whether a sink must have a message. Relay promises that no accepted message is lost, unless a
// fault destroyed its only copy.
func (w *world) mustArrive(m *message, sink string) bool {
	switch {
	case !m.accepted || m.atRisk[primaryRestored] || m.atRisk[bitFlipped]:
		return false
	case sink == toLocal:
		return true
	case sink == toStream && m.atRisk[redisRolledBack] && !w.retained(m):
		return false
	case m.atRisk[secondaryRestored] || m.atRisk[destroyedAtReceiver]:
		return !w.mayLackRoom() // a sender that was short of room may have dropped its copy
	}
	return true
}

// mustBeOnce reports whether a message may arrive at a sink only once. That is so if the marks prevent a second copy,
// or dedupe drops it.
func (w *world) mustBeOnce(m *message, sink string) bool {
	copied := m.atRisk[primaryCopied]
	failedOver := m.failedOver(w.secondaries)
	switch {
	case sink == toWebhook, m.atRisk[takenBeforeDamage], m.atRisk[withdrawn]:
		return false
	case sink == toLocal:
		return !copied && (m.requests == 1 || (!m.mayDieBeforeDedupe() && w.embeddedHolds(m.primary, m)))
	case m.atRisk[secondaryRestored],
		m.replays > 0 && (copied || failedOver): // dedupe lets every copy of a replay through
		return false
	case m.ExpiresIn != "" && len(w.secondaries) > 1:
		// A primary cannot learn from one secondary that the other has the message. The message may then expire at the
		// primary too, and dedupe lets its replay through.
		return false
	case m.requests == 1 && !copied && !failedOver:
		return true
	case m.mayDieBeforeDedupe():
		return false
	case w.plan.redisDedupe:
		seemedSilent := w.model.happened(secondarySilent, clockJumped, redisRolledBack)
		takenOver := seemedSilent && failedOver && w.redis.tookOver(dedupeGroup, m)
		return w.plan.ttl == forever && !m.atRisk[redisRolledBack] && !takenOver
	}
	return !failedOver &&
		!slices.ContainsFunc(w.secondaries, func(h *host) bool { return !w.embeddedHolds(h, m) })
}

// embeddedHolds reports whether a relay's embedded dedupe must still have the claim of a message.
func (w *world) embeddedHolds(h *host, m *message) bool {
	shed := h.mayHaveShed(m) && w.mayLackRoom()
	return w.plan.ttl == forever && !shed && !m.atRisk[clockJumped]
}

// mayHaveShed reports whether the relay's dedupe has dropped claims to make room since a message was created.
func (h *host) mayHaveShed(m *message) bool { return int64(m.sequence) <= h.shedUpTo.Load() }

// mustKeepOrder reports whether a message's first arrival at a sink must be in the order in which the messages were
// sent.
func (w *world) mustKeepOrder(m *message, sink string) bool {
	switch {
	case m.Delay != "" || m.mayDieBeforeDedupe() || m.replays > 0 || m.atRisk[primaryRestored]:
		return false
	case m.atRisk[heldAtDamage], m.atRisk[withdrawn]:
		return false
	case sink == toLocal:
		return !m.atRisk[primaryCopied]
	case sink == toWebhook && m.Key == "", sink == toStream && !w.mustArrive(m, sink) && m.accepted:
		return false
	}
	return !m.failedOver(w.secondaries) && !m.atRisk[secondaryRestored]
}

func (w *world) wayOf(m *message, sink string) string {
	if sink == toLocal {
		return ""
	}
	return m.wayThrough(w.secondaries)
}

// arrivals returns the messages that a sink has received, in the order of their arrival.
func (w *world) arrivals(sink string) (all []arrival) {
	hosts := w.secondaries
	switch sink {
	case toWebhook:
		return w.webhook.received()
	case toStream:
		return w.redis.snapshot().stream
	case toAlarms:
		return w.primaries[0].lines(alarmsFile)
	case toLocal:
		hosts = w.primaries
	}
	for _, h := range hosts {
		all = append(all, h.lines(sinkFiles()...)...)
	}
	return all
}

// lines returns the messages that a file sink has written to the given files on a machine.
func (h *host) lines(files ...string) []arrival {
	w := h.world
	all, broken := readLines(h.peek(), files...)
	// A half-written last line is repaired only by the next send. A relay whose disk was replaced, or one that no
	// longer reads its table, may have nothing to send. So allow such a line in those cases.
	mayBeTorn := h.diskReplaced.Load() || h.table != nil
	if len(broken) > 0 && !mayBeTorn {
		w.problem("BROKEN LINE", "in %s's file: %.200q", h.name, broken[0])
	}
	return all
}

func readLines(disk *memfs.FS, files ...string) (all []arrival, broken [][]byte) {
	var lines []byte
	for _, name := range files {
		text, err := disk.ReadFile(name)
		mustRead(err)
		lines = append(lines, text...)
	}
	for line := range bytes.Lines(lines) {
		var a arrival
		if json.Unmarshal(line, &a) == nil {
			all = append(all, a)
		} else {
			broken = append(broken, line)
		}
	}
	return all, broken
}

// check compares every sink's messages with what the model expects. Call it once all delivery has ended.
func (w *world) check() (total tally) {
	for _, h := range w.secondaries {
		h.noteCopies()
	}
	var problems []string
	for _, sink := range []string{toLocal, toFile, toWebhook, toStream} {
		if w.plan.topics[sink] != nil {
			a := w.audit(sink, w, &total, w.arrivals(sink))
			a.conclude()
			problems = append(problems, a.problems[:min(len(a.problems), 10)]...)
		}
	}
	require.Empty(w.t, problems, "%s\nevents: %v", strings.Join(problems, "\n"), w.model.events)
	return total
}

func (w *world) mayArrive(m *message, sink string) bool {
	return m.requests > 0 && w.plan.reaches(sink, m.Topic)
}
