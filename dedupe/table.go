package dedupe

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"sort"
	"time"
)

const (
	chunkRows = 1024
	runRows   = 4096 // the most rows in one run (a group of consecutive rows, see the type run)

	rowCost = 42 // the bytes of memory for one claim: its row, and its share of the index
	runCost = 64
)

// A table is a queue of claims, oldest first, with an index by key. Each claim is one row. Rows are numbered in the
// order in which they are added. Neither the rows nor the index's entries hold a pointer, so the garbage collector
// never scans them.
type table struct {
	seed  maphash.Seed
	grain time.Duration // the longest time between the first and the last row of one run (see the type run)

	first, end uint64
	chunks     []*[chunkRows]row // the rows, in fixed-size arrays; chunks[0] holds the oldest row, number t.first
	runs       []run
	index      index
	warmed     uint32 // never used; table.warm adds to it so that the compiler does not remove its reads
}

type row struct {
	key         Key
	fingerprint [8]byte // the content hash; as a uint64 it would add padding to the row
	offset      uint32  // the claimed record's journal position, minus run.position of this row's run
}

// A run is a group of consecutive rows of the table. To save memory, it stores once the values that those rows share.
// All the rows of a run expire together, when the newest row does.
type run struct {
	first           uint64 // the number of the first row
	epoch, position uint64
	record          uint64 // the log record that holds the first row
	oldest, newest  time.Duration
}

func (t *table) empty() bool { return t.first == t.end }

// over reports whether the table takes more than limit bytes, or has more rows than the index can number.
func (t *table) over(limit int64) bool {
	rows := int64(t.end - t.first)
	return rows > 0 && (rows*rowCost+int64(len(t.runs))*runCost > limit || rows > math.MaxInt32)
}

func (t *table) row(n uint64) *row { return &t.chunks[n/chunkRows-t.first/chunkRows][n%chunkRows] }

// number returns the full number of a slot's row. The slot stores only the low 32 bits.
func (t *table) number(s slot) uint64 { return t.first + uint64(s.row-uint32(t.first)) }

// A lookup is a key's place in the index. It is valid until the table changes.
type lookup struct {
	shard *shard
	tag   uint32
	slot  *slot // the index's entry for the key; nil if the key is absent
}

func (t *table) find(key *Key) lookup {
	s, tag := t.index.shard(maphash.Bytes(t.seed, key[:]))
	for i := range s.matches(tag) {
		if t.row(t.number(s.slots[i])).key == *key {
			return lookup{s, tag, &s.slots[i]}
		}
	}
	return lookup{s, tag, nil}
}

// warmClaims is how many claims table.warm prefetches into the processor's cache at once.
const warmClaims = 32

// warm prefetches the index into the processor's cache: for each claim, it reads the slot at which the search for the
// claim's key will begin. The processor then fetches all those slots from memory together, and does not wait for each
// in turn.
func (t *table) warm(claims []Claim) {
	var homes [warmClaims]*slot
	for i := range claims {
		if s, tag := t.index.shard(maphash.Bytes(t.seed, claims[i].Key[:])); s.used > 0 {
			homes[i] = &s.slots[s.home(tag)]
		}
	}
	for _, home := range homes {
		if home != nil {
			t.warmed += home.tag
		}
	}
}

func (t *table) token(s slot) Token {
	n := t.number(s)
	r := &t.runs[sort.Search(len(t.runs), func(i int) bool { return t.runs[i].first > n })-1]
	row := t.row(n)
	return Token{r.epoch, r.position + uint64(row.offset), binary.LittleEndian.Uint64(row.fingerprint[:])}
}

// put adds a claim, and replaces any other claim to its key. record is the log record that holds the claim.
func (t *table) put(at lookup, c *Claim, now time.Duration, record uint64) {
	r := t.runFor(c.Token, now, record)
	r.newest = now
	if t.end/chunkRows-t.first/chunkRows == uint64(len(t.chunks)) {
		t.chunks = append(t.chunks, new([chunkRows]row))
	}
	row := t.row(t.end)
	row.key = c.Key
	row.offset = uint32(c.Token.Position - r.position)
	binary.LittleEndian.PutUint64(row.fingerprint[:], c.Token.Fingerprint)
	if at.slot != nil {
		at.slot.row = uint32(t.end)
	} else {
		at.shard.insert(slot{at.tag, uint32(t.end)})
	}
	t.end++
}

// runFor returns the run (a group of consecutive rows) to which a new row belongs. That is the last run if the row fits
// there. Otherwise runFor adds a new run.
func (t *table) runFor(token Token, now time.Duration, record uint64) *run {
	if len(t.runs) > 0 {
		r := &t.runs[len(t.runs)-1]
		if r.epoch == token.Epoch && token.Position-r.position <= math.MaxUint32 && now-r.oldest <= t.grain &&
			t.end-r.first < runRows {
			return r
		}
	}
	next := run{first: t.end, epoch: token.Epoch, position: token.Position, record: record, oldest: now}
	t.runs = append(t.runs, next)
	return &t.runs[len(t.runs)-1]
}

// unindex removes row number n from the index. It does nothing if the index already points to a later row with the same
// key.
func (t *table) unindex(n uint64) {
	s, tag := t.index.shard(maphash.Bytes(t.seed, t.row(n).key[:]))
	for i := range s.matches(tag) {
		if s.slots[i].row == uint32(n) {
			s.remove(i)
			return
		}
	}
}

// dropWhile drops rows, oldest first, and returns how many it dropped. It stops when condition is false for the run
// (the group of rows) that holds the oldest row.
func (t *table) dropWhile(condition func(*run) bool) uint64 {
	start := t.first
	for !t.empty() && condition(&t.runs[0]) {
		t.unindex(t.first)
		t.first++
		if t.first%chunkRows == 0 {
			t.chunks[0] = nil
			t.chunks = t.chunks[1:]
		}
		if t.empty() {
			t.runs = nil
		} else if len(t.runs) > 1 && t.runs[1].first == t.first {
			t.runs = t.runs[1:]
		}
	}
	return t.first - start
}

// truncate removes the rows whose number is end or higher. It does not restore the claims that those rows replaced.
func (t *table) truncate(end uint64) {
	for t.end > end {
		t.end--
		t.unindex(t.end)
		if last := len(t.runs) - 1; t.runs[last].first == t.end || t.empty() {
			t.runs = t.runs[:last]
		}
	}
}
