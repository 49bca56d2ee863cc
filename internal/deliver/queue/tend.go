package queue

import (
	"context"
	"time"

	"github.com/relay/relay/internal/store/journal"
)

// A tendState changes whenever the first queued record may have.
type tendState struct {
	cursor, ended uint64
	waits         bool
}

func (q *Queue) tendState() tendState {
	queued, _ := q.Queued()
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.progress
	return tendState{p.Cursor.Position, p.Finished.Count + q.tallies.skipped.Count, queued.Count > 0}
}

// NeedsTending reports whether Tend has anything to do, given a head that the queue has caught up to.
func (q *Queue) NeedsTending(topics []string, head journal.Head) bool {
	now := q.tendState()
	return now.cursor < head.Position && (now != q.site.tended || q.Sifted(topics) < head.Position)
}

// Tend does for a site that is away what its sender would: it sifts, and moves the cursor past what
// nobody needs. It is for the goroutine that moves the cursor.
func (q *Queue) Tend(ctx context.Context, topics []string) error {
	head := q.dir.Messages.Head().Position
	if q.Sifted(topics) < head {
		if err := q.Sift(ctx, head); err != nil {
			return err
		}
	}
	q.CatchUp()
	now := q.tendState()
	if now == q.site.tended {
		return nil
	}
	b, err := q.Read(
		ctx,
		Read{From: q.Position(), To: q.dir.Messages.Head().Position, Bytes: 1, Count: 1, Form: Records},
	)
	if err != nil {
		return err
	}
	defer b.Release()
	if b.Count == 0 && b.Park.Empty() {
		q.Acknowledge(b)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.site.tended = now
	q.site.oldest = b.Oldest
	return nil
}

// Oldest returns when a site's first queued message was accepted, as of the last Tend.
func (q *Queue) Oldest() time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.site.oldest
}
