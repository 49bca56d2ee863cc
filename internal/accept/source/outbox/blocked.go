package outbox

import (
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/routing"
)

// recheckOversized is how often rows that are too large are read again, in case they have been replaced.
const recheckOversized = 10 * time.Second

// blocked lists the topics and rows that stay in the table for now, so that the other rows can be taken.
//
// A topic is blocked if one of its rows found no room, or if it shares a destination with a blocked topic. So a full
// destination blocks only the rows that would otherwise arrive out of order.
type blocked struct {
	topics       []string
	destinations []string // every destination that takes one of the blocked topics
	full         error    // the latest error from a row that was refused for lack of room
	since        time.Time

	rows      []int64 // the value of the column seq in each row that is too large to store
	rowsSince time.Time
}

// expire unblocks the topics once they have waited for the duration after, and the rows once they have waited for
// recheckOversized. All topics are unblocked together, to keep their rows in order.
func (b *blocked) expire(now time.Time, after time.Duration) {
	if len(b.topics) == 0 {
		b.full = nil // clear the error, because the last read of the table blocked no topic
	}
	if len(b.topics) == 0 || now.Sub(b.since) >= after {
		b.topics = nil
		b.destinations = nil
		b.since = now
	}
	if len(b.rows) == 0 || now.Sub(b.rowsSince) >= recheckOversized {
		b.rows = nil
		b.rowsSince = now
	}
}

func (b *blocked) blockRow(r *row) { b.rows = append(b.rows, r.seq) }

func (b *blocked) blockTopic(topic string, table routing.Table) {
	b.topics = append(b.topics, topic)
	for i := range table {
		if rule := &table[i]; rule.Takes(topic) && !slices.Contains(b.destinations, rule.Destination) {
			b.destinations = append(b.destinations, rule.Destination)
		}
	}
}

// all reports whether every destination is blocked, so that reading the table is useless.
func (b *blocked) all(table routing.Table) bool { return len(b.destinations) >= max(len(table), 1) }

// sharesDestination reports whether a blocked destination takes the topic.
func (b *blocked) sharesDestination(topic string, table routing.Table) bool {
	return slices.ContainsFunc(b.destinations, func(name string) bool {
		rule := table.Find(name)
		return rule != nil && rule.Takes(topic)
	})
}

// filter returns the rows that may be stored now, and blocks the others.
func (b *blocked) filter(rows []row, table routing.Table) []row {
	waiting := map[string]bool{} // the topics that this call has blocked
	return slices.DeleteFunc(rows, func(r row) bool {
		switch {
		case waiting[r.topic]:
		case b.sharesDestination(r.topic, table):
			waiting[r.topic] = true
			b.blockTopic(r.topic, table)
		case r.size > envelope.MaxData:
			b.blockRow(&r)
		default:
			return false
		}
		return true
	})
}
