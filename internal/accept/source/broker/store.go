package broker

import (
	"errors"
	"fmt"
	"slices"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/store/storage"
)

// storeQueue stores and acknowledges the queue's messages, until one has no room. Its error is the connection's.
func (s *session) storeQueue() error {
	most := len(s.queue)
	if s.status.isWaiting() {
		most = 1
	}
	for len(s.queue) > 0 {
		items := s.nextBatch(most)
		if items[0].oversized {
			s.keepAtBroker(&items[0], "is too large to store, even as a dead letter")
			s.drop(1)
			continue
		}

		err := s.commit(items)
		switch {
		case err == nil:
			most = min(2*most, len(s.queue))
			if err := s.acknowledge(items); err != nil {
				return err
			}
			s.drop(len(items))
		case len(items) > 1: // Halve the batch until the first message without room is found.
			most = len(items) / 2
		case errors.Is(err, storage.ErrTooLarge):
			items[0].oversized = true
		case errors.Is(err, storage.ErrFull) && s.isDeadLetter(&items[0]):
			// Only an operator makes room for dead letters. Waiting for that would stop every other topic.
			s.keepAtBroker(&items[0], "would be a dead letter, for which there is no room")
			s.drop(1)
		default:
			s.status.waiting(err)
			return nil
		}
	}
	s.status.waiting(nil)
	return nil
}

func (s *session) isDeadLetter(it *item) bool {
	return it.fault != nil || !s.opts.Intake.Routes(it.message.Topic)
}

// nextBatch returns the first items of the queue: at least one, and at most the given number. An oversized item comes
// alone.
func (s *session) nextBatch(most int) []item {
	room := s.opts.Intake.BatchBytes() - s.queue[0].size
	n := 1
	for n < min(most, len(s.queue)) && !s.queue[0].oversized && !s.queue[n].oversized && s.queue[n].size <= room {
		room -= s.queue[n].size
		n++
	}
	return s.queue[:n]
}

// drop removes the first n items from the queue.
func (s *session) drop(n int) {
	var weight int64
	for i := range n {
		weight += s.queue[i].weight
	}
	s.queue = slices.Delete(s.queue, 0, n)
	s.readAhead.Release(weight)
}

// commit stores the messages of all the items, or of none, and returns once they are synced.
func (r *Runner) commit(items []item) error {
	stored := make([]source.Item, len(items))
	for i := range items {
		stored[i] = source.Item{Message: items[i].message, Fault: items[i].fault}
	}
	return r.opts.Store(stored)
}

// acknowledge lets the broker forget the items' messages.
//
// Mosquitto counts its packet ids round, and so reuses the id of a message that stays there. An acknowledgement with
// that id would delete the older message. So it is not sent, and the newer message comes again at the next connection.
func (s *session) acknowledge(items []item) error {
	for i := range items {
		if it := &items[i]; it.needsAck && !s.kept[it.packetID] {
			if err := s.conn.Acknowledge(it.packetID); err != nil {
				return err
			}
		}
	}
	return s.conn.Flush()
}

// keepAtBroker leaves a message unacknowledged that the node cannot store. The broker then keeps the message, and
// sends it again at each connection.
func (s *session) keepAtBroker(it *item, why string) {
	cause := fmt.Sprintf("a message of %d bytes on %q %s", it.size, it.message.Topic, why)
	if !it.needsAck {
		s.status.lost(cause + ", and the broker has not kept it, since it came at QoS 0")
		return
	}
	s.kept[it.packetID] = true
	s.status.keptAtBroker(cause)
}
