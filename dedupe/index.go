package dedupe

import "iter"

// An index finds a table's rows by the hashes of their keys. It consists of many small hash tables with open
// addressing, called shards. Each shard is resized on its own, by about a quarter, so that memory follows the
// number of keys closely.
type index [256]shard

// A slot is an entry of the index, and points to one row of the table. tag holds 32 bits of the key's hash, so that the
// slot can be moved in a resize without reading the row. A slot whose tag is zero is empty.
type slot struct{ tag, row uint32 }

type shard struct {
	slots []slot
	used  int
}

func (x *index) shard(hash uint64) (s *shard, tag uint32) {
	return &x[hash>>56], uint32(hash) | 1
}

func (s *shard) home(tag uint32) int { return int(uint64(tag) * uint64(len(s.slots)) >> 32) }

func (s *shard) after(i int) int {
	i++
	if i < len(s.slots) {
		return i
	}
	return 0
}

// matches yields the indexes of the slots that have the given tag.
func (s *shard) matches(tag uint32) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := s.home(tag); s.used > 0 && s.slots[i].tag != 0; i = s.after(i) {
			if s.slots[i].tag == tag && !yield(i) {
				return
			}
		}
	}
}

func (s *shard) insert(entry slot) {
	s.used++
	if 5*s.used > 4*len(s.slots) {
		s.resize()
	}
	s.place(entry)
}

func (s *shard) place(entry slot) {
	i := s.home(entry.tag)
	for s.slots[i].tag != 0 {
		i = s.after(i)
	}
	s.slots[i] = entry
}

// remove empties the slot at index hole. A search stops at an empty slot, so remove also moves back each later slot
// that a search would no longer reach.
func (s *shard) remove(hole int) {
	for i := s.after(hole); s.slots[i].tag != 0; i = s.after(i) {
		if s.distance(s.home(s.slots[i].tag), i) >= s.distance(hole, i) {
			s.slots[hole] = s.slots[i]
			hole = i
		}
	}
	s.slots[hole] = slot{}
	s.used--
	if 2*s.used+minSlots < len(s.slots) {
		s.resize()
	}
}

func (s *shard) distance(from, to int) int {
	if to < from {
		return to - from + len(s.slots)
	}
	return to - from
}

const minSlots = 8

// resize reallocates the shard's slots so that 64% of them are used. It is called again when more than 80% are used, or
// fewer than about 50%.
func (s *shard) resize() {
	old := s.slots
	s.slots = make([]slot, max(s.used*25/16, minSlots))
	for _, entry := range old {
		if entry.tag != 0 {
			s.place(entry)
		}
	}
}
