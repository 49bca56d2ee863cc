package queue

import (
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// passedPrefix and a site's queue hold the broadcasts that it did not want, in the notes of the journal of messages.
const passedPrefix = "passed/"

// site is the extra state of a site's queue. It holds two routes: its own, and its fleet's broadcasts.
// The queue's lock guards its plain fields.
type site struct {
	fleet *Fleet
	membership
	passed *positions.Bitmap

	sifted Cursor    // the records before it are those that it wants
	tended tendState // as Tend last found it
	oldest time.Time
}

// drained reports whether a site has nothing between its cursor and a head, not even a skipped record.
// Its cursor's count of records cannot tell, since an entry has the running totals of its own routes only.
// The head may be an old one, and then the sums agree only by chance if any later record has ended.
// The caller holds q.mu.
func (q *Queue) drained(head journal.Head) bool {
	p := &q.progress
	skipped := q.tallies.skipped
	end := q.dir.Messages.Head().Position
	return !p.Miscounted && p.Finished.Plus(skipped) == q.total(head) && p.SentTo <= head.Position &&
		!q.done.Reader().Any(head.Position, end) &&
		(skipped.Count == 0 || !q.Skipped().Reader().Any(p.Cursor.Position, end))
}

// tell gives the tracker the state of some records. A fleet answers for a broadcast only while it is
// pending, so a site that has other news of one takes its own part of it over.
func (q *Queue) tell(sources routing.Sources, s envelope.State) (changed uint64) {
	if q.site != nil && s != envelope.Delivered && s != envelope.Pending {
		q.tracker.Owe(q.name, sources)
	}
	return q.tracker.Update(q.name, sources, s)
}

// mayTakeOver reports whether the queue is a site's whose fleet answers to another relay for any broadcast.
func (q *Queue) mayTakeOver() bool { return q.site != nil && q.tracker.Owed(q.site.fleet.name) > 0 }
