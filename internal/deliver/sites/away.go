package sites

import (
	"context"
	"time"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
)

// An awayState is a summary of a disconnected site's queue. It changes whenever the first queued record may have
// changed.
type awayState struct {
	cursor uint64
	ended  uint64 // how many records have left the queue
	waits  bool   // set if any record is queued
}

func (s *Site) awayState() awayState {
	return awayState{s.queue.Cursor().Position, s.queue.Ended(), s.waits()}
}

func (s *Site) waits() bool {
	queued, _ := s.queue.Queued()
	return queued.Count > 0
}

// NeedsAdvance reports whether a disconnected site's queue needs maintenance: removing unwanted records, or moving the
// cursor. topics are the topics of the site's destination. Call CatchUpTo with the same head first.
func (s *Site) NeedsAdvance(topics []string, head journal.Head) bool {
	now := s.awayState()
	s.mu.Lock()
	changed := now != s.advanced
	s.mu.Unlock()
	return now.cursor < head.Position && (changed || s.Filtered(topics) < head.Position)
}

// Advance maintains the queue of a site that is not connected, and so has no sender to do this work. It removes the
// records that the site does not ask for, and moves the cursor up to the first queued record. Only the goroutine that
// moves the cursor may call it.
func (s *Site) Advance(ctx context.Context, topics []string) error {
	defer s.fleet.NoteChange()
	head := s.dir.Messages.Head().Position
	if s.Filtered(topics) < head {
		if err := s.Filter(ctx, head); err != nil {
			return err
		}
	}
	s.CatchUpTo(s.dir.Messages.Head())
	now := s.awayState()
	s.mu.Lock()
	changed := now != s.advanced
	s.mu.Unlock()
	if !changed {
		return nil
	}

	first, err := s.moveToFirst(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advanced = now
	s.first = first
	return nil
}

// A queuedRecord identifies a record in a site's queue. The zero value means that there is no record.
type queuedRecord struct {
	position uint64
	accepted time.Time
}

// moveToFirst moves the cursor up to the first queued record, and returns that record.
func (s *Site) moveToFirst(ctx context.Context) (queuedRecord, error) {
	cursor := s.queue.Cursor()
	s.mu.Lock()
	known := s.first
	s.mu.Unlock()
	if !known.accepted.IsZero() && known.position == cursor.Position && !s.queue.View(nil).Withdrawn(known.position) {
		return known, nil
	}

	head := s.dir.Messages.Head().Position
	b, err := s.Read(ctx, queue.Read{From: cursor, To: head, Bytes: 1, Count: 1, Form: queue.Records, Expired: true})
	if err != nil {
		return queuedRecord{}, err
	}
	defer b.Free()
	switch {
	case !b.Park.Empty(): // Some records must be parked. Only the site's sender does that, so the cursor stays.
	case b.Count == 0:
		s.Acknowledge(b, "")
	case b.First > cursor.Position:
		before, err := s.queue.Measure(ctx, cursor, b.First, nil)
		if err != nil {
			return queuedRecord{}, err
		}
		s.Acknowledge(before, "")
	}
	return queuedRecord{position: b.First, accepted: b.Oldest}, nil
}

// Oldest returns when a disconnected site's first queued message was accepted, as of the last maintenance of its queue.
func (s *Site) Oldest() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.first.accepted
}
