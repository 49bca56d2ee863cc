package parked

import (
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// counters has the counts and sizes (an account) of each destination that has a parked message. Every commit stores
// the counters in a note of the journal, so they are known even while the index is being rebuilt. The note has these
// fields, with numbers as uvarints:
//
//	the clock's tick, and the wall time then, in Unix microseconds
//	for each destination: the length of its name, the name, then the fields of its account
type counters map[string]account

// An account has the counts and sizes of one destination's parked messages, and the times at which they are next due.
type account struct {
	count   [states]uint64
	keyed   uint64
	payload uint64 // the payload bytes of the messages that are not dead letters
	dead    uint64 // the payload bytes of the dead letters
	stored  uint64 // the bytes that all the messages take in the journal

	nextRipe, nextRetry, nextFree, oldest tick
}

func (a *account) fields() []*uint64 {
	fields := []*uint64{&a.keyed, &a.payload, &a.stored, &a.nextRipe, &a.nextRetry, &a.oldest}
	for state := range a.count {
		fields = append(fields, &a.count[state])
	}
	return append(fields, &a.dead, &a.nextFree)
}

func (a *account) messages() (n uint64) {
	for _, count := range a.count {
		n += count
	}
	return n
}

func (a *account) summary(now reading) Summary {
	return Summary{
		Count:     a.count,
		Bytes:     a.payload,
		DeadBytes: a.dead,
		NextRipe:  now.time(a.nextRipe),
		NextRetry: now.time(a.nextRetry),
		NextFree:  now.time(a.nextFree),
		Oldest:    now.time(a.oldest),
	}
}

// total returns how many messages there are, how many of them are dead, and their bytes in the journal.
func (l counters) total() (messages, dead, stored uint64) {
	for _, a := range l {
		messages += a.messages()
		dead += a.count[Dead]
		stored += a.stored
	}
	return messages, dead, stored
}

func (l counters) destinations() []string { return slices.Sorted(maps.Keys(l)) }

func (l counters) encode(now reading) []byte {
	b := wire.Uints(nil, now.tick, uint64(now.wall.UnixMicro()))
	for name, a := range l {
		b = wire.Bytes(b, name)
		for _, field := range a.fields() {
			b = wire.Uints(b, *field)
		}
	}
	return b
}

func loadCounters(j *journal.Journal) (counters, reading) {
	l := counters{}
	r := wire.Reader{Rest: j.Note(notekey.ParkedCounters)}
	last := reading{r.Uint(), time.UnixMicro(int64(r.Uint()))}
	for r.More() {
		name := r.Text()
		a := account{}
		for _, field := range a.fields() {
			*field = r.Uint()
		}
		l[name] = a
	}
	return l, last
}
