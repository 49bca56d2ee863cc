package ordered

import (
	"net/http"
	"time"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/transport"
)

const (
	firstBatchBytes = 64 << 10         // a batch's size on the wire, at the start and after a failure
	maxGrowth       = 16               // the largest factor by which the size grows in one step
	ceilingFor      = 10 * time.Minute // how long batches stay below a size that was refused as too large
	waryFor         = 10 * time.Second // how long batches stay small after a 503
	leastWaryBytes  = 8 << 10

	// A stream may have several unanswered batches at once. The window is the most bytes that those batches may have
	// together.
	streamBatchBytes = 1 << 20
	firstWindow      = 1 << 20
	maxWindow        = 8 << 20
	maxUnderWay      = 256
	// fastestLink is the highest network speed that is planned for, in bytes a second. It limits the window (the bytes
	// of unanswered batches) to what such a network carries in one round trip: 128 MiB/s and 20 ms give about 2.6 MiB.
	// More bytes would only wait in memory.
	fastestLink = 128 << 20
)

// batchSize adapts the size of batches to the network. The size grows while batches are answered quickly. It halves
// when a batch is refused for its size or for lack of room, times out, or is cut off. The batches of a local sink have
// a fixed size.
type batchSize struct {
	bytes, count int           // the limits of the next batch
	window       int           // the most bytes of unanswered batches on a stream
	roundTrip    time.Duration // the shortest wait for an answer since the last failure
	steady       int64         // the bytes that have crossed since the last failure
	message      int           // the average size of the last batch's messages

	adapts bool          // set if the sink is remote; only then does the batch size change
	most   int           // the upper limit of a batch's size, in bytes
	quick  time.Duration // a batch that is answered within this time lets the size grow

	ceiling int       // a temporary limit on a batch's bytes, after a batch was refused as too large
	until   time.Time // when the temporary limit after a batch that was too large ends

	waryBytes int       // after a 503, batches grow only to this size: about half of the refused batch
	waryUntil time.Time // when the limit on the batch size after a 503 ends
}

func newBatchSize(s Settings) batchSize {
	if !s.Remote || s.FixedBatches {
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

// widest returns the upper limit of the window, which is the bytes of unanswered batches that a stream may have.
func (b *batchSize) widest() int {
	return int(min(max(b.roundTrip.Seconds()*fastestLink, firstWindow, float64(b.forLargeMessages())), maxWindow))
}

// forLargeMessages returns a window that holds 16 messages of the present size, or less soon after a failure.
//
// The receiver syncs each batch, so a batch with one part of a file is slow. But a cut wastes the batch that is
// crossing.
// So this window is at most a sixteenth of what has crossed since the last failure.
func (b *batchSize) forLargeMessages() int {
	return int(min(16*int64(b.message), b.steady/16, maxWindow/2))
}

// onStream returns the most bytes of the next batch on a stream.
func (b *batchSize) onStream() int {
	return min(b.bytes, max(streamBatchBytes, b.forLargeMessages()/2), b.widest()/2)
}

// succeeded adapts the sizes after the receiver has taken a batch. took is the time for this batch alone, and waited
// also includes the batch's wait behind other batches. The window (the limit on unanswered bytes) stays near what the
// network carries in a quarter of the timeout.
func (b *batchSize) succeeded(sent *queue.Batch, took, waited time.Duration, now time.Time) {
	b.steady += int64(sent.Size)
	if sent.Count > 0 {
		b.message = sent.Size / sent.Count
	}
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
		// Limit the growth so that the next batch takes at most half of the timeout, assuming that time is proportional
		// to size. With a timeout of 20 s, a batch that took 2 s lets the size grow 5 times.
		grown := b.bytes * int(min(2*b.quick/max(took, 1), maxGrowth))
		if now.Before(b.waryUntil) { // a receiver that is short of room would refuse a much larger batch
			grown = min(grown, b.waryBytes)
		}
		b.bytes = min(max(grown, 1<<10), b.most)
		if now.Before(b.until) {
			b.bytes = min(b.bytes, b.ceiling)
		}
	}
}

// failed adapts the sizes after a send has failed.
func (b *batchSize) failed(sent *queue.Batch, how *transport.SendError, now time.Time) {
	b.window = min(b.window, firstWindow)
	b.roundTrip = 0
	b.steady = 0
	if how.Status == http.StatusServiceUnavailable && sent.Count > 1 {
		b.waryBytes = min(max(sent.Size/2, leastWaryBytes), firstBatchBytes)
		b.waryUntil = now.Add(waryFor)
	}
	switch {
	case !b.adapts:
	case sent.Count == 0: // even an empty batch fails, so size was not the cause: stop limiting it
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
