package sim

import (
	"bytes"
	"slices"

	"github.com/tidwall/gjson"
)

// received returns the messages that have arrived at an application. For a file sink, it returns one list for each
// relay's file. Otherwise it returns one list.
func (s *topology) received(a app) (lists [][]arrival) {
	switch a.sink {
	case toWebhook:
		return [][]arrival{slices.DeleteFunc(s.webhook.received(), func(got arrival) bool { return got.app != a.name })}
	case toStream:
		return [][]arrival{s.redis.snapshot().stream}
	}
	for _, h := range a.hosts {
		lists = append(lists, h.lines(sinkFile))
	}
	return lists
}

// Holdings cache which messages have arrived at each application. An application's messages are read when they are
// first needed.
type holdings struct {
	system *topology
	by     map[app]map[string]bool
}

func (s *topology) holdings() holdings { return holdings{s, map[app]map[string]bool{}} }

func (h holdings) has(a app, m *message) bool {
	if h.by[a] == nil {
		h.read(a)
	}
	return h.by[a][m.ID]
}

func (h holdings) read(a app) {
	h.by[a] = map[string]bool{}
	for _, id := range h.system.idsAt(a) {
		h.by[a][id] = true
	}
}

// idsAt returns the ids of the messages that have arrived at an application. It is called very often, so it parses each
// line of a file only once.
func (s *topology) idsAt(a app) (ids []string) {
	if a.sink != toFile {
		for _, got := range s.received(a)[0] {
			ids = append(ids, got.ID)
		}
		return ids
	}
	s.parsing.Lock()
	defer s.parsing.Unlock()
	for _, h := range a.hosts {
		text, err := h.peek().ReadFile(sinkFile)
		mustRead(err)
		for line := range bytes.Lines(text) {
			id, parsed := s.idOfLine[string(line)]
			if !parsed && gjson.ValidBytes(line) { // a crash may leave half a line
				id = gjson.GetBytes(line, "id").Str
				s.idOfLine[string(line)] = id
			}
			ids = append(ids, id)
		}
	}
	return ids
}

// ended reports whether an application need not wait for a message any more: the message has arrived, or was discarded
// or superseded.
func (h holdings) ended(a app, m *message) bool {
	wasDiscarded := (a.sink == toWebhook && m.atRisk[a.name+discarded]) || m.atRisk[a.name+forgotten] ||
		m.atRisk[badRowDiscarded]
	// The shop asked for the broadcast's topic only later, so the discarded dead letter was the only copy.
	wasOnlyCopy := m.atRisk[unwantedCopy] && slices.Contains(m.unwantedBy, a.site())
	return h.has(a, m) || wasDiscarded || wasOnlyCopy || h.system.superseded(a, m) || h.lostToRestoredRow(a, m)
}

// lostToRestoredRow reports whether an application has got an older message of the same key in place of m, because a
// restore of the database brought the older row back. Under `keep: latest`, that row counts as the newest.
func (h holdings) lostToRestoredRow(a app, m *message) bool {
	cameBack := func(older *message) bool { return older.atRisk[rowRestored] && sameKey(m, older) && h.has(a, older) }
	return h.system.mayBeSuperseded(m) && slices.ContainsFunc(h.system.model.messages[:m.sequence-1], cameBack)
}

// mayBeSuperseded reports whether `keep: latest` applies to a message.
func (s *topology) mayBeSuperseded(m *message) bool { return s.latest && m.Key != "" }

// superseded reports whether `keep: latest` allows a message never to arrive, because a newer one has the same key. A
// later check makes sure that the newest arrives.
func (s *topology) superseded(a app, m *message) bool {
	return s.mayBeSuperseded(m) && slices.ContainsFunc(s.model.messages[m.sequence:], func(newer *message) bool {
		return newer.requests > 0 && sameKey(m, newer) && a.takes(newer)
	})
}

func sameKey(a, b *message) bool {
	return a.primary == b.primary && a.Topic == b.Topic && a.Key == b.Key
}
