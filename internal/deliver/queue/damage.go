package queue

import (
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
)

// distrustNotes is for a start that has met damage.
//
// It has the queue read its way to the head. If damage took a route's last entries, its total has gone
// back, and new records could make up the difference and so pass for ones that are finished.
func (q *Queue) distrustNotes() {
	q.mu.Lock()
	p := &q.progress
	p.Cursor.Routed = min(p.Cursor.Routed, q.total(q.dir.Messages.Head()).Count)
	if q.site != nil {
		p.Cursor.Routed = 0 // either of its routes may have gone back
	}
	q.again.RemoveBefore(p.Cursor.Position)
	if p.SentTo == 0 { // the note that took these out may be lost
		q.again.RemoveBefore(endless)
	}
	if q.site != nil && p.Unsettled != q.digest() { // some broadcasts that the site holds would pass for delivered
		fleet := q.site.fleet.name
		q.tracker.Lose(fleet, q.tracker.Snapshot(fleet))
	}
	p.Miscounted = true
	q.changed = true
	q.mu.Unlock()
	q.CatchUp()
	q.Save(journal.Notes{})
}

// digest returns a short hash of the forwarded positions, or zero if there are none.
func (f *forwarded) digest() uint64 {
	var digest positions.Digest
	for r, s := range positions.Spans(positions.Everywhere, f.layers()...) {
		digest.Add(r, s)
	}
	return uint64(uint32(digest))
}
