package queue

import (
	"context"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/parked"
)

// removeReplaced removes, as superseded, the parked messages that a newer value has replaced at this site. It returns
// the other messages. A replaced value that went back into its queue would be delivered after the newer one.
func (s *Set) removeReplaced(ctx context.Context, messages []parked.Message) ([]parked.Message, error) {
	changes := map[string]*Change{}
	replaced := map[uint64]bool{}
	for i := range messages {
		m := &messages[i]
		if m.Source.Lane == 0 || !s.dir.Guard.Replaced(&m.Envelope) {
			continue
		}
		if changes[m.Destination] == nil {
			changes[m.Destination] = &Change{}
		}
		changes[m.Destination].remove(m, envelope.Superseded)
		changes[m.Destination].tallies.superseded++
		replaced[m.Ref] = true
	}
	if len(replaced) == 0 {
		return messages, nil
	}
	for name, change := range changes {
		if err := s.Queue(name).Commit(ctx, change); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(slices.Clone(messages), func(m parked.Message) bool { return replaced[m.Ref] }), nil
}
