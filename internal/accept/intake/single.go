package intake

import (
	"errors"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// A single is one message that was passed to Accept, with the result of storing it.
type single struct {
	*envelope.Envelope
	err error
}

// Accept stores one message, and returns once the message is synced. The messages of concurrent calls are packed
// together, and share one fsync.
func (in *Intake) Accept(e *envelope.Envelope) error {
	// Store a large message in its own commit. The message is then compressed on its caller's goroutine. Also, if the
	// storage has no room for it, no other message is refused with it.
	if len(e.Data) >= envelope.BlockBytes/8 {
		b := in.Begin()
		b.Add([]envelope.Envelope{*e})
		return b.Commit()
	}

	isFor := func(destination string) bool {
		rule := in.Table().Find(destination)
		return rule != nil && rule.Takes(e.Topic)
	}
	return in.storeWithDrops(isFor, func() error { return in.acceptSmall(e) })
}

// acceptSmall stores a small message, together with those of any concurrent calls.
func (in *Intake) acceptSmall(e *envelope.Envelope) error {
	routes := in.routes.Load()
	for _, limit := range routes.Limits {
		if routes.Table.Find(limit.Destination).Takes(e.Topic) {
			if err := limit.admit(routing.Tally(e).Bytes); err != nil {
				return err
			}
		}
	}

	s := &single{Envelope: e}
	if err := in.singles.Do(s); err != nil {
		return err
	}
	return s.err
}

// acceptTogether stores a group of messages in one commit. If the group does not fit, each topic is tried alone, so
// that a full destination does not refuse messages for other destinations.
func (in *Intake) acceptTogether(group []*single) error {
	in.rerouting.RLock()
	defer in.rerouting.RUnlock()
	err := in.storeSingles(group)
	// If the group as a whole is too large to store, try each message separately, because each may fit alone.
	if errors.Is(err, storage.ErrTooLarge) && len(group) > 1 {
		for i, s := range group {
			s.err = in.storeSingles(group[i : i+1])
		}
		return nil
	}

	hasOtherTopic := func(s *single) bool { return s.Topic != group[0].Topic }
	if !errors.Is(err, storage.ErrFull) || !slices.ContainsFunc(group, hasOtherTopic) {
		return err
	}
	topics := map[string][]*single{}
	for _, s := range group {
		topics[s.Topic] = append(topics[s.Topic], s)
	}
	for _, some := range topics {
		err := in.storeSingles(some)
		for _, s := range some {
			s.err = err
		}
	}
	return nil
}

// storeSingles stores the messages of several calls of Accept in one commit. The caller holds the lock in.rerouting.
func (in *Intake) storeSingles(group []*single) error {
	envelopes := make([]envelope.Envelope, len(group))
	for i, s := range group {
		envelopes[i] = *s.Envelope
	}
	b := in.Begin()
	defer b.arena.Free()
	b.Add(envelopes)
	return in.dir.Admit(journal.Commit{Entries: b.entries})
}
