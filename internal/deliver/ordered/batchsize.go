package ordered

import (
	"net/http"
	"time"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/transport"
)

const (
	firstBatchBytes = 64 << 10 // on the wire, at the start and after a failure
	maxGrowth       = 16
	ceilingFor      = 10 * time.Minute // after which a path that refused a size is tried again
	waryFor         = 10 * time.Second // after a 503, during which batches stay small
	leastWaryBytes  = 8 << 10

	// A stream has several batches under way, within a window of bytes.
	streamBatchBytes = 1 << 20
	firstWindow      = 1 << 20
	maxWindow        = 8 << 20
	maxUnderWay      = 256
	// fastestLink, in bytes a second, bounds the window by the round trip. More would only wait in memory.
	fastestLink = 128 << 20
)

// batchSize adapts batches to a link: they grow while they cross it quickly, and halve when they
// are refused for their size or for want of room, time out or are cut off.
// Those of a local sink have a fixed size.
type batchSize struct {
	bytes, count int
	window       int
	roundTrip    time.Duration // the shortest wait for an answer since the last failure

	adapts  bool
	most    int
	quick   time.Duration
	ceiling int // below the size of the last batch that was too large
	until   time.Time

	waryBytes int // half of the last batch that got a 503, within bounds
	waryUntil time.Time
}

func newBatchSize(s Settings) batchSize {
	if !s.Remote {
		return batchSize{bytes: s.BatchBytes, count: s.BatchCount}
	}
	b := batchSize{count: s.BatchCount, adapts: true, most: s.BatchBytes, quick: s.Timeout / 4}
	if s.Bandwidth > 0 {
		b.most = min(b.most, max(s.Bandwidth, 8<<10))
	}
	b.bytes = min(firstBatchBytes, b.most)
	b.window = min(firstWindow, 2*b.most)
	return b
}

// widest returns the most that the window may be.
func (b *batchSize) widest() int {
	return int(min(max(b.roundTrip.Seconds()*fastestLink, firstWindow), maxWindow))
}

// succeeded takes the time that a batch took by itself, and with its wait behind others. The window is
// kept to what crosses within a quarter of the timeout, or so.
func (b *batchSize) succeeded(sent *queue.Batch, took, waited time.Duration, now time.Time) {
	if b.roundTrip == 0 || waited < b.roundTrip {
		b.roundTrip = waited
	}
	if waited > 2*b.quick {
		b.window = max(b.window-sent.Size, 1)
	} else if sent.Full && waited <= b.quick {
		b.window = min(b.window+7*sent.Size, b.widest(), 2*b.most)
	}
	switch {
	case !b.adapts:
	case took > 2*b.quick:
		b.bytes = max(b.bytes/2, min(b.bytes, 8<<10))
	case sent.Full && took <= b.quick:
		// The next batch must not be slow, even if none of this one's time was latency.
		grown := b.bytes * int(min(2*b.quick/max(took, 1), maxGrowth))
		if now.Before(b.waryUntil) { // a receiver that is short of room would refuse a leap
			grown = min(grown, b.waryBytes)
		}
		b.bytes = min(max(grown, 1<<10), b.most)
		if now.Before(b.until) {
			b.bytes = min(b.bytes, b.ceiling)
		}
	}
}

func (b *batchSize) failed(sent *queue.Batch, how *transport.SendError, now time.Time) {
	b.window = min(b.window, firstWindow)
	b.roundTrip = 0
	if how.Status == http.StatusServiceUnavailable && sent.Count > 1 {
		b.waryBytes = min(max(sent.Size/2, leastWaryBytes), firstBatchBytes)
		b.waryUntil = now.Add(waryFor)
	}
	switch {
	case !b.adapts:
	case sent.Count == 0: // the path fails whatever the size
		b.until = time.Time{}
	case how.TooLarge && sent.Count > 1:
		b.bytes = min(b.bytes, sent.Size) / 2
		b.ceiling = b.bytes
		b.until = now.Add(ceilingFor)
	case (how.Shrink || how.Status == http.StatusServiceUnavailable) && !how.TooLarge && sent.Count > 1:
		b.bytes = min(b.bytes/2, sent.Size/2, firstBatchBytes)
	case !how.TooLarge:
		b.bytes = min(b.bytes, firstBatchBytes)
	}
}
