package parked

import (
	"iter"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked/btree"
)

// An index finds messages in the journal, and holds nothing that the journal does not. Once its
// file has an error, its answers mean nothing.
type index struct {
	file   *btree.File
	slots  *btree.Tree // ref: the rest of the slot
	lists  *btree.Tree // destination, list, rank, ref
	queues *btree.Tree // queue (two words), ref

	accounts map[uint64]*namedAccount // by destination
}

type namedAccount struct {
	name string
	account
}

// indexVersion changes with the shape or the meaning of any row.
const indexVersion = 2

// A list is some of a destination's messages, in order of a rank and then of Ref. Each State is
// also the list of the messages in it, ranked by Home.
type list = State

const (
	ripening  list = states + iota // the delayed and the contested, by due time
	retryable                      // the retrying ones that head their key's queue, or are in none, by due time
	free                           // those that were behind their key and now head its queue, by how long they have waited
)

func newIndex(path string, cacheBytes int) *index {
	f := btree.New(path, cacheBytes)
	return &index{f, f.Tree(1, slotWords-1), f.Tree(4, 0), f.Tree(3, 0), map[uint64]*namedAccount{}}
}

// slot returns a message's slot, or the zero slot.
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

// walk yields the ranks and refs on a list, from a rank and a ref on.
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

// first returns the front of a list, or zeros.
func (x *index) first(destination uint64, l list) (rank, ref uint64) {
	for rank, ref := range x.walk(destination, l, 0, 0) {
		return rank, ref
	}
	return 0, 0
}

// next returns the ref that follows another in a queue, or zero. The head follows zero.
func (x *index) next(q queueID, after uint64) uint64 {
	if row := x.queues.Seek(q[0], q[1], after+1); row != nil && queueID(row) == q {
		return row[2]
	}
	return 0
}

// An edit is what one record did to the index.
type edit struct{ before, after slot }

// apply makes the index follow a block's i'th record.
func (x *index) apply(b *block, i int) edit {
	r := &b.records[i]
	before := x.slot(r.Ref)
	after := before
	switch {
	case b.kind == kindPut:
		after = slot{ref: r.Ref, share: b.share(), standing: standing{
			destination: x.enroll(r.Destination), queue: queueOf(r.Destination, Key{r.Origin, r.Key}),
			since: r.since, home: r.Home, claim: r.Claim, size: uint64(len(r.Data)),
		}}
		fallthrough
	case b.kind == kindUpdate && before.ref != 0:
		after.state = r.State
		after.keyed = r.Keyed
		after.due = r.due
		after.locate(b.kind, b.entry.Place)
	default:
		after = slot{}
	}
	x.replace(&before, &after)
	return edit{before, after}
}

// locate notes where a block that has been applied went in the journal.
func (x *index) locate(b *block, at journal.Place) {
	for i := range b.records {
		if s := x.slot(b.records[i].Ref); s.ref != 0 {
			s.locate(b.kind, at)
			x.putSlot(&s)
		}
	}
}

// enroll sees to it that a destination has an account.
func (x *index) enroll(name string) uint64 {
	id := destinationID(name)
	if x.accounts[id] == nil {
		x.accounts[id] = &namedAccount{name: name}
	}
	return id
}

// replace puts one slot of a message in place of another. Either may be zero.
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

// setListed puts a message on its lists and in its queue, or takes it off them.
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
	if head := x.next(s.queue, 0); head == 0 || head >= s.ref { // it takes the lead, or hands it on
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

// counters returns the accounts as they stand.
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
		for state := Contested; state < Dead; state++ { // a delay that was asked for is not lateness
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
