package queue

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
)

// These are in the notes of the journal of messages, each followed by the destination.
const (
	forwardedPrefix = "forwarded/" // then a lane in hex, a dot and a receiver: a positions.Map of far states
	farEndsPrefix   = "far-ends/"  // a positions.Map of the ends other than delivery
	againPrefix     = "again/"     // the positions before SentTo that are queued
	lostPrefix      = "lost/"      // the unsettled positions that a receiver has lost to damage
	outdatedPrefix  = "outdated/"  // the unsettled positions that a newer record supersedes if they go missing
)

// A Holding is what one receiver has acknowledged on one lane, and not yet settled.
type Holding struct {
	Receiver string
	Lane     uint64
}

// forwarded is a queue's records that another relay has acknowledged. The queue's lock guards it.
type forwarded struct {
	holdings              map[Holding]*positions.Map
	farEnds               *positions.Map
	again, lost, outdated *positions.Bitmap
}

func (q *Queue) noted(prefix string) positions.Set {
	return positions.Set{Journal: q.dir.Messages, Prefix: prefix + q.name + "/"}
}

func (q *Queue) loadForwarded() {
	q.holdings = map[Holding]*positions.Map{}
	q.again = q.noted(againPrefix).Load()
	q.lost = q.noted(lostPrefix).Load()
	q.outdated = q.noted(outdatedPrefix).Load()
	for name, m := range positions.LoadMaps(q.dir.Messages, forwardedPrefix+q.name+"/") {
		text, receiver, _ := strings.Cut(name, ".")
		lane, _ := strconv.ParseUint(text, 16, 64)
		q.holdings[Holding{receiver, lane}] = m
	}
	q.farEnds = positions.LoadMap(q.dir.Messages, farEndsPrefix+q.name+"/")
}

func (q *Queue) flushForwarded(notes journal.Notes) {
	for h, m := range q.holdings {
		m.Flush(notes, q.dir.Messages, fmt.Sprintf("%s%s/%x.%s/", forwardedPrefix, q.name, h.Lane, h.Receiver))
		if m.Empty() {
			delete(q.holdings, h)
		}
	}
	q.farEnds.Flush(notes, q.dir.Messages, farEndsPrefix+q.name+"/")
	q.again.Flush(notes, q.noted(againPrefix))
	q.lost.Flush(notes, q.noted(lostPrefix))
	q.outdated.Flush(notes, q.noted(outdatedPrefix))
}

func (f *forwarded) layers() (layers []*positions.Map) {
	for _, m := range f.holdings {
		layers = append(layers, m)
	}
	return layers
}

func (f *forwarded) count(pick func(envelope.State) bool) (n uint64) {
	for _, m := range f.holdings {
		n += m.Count(pick)
	}
	return n
}

func isDelayed(s envelope.State) bool { return s == envelope.Delayed }

func isDead(s envelope.State) bool {
	_, dead := s.Dead()
	return dead
}

// Forward moves the cursor past a batch that another relay has acknowledged. Its messages are kept
// until that one settles them.
func (q *Queue) Forward(b *Batch, h Holding) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.holdings[h] == nil {
		q.holdings[h] = &positions.Map{}
	}
	for _, r := range b.Positions {
		q.holdings[h].Set(r, envelope.Pending)
	}
	q.progress.Finished = q.progress.Finished.Plus(b.finished)
	q.moveTo(b.End)
}

// Holdings returns the holdings that are not empty.
func (q *Queue) Holdings() (all []Holding) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for h, m := range q.holdings {
		if !m.Empty() {
			all = append(all, h)
		}
	}
	return all
}

// HoldsFrom reports whether any record from a position on is forwarded.
func (q *Queue) HoldsFrom(position uint64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for range positions.Spans(envelope.Run{First: position, End: envelope.MaxPosition}, q.layers()...) {
		return true
	}
	return false
}

// Unsettled returns a position before which no record is queued or forwarded.
func (q *Queue) Unsettled() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return min(q.progress.Cursor.Position, positions.First(q.layers()...))
}

