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

// A Sampler picks messages from beyond the window: the newest, and some that are evenly spread. Of a
// key it picks only the first, since the rest must wait for that. It is for one goroutine.
type Sampler struct {
	from queue.Cursor // where the next batch is to be read

	seed   maphash.Seed
	keys   []uint64 // a bit for each key since the window; keys that share one only lose their chance
	passes int

	stride, countdown   int
	spread, newest      []queue.Item
	spreadBytes, recent int
}

// A Source is a queue to sample.
type Source interface {
	Read(context.Context, queue.Read) (*queue.Batch, error)
}

// Sample returns a sample, in the queue's order, of about so many records that lie beyond the window.
// r reads from the window's end. It goes on from the last sample if that did not reach r's end.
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
	for i := range s.newest { // or each would keep its whole batch in memory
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
