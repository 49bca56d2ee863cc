package batch

import (
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/loop"
)

// Yield forgets the batch that is read and not sent, and returns the messages that are sent and not answered. It
// implements driver.Yielder.
func (s *Sender) Yield(*loop.Task) operate.UnderWay {
	s.Reread()
	s.yielded = true
	return operate.UnderWay{Before: s.SentTo()}
}

// passDropped moves the cursor up to the first record that the next batch sends or parks. No batch may be under way.
//
// A queue keeps a note of each dropped record until its cursor has passed the record. Without this move, those notes
// would grow for as long as the receiver is away.
func (s *Sender) passDropped(t *loop.Task, next *queue.Batch) error {
	first, parks := next.Park.First()
	if next.Count > 0 && (!parks || next.First < first) {
		first = next.First
	}
	if first <= next.From.Position {
		return nil
	}
	dropped, err := s.measure(t, next.From, first)
	if err == nil && dropped.Count == 0 {
		s.acknowledge(dropped, "")
	}
	return err
}
