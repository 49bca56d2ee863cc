package outbox

import (
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/routing"
)

// recheckOversized is how often rows that are too large are read again, in case they have been replaced.
const recheckOversized = 10 * time.Second

// holds are the rows that stay in the table for now, so that the others can go on.
//
// A topic is held if it found no room, or shares a destination with a topic that is held. So a full
// destination holds up only what would otherwise arrive out of order.
type holds struct {
	topics       []string
	destinations []string // of those topics
	full         error    // why the last row that found no room was refused
	since        time.Time

	rows      []int64 // too large to store
	rowsSince time.Time
}

// expire lets held rows be tried again. All topics go together, to keep their order.
func (h *holds) expire(now time.Time, after time.Duration) {
	if len(h.topics) == 0 {
		h.full = nil // a whole step has passed with no refusal
	}
	if len(h.topics) == 0 || now.Sub(h.since) >= after {
		h.topics = nil
		h.destinations = nil
		h.since = now
	}
	if len(h.rows) == 0 || now.Sub(h.rowsSince) >= recheckOversized {
		h.rows = nil
		h.rowsSince = now
	}
}

func (h *holds) skip(r *row) { h.rows = append(h.rows, r.seq) }

func (h *holds) hold(topic string, table routing.Table) {
	h.topics = append(h.topics, topic)
	for i := range table {
		if rule := &table[i]; rule.Takes(topic) && !slices.Contains(h.destinations, rule.Destination) {
			h.destinations = append(h.destinations, rule.Destination)
		}
	}
}

// all reports whether every destination waits, so that there is no point in reading.
func (h *holds) all(table routing.Table) bool { return len(h.destinations) >= max(len(table), 1) }

// pass returns the rows that may be stored now, and holds the others.
func (h *holds) pass(rows []row, table routing.Table) []row {
	waiting := map[string]bool{} // the topics that this call has held
	return slices.DeleteFunc(rows, func(r row) bool {
		switch {
		case waiting[r.topic]:
		case slices.ContainsFunc(h.destinations, func(name string) bool { rule := table.Find(name); return rule != nil && rule.Takes(r.topic) }):
			waiting[r.topic] = true
			h.hold(r.topic, table)
		case r.size > envelope.MaxData:
			h.skip(&r)
		default:
			return false
		}
		return true
	})
}
