package batch

import (
	"context"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/loop"
)

// Reread makes the sender read its next batch from the queue again, instead of using the batch in memory.
func (s *Sender) Reread() { s.readAt = time.Time{} }

// RereadFewer makes the sender read its next batch from the queue again, with at most count messages.
func (s *Sender) RereadFewer(count int) {
	s.fewer = count
	s.Reread()
}

func emptyAt(at queue.Cursor) *queue.Batch { return &queue.Batch{From: at, End: at} }

// upcoming returns the batch that starts at from. It reuses the batch that was read earlier, s.next, if that batch is
// still valid. Otherwise it reads the queue.
func (s *Sender) upcoming(t *loop.Task, from queue.Cursor) (*queue.Batch, error) {
	if s.next != nil && !s.stale(s.next, from) {
		return s.next, nil
	}
	if from.Position >= s.receiver.Readable() {
		s.next = nil
		return emptyAt(from), nil
	}

	read := s.newRead(from)
	backlog := s.dest.Backlog
	b, err := driver.Submit(s.dest.Tasks.Context(), s.dest.Tasks, func(ctx context.Context) (*queue.Batch, error) {
		return backlog.Read(ctx, read)
	}).Await(t)
	s.next = b
	s.readAt = time.Now()
	return b, err
}

// stale reports whether a batch that was read earlier must be read again.
func (s *Sender) stale(b *queue.Batch, from queue.Cursor) bool {
	switch {
	case s.readAt.IsZero() || b.From.Position != from.Position:
		return true
	case s.outgrown(b) && time.Since(s.readAt) >= driver.RereadEvery:
		return true
	case !b.Expires.IsZero() && !time.Now().Before(b.Expires):
		return true
	}
	return b.Count > 0 && s.core.Stopping(s.situation(b), b.From.Position)
}

// outgrown reports whether a batch would have more messages if it were read now.
func (s *Sender) outgrown(b *queue.Batch) bool {
	return !b.Full && b.End.Position < s.receiver.Readable()
}

func (s *Sender) newRead(from queue.Cursor) queue.Read {
	r := s.dest.NewRead(from)
	r.To = s.receiver.Readable()
	r.Lane = s.options.Lane.ID()
	r.DeadLetter = s.core.DeadLetter(s.situation(nil), from.Position)
	r.Expired = from.Position < s.expiredTo
	r.Bytes, r.Count = s.core.Limits(s.receiver.Streams())
	if s.dest.Pace != nil {
		r.Count = min(r.Count, s.dest.Pace.Burst())
	}
	if s.fewer > 0 {
		r.Count = min(r.Count, s.fewer)
		s.fewer = 0
	}
	s.receiver.Adjust(&r)
	return r
}

// measure describes the records between from and to as one batch, with its count and its end, but without the messages
// themselves.
func (s *Sender) measure(t *loop.Task, from queue.Cursor, to uint64) (*queue.Batch, error) {
	verdicts := s.dest.Verdicts()
	return driver.Submit(s.dest.Tasks.Context(), s.dest.Tasks, func(ctx context.Context) (*queue.Batch, error) {
		return s.dest.Queue.Measure(ctx, from, to, verdicts)
	}).Await(t)
}