// Forgotten returns a position before which this node will ask for no receipt, even after a crash has
// undone the latest. An end other than delivery counts until its record is freed, since a receiver that
// has forgotten it would call the message delivered.
func (q *Queue) Forgotten() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return min(q.progress.Cursor.Position, positions.First(append(q.layers(), q.farEnds)...))
}

// Query returns the query for the next page of a holding from a position on, which is empty at its end,
// and whether more may follow it.
func (q *Queue) Query(h Holding, from uint64) (query envelope.Query, more bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var digest positions.Digest
	runs := 0
	for r, s := range positions.Spans(envelope.Run{First: from, End: envelope.MaxPosition}, q.holdings[h]) {
		if runs == 0 {
			query = envelope.Query{Receiver: h.Receiver, Lane: h.Lane, Run: r}
		}
		digest.Add(r, s)
		query.End = r.End
		runs++
		if runs == receipts.MaxDigestRuns {
			break
		}
	}
	query.Digest = uint64(digest)
	return query, runs == receipts.MaxDigestRuns
}

// GiveUp marks as missing the records from a position on, in the holdings that pick takes. It returns their number.
func (q *Queue) GiveUp(pick func(Holding) bool, from uint64) (n uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for h, m := range q.holdings {
		if !pick(h) {
			continue
		}
		var held envelope.Runs
		for r, s := range positions.Spans(envelope.Run{First: from, End: envelope.MaxPosition}, m) {
			n += r.Len()
			if s.Held() {
				held = held.Add(r.First, r.End)
			}
		}
		for _, r := range held {
			m.Set(r, envelope.NotHeld)
		}
	}
	q.changed = q.changed || n > 0
	return n
}

// GiveUpCopied is GiveUp for every forwarded record that still has its copy. The receiver may yet settle the others.
func (q *Queue) GiveUpCopied() uint64 {
	q.mu.Lock()
	from := q.progress.DroppedTo
	q.mu.Unlock()
	return q.GiveUp(func(Holding) bool { return true }, from)
}

// Missing reports whether any forwarded record must be sent again. See Resend.
func (q *Queue) Missing() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.count(envelope.State.Missing) > 0
}

// OneCopy returns how many forwarded records were dropped for room.
func (q *Queue) OneCopy() (n uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for r := range positions.Spans(envelope.Run{End: q.progress.DroppedTo}, q.layers()...) {
		n += r.Len()
	}
	return n
}

// Kept implements storage.Holder.
func (q *Queue) Kept() (queued, copies *positions.Bitmap) {
	queued = &positions.Bitmap{}
	copies = &positions.Bitmap{}
	q.addKept(queued, copies)
	return queued, copies
}

func (q *Queue) addKept(queued, copies *positions.Bitmap) {
	q.mu.Lock()
	defer q.mu.Unlock()
	queued.AddAll(q.again)
	if q.count(nil) == 0 {
		return
	}
	own := &positions.Bitmap{}
	for _, m := range q.holdings {
		m.AddTo(own)
	}
	own.RemoveBefore(q.progress.DroppedTo)
	copies.AddAll(own)
}

// forgetFarEnds drops what is noted of the ends in [from, to), but for those in keep, which may be nil.
func (q *Queue) forgetFarEnds(from, to uint64, keep *positions.Bitmap) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.site != nil && !q.site.passed.Empty() {
		still := q.site.passed.Clone()
		still.RemoveRun(envelope.Run{First: from, End: min(to, q.saved)}) // any later ones still tell storage
		if keep != nil {
			still.AddAll(keep)
		}
		before := q.site.passed.Len()
		q.site.passed.KeepOnly(still, 0)
		q.changed = q.changed || q.site.passed.Len() < before
	}
	var ended, gone envelope.Runs
	for r := range positions.Spans(envelope.Run{First: from, End: to}, q.farEnds) {
		ended = append(ended, r)
	}
	for p := range ended.All() {
		if keep == nil || !keep.Has(p) {
			gone = gone.Add(p, p+1)
		}
	}
	for _, r := range gone {
		q.farEnds.Set(r, envelope.Unsaid)
		q.changed = true
	}
}
