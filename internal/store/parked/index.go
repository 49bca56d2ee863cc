package parked

import (
	"iter"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked/btree"
)

// An index finds messages in the journal. Everything in it can be rebuilt from the
// journal. Once its file has an error, its answers must not be used.
type index struct {
	file   *btree.File
	slots  *btree.Tree // the data about each parked message, keyed by the message's id (Ref)
	lists  *btree.Tree // the sorted lists of messages; a row is a destination, a list, a rank and a Ref
	queues *btree.Tree // the order of each key's messages; a row is a queueID (two words) and a Ref

	accounts map[uint64]*namedAccount // each destination's counts and sizes, keyed by destinationID
}

type namedAccount struct {
	name string
	account
}

// indexVersion is the version of the index file's format. Increase it whenever the layout or the meaning of any row
// changes, so that an index saved by older code is rebuilt.
const indexVersion = 3

// A list names a subset of one destination's messages that the index keeps sorted. The messages are sorted by a number,
// their rank, and then by Ref. Each State is also a list: it has the messages in that state, with Message.Home as the
// rank.
type list = State

const (
	// ripening lists the parked messages that are delayed, or wait for another node's claim. It is sorted by due time.
	ripening list = states + iota
	// retryable lists the Retrying messages that do not wait for an earlier message with their key. It is sorted by due
	// time.
	retryable
	// free lists the messages that were parked behind an earlier message with their key, and no longer wait for it. The
	// message that has waited longest is first.
	free
)

func newIndex(path string, cacheBytes int) *index {
	f := btree.New(path, cacheBytes)
	return &index{f, f.Tree(1, slotWords-1), f.Tree(4, 0), f.Tree(3, 0), map[uint64]*namedAccount{}}
}

// slot returns the index's data about the message with a Ref, or the zero slot if there is no such message.
func (x *index) slot(ref uint64) slot {
	if row := x.slots.Seek(ref); row != nil && row[0] == ref {
		return slotOf(row)
	}
	return slot{}
}

func (x *index) putSlot(s *slot) {
	row := s.row()
	x.slots.Put(row[:]...)
}

// walk yields the rank (the number that a list is sorted by) and the Ref of each message on a list. It starts at the
// given rank and ref.
func (x *index) walk(destination uint64, l list, rank, ref uint64) iter.Seq2[uint64, uint64] {
	return func(yield func(rank, ref uint64) bool) {
		rank := rank
		ref := ref
		for ; ; ref++ {
			row := x.lists.Seek(destination, uint64(l), rank, ref)
			if row == nil || row[0] != destination || row[1] != uint64(l) {
				return
			}
			rank = row[2]
			ref = row[3]
			if !yield(rank, ref) {
				return
			}
		}
	}
}

// first returns the rank (the number that a list is sorted by) and the Ref of the first message on a list. It returns
// zeros if the list is empty.
func (x *index) first(destination uint64, l list) (rank, ref uint64) {
	for rank, ref := range x.walk(destination, l, 0, 0) {
		return rank, ref
	}
	return 0, 0
}

// next returns the id (Ref) of the parked message that follows the given id, among the messages of one key. It returns
// zero if there is none. The id zero gives the key's first message.
func (x *index) next(q queueID, after uint64) uint64 {
	if row := x.queues.Seek(q[0], q[1], after+1); row != nil && queueID(row) == q {
		return row[2]
	}
	return 0
}

// An edit is the index's data about one message, before and after a record was applied. It is kept so that the change
// can be undone.
type edit struct{ before, after slot }

// apply updates the index with record i of a block.
func (x *index) apply(b *block, i int) edit {
	r := &b.records[i]
	before := x.slot(r.Message.Ref)
	after := before
	switch {
	case b.kind == kindPut:
		after = slot{ref: r.Message.Ref, share: b.share(i), standing: standing{
			destination: x.enroll(r.Message.Destination),
			queue:       queueOf(r.Message.Destination, Key{r.Message.Origin, r.Message.Key}),
			since:       r.since,
			home:        uint64(r.Message.Home),
			claim:       uint64(r.Message.Claim),
			size:        uint64(len(r.Message.Data)),
		}}
		fallthrough
	case b.kind == kindUpdate && before.ref != 0:
		after.state = r.Message.State
		after.keyed = r.Message.Keyed
		after.due = r.due
		after.locate(b.kind, b.entry.Place)
	default:
		after = slot{}
	}
	x.replace(&before, &after)
	return edit{before, after}
}

