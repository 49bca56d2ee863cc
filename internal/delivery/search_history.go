package delivery

import (
	"context"
	"math"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/history"
)

// shownAttempts is how many of a message's latest attempts a look-up gives.
const shownAttempts = 100

// searchHistory finds the messages that a webhook took, and that the journal no longer retains.
func (s *search) searchHistory(ctx context.Context, e *Engine) error {
	retained := e.journal.First()
	if s.Reason != "" || (s.State != "" && s.State != api.Delivered) || retained == 0 {
		return nil
	}
	picked := func(m *envelope.Envelope) bool { return matches(&s.Filter, m) }
	for a, err := range history.Scan(ctx, e.Dir.History, s.last.place, retained, picked) {
		if err != nil {
			return err
		}
		if a.Error != "" || (s.Destination != "" && s.Destination != a.Destination) {
			continue
		}
		found := api.Message{Destination: a.Destination, State: api.Delivered, Attempts: a.Number, Bytes: a.Bytes, PayloadDropped: true}
		if !s.add(bookmark{place: a.Place + 1}, a.Message, found) {
			break
		}
	}
	return nil
}

// addHistory fills in the attempts of messages that share an id.
func (e *Engine) addHistory(ctx context.Context, id string, messages []api.Message) error {
	if len(messages) == 0 {
		return nil
	}
	for a, err := range history.Scan(ctx, e.Dir.History, 0, math.MaxUint64, func(m *envelope.Envelope) bool { return m.ID == id }) {
		if err != nil {
			return err
		}
		for i := range messages {
			if m := &messages[i]; m.State != api.Duplicate && m.Destination == a.Destination && m.Origin == a.Message.Origin && m.Topic == a.Message.Topic {
				m.History = append(m.History[max(0, len(m.History)+1-shownAttempts):], a.Attempt)
				m.Attempts = max(m.Attempts, len(m.History))
			}
		}
	}
	return nil
}
