package dispatch

import (
	"cmp"
	"context"
	"hash/maphash"
	"math"
	"slices"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/parked"
)

// A Sampler picks a few messages from the part of the backlog that does not fit in the dispatcher's memory. It picks
// the newest messages, and some that are evenly spread. Of each key it picks only the first message, since the later
// messages must wait for the first. Only one goroutine may use a Sampler.
type Sampler struct {
	from queue.Cursor // where the next batch is to be read

	seed maphash.Seed
	// keys is a bit set of the hashes of the message keys seen so far. If two keys have the same bit, the only harm is
	// that the second key is not sampled.
	keys   []uint64
	passes int

	stride, countdown   int
	spread, newest      []queue.Item
	spreadBytes, recent int
}

// A Source is a queue from which a Sampler reads.
type Source interface {
	Read(context.Context, queue.Read) (*queue.Batch, error)
}

// Sample picks a sample of the records that the dispatcher has not read, and returns it in the queue's order. unread is
// about how many such records there are. r.From is where the dispatcher's own reading has stopped. If the previous call
// stopped before r.To, this call continues from where that call stopped.
func (s *Sampler) Sample(ctx context.Context, q Source, r queue.Read, unread uint64) ([]queue.Item, error) {
	s.begin(r.From, unread)
	count := 0
	bytes := 0
	for count < sampleRecords && bytes < sampleRead && s.from.Position < r.To {
		r.From = s.from
		b, err := q.Read(ctx, r)
		if err != nil {
			return nil, err
		}
		s.add(b)
		count += max(b.Count, ReadCount/8)
		bytes += b.Size
	}
	return s.end(s.from.Position >= r.To), nil
}

func (s *Sampler) begin(window queue.Cursor, unread uint64) {
	if s.keys == nil || s.from.Position < window.Position {
		s.from = window
		s.seed = maphash.MakeSeed()
		s.keys = make([]uint64, 1<<16)
	}
	s.passes++
	_, phase := math.Modf(float64(s.passes) * math.Phi)
	s.stride = int(min(unread, sampleRecords))/sampleSpread + 1
	s.countdown = int(phase * float64(s.stride))
	s.spread = nil
	s.newest = nil
	s.spreadBytes = 0
	s.recent = 0
}

func (s *Sampler) add(b *queue.Batch) {
	for i := range b.Items {
		item := &b.Items[i]
		s.countdown--
		if !s.firstOfKey(item) {
			continue
		}
		if s.countdown < 0 && s.spreadBytes+len(item.Data) <= sampleBytes {
			s.spread = append(s.spread, clone(item))
			s.spreadBytes += len(item.Data)
			s.countdown = s.stride - 1
			continue
		}
		s.newest = append(s.newest, *item)
		s.recent += len(item.Data)
		for len(s.newest) > sampleNewest || (len(s.newest) > 1 && s.recent > sampleBytes) {
			s.recent -= len(s.newest[0].Data)
			s.newest[0] = queue.Item{}
			s.newest = s.newest[1:]
		}
	}
	for i := range s.newest { // copy the items, or each item would keep its whole batch in memory
		if s.newest[i].At.Position >= b.From.Position {
			s.newest[i] = clone(&s.newest[i])
		}
	}
	s.from = b.End
}

func clone(item *queue.Item) queue.Item {
	c := *item
	c.Envelope = item.Clone()
	return c
}

func (s *Sampler) firstOfKey(item *queue.Item) bool {
	if item.Key == "" {
		return true
	}
	bit := maphash.Comparable(s.seed, parked.Key{Origin: item.Origin, Key: item.Key}) % uint64(64*len(s.keys))
	seen := s.keys[bit/64]&(1<<(bit%64)) != 0
	s.keys[bit/64] |= 1 << (bit % 64)
	return !seen
}

func (s *Sampler) end(reachedEnd bool) []queue.Item {
	items := slices.Concat(s.spread, s.newest)
	slices.SortFunc(items, func(a, b queue.Item) int { return cmp.Compare(a.At.Position, b.At.Position) })
	s.spread = nil
	s.newest = nil
	if reachedEnd {
		s.keys = nil
	}
	return items
}