// locate records in the index where the journal has stored a block, for each message in the block. Call it only after
// the block's records have been applied to the index.
func (x *index) locate(b *block, at journal.Place) {
	for i := range b.records {
		if s := x.slot(b.records[i].Message.Ref); s.ref != 0 {
			s.locate(b.kind, at)
			x.putSlot(&s)
		}
	}
}

// enroll returns a destination's id, and adds the destination to x.accounts if it is not there yet.
func (x *index) enroll(name string) uint64 {
	id := destinationID(name)
	if x.accounts[id] == nil {
		x.accounts[id] = &namedAccount{name: name}
	}
	return id
}

// replace changes a message's slot in the index from its old value (before) to its new value (after), and updates the
// lists and the counts. If the old value is zero, the message is added. If the new value is zero, it is removed.
func (x *index) replace(before, after *slot) {
	relist := before.standing != after.standing
	if before.ref != 0 {
		x.count(before, minusOne)
		if relist {
			x.setListed(before, false)
		}
	}
	if after.ref == 0 {
		x.slots.Delete(before.ref)
		return
	}
	x.putSlot(after)
	x.count(after, 1)
	if relist {
		x.setListed(after, true)
	}
}

const minusOne = ^uint64(0)

func (x *index) count(s *slot, sign uint64) {
	a := x.accounts[s.destination]
	a.count[s.state] += sign
	a.keyed += flag(sign, s.keyed)
	a.payload += flag(sign*s.size, s.state != Dead)
	a.dead += flag(sign*s.size, s.state == Dead)
	a.stored += sign * s.share
}

// setListed adds a message to the index's lists and to its key's queue if on is true. If on is false, it removes the
// message from them.
func (x *index) setListed(s *slot, on bool) {
	x.setOn(s.state, s.home, s, on)
	if s.state == Delayed || s.state == Contested {
		x.setOn(ripening, s.due, s, on)
	}
	if !s.keyed {
		x.setCallable(s, on)
		return
	}
	setRow(x.queues, on, s.queue[0], s.queue[1], s.ref)
	if head := x.next(s.queue, 0); head == 0 || head >= s.ref {
		// Only the first parked message of a key may be delivered. If this message is added as the first, the message
		// after it may no longer be delivered. If this message was the first and is removed, the message after it now
		// may be.
		x.setCallable(s, on)
		if ref := x.next(s.queue, s.ref); ref != 0 {
			follower := x.slot(ref)
			x.setCallable(&follower, !on)
		}
	}
}

func (x *index) setCallable(s *slot, on bool) {
	if l, at := s.ready(); at != 0 {
		x.setOn(l, at, s, on)
	}
}

func (x *index) setOn(l list, rank uint64, s *slot, on bool) {
	setRow(x.lists, on, s.destination, uint64(l), rank, s.ref)
}

func setRow(t *btree.Tree, present bool, row ...uint64) {
	if present {
		t.Put(row...)
	} else {
		t.Delete(row...)
	}
}

// counters returns a copy of the current counts and due times of each destination that has parked messages.
func (x *index) counters() counters {
	l := counters{}
	for id, named := range x.accounts {
		a := named.account
		if a.messages() == 0 {
			continue
		}
		a.nextRipe, _ = x.first(id, ripening)
		a.nextRetry, _ = x.first(id, retryable)
		a.nextFree, _ = x.first(id, free)
		a.oldest = 0
		// Find the oldest waiting message. Leave out the state Delayed, because a delay that was asked for does not
		// make a message late.
		for state := Contested; state < Dead; state++ {
			if _, ref := x.first(id, state); ref != 0 {
				if since := x.slot(ref).since; a.oldest == 0 || since < a.oldest {
					a.oldest = since
				}
			}
		}
		l[named.name] = a
	}
	return l
}
