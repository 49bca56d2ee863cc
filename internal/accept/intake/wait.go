package intake

import (
	"errors"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

const (
	// roomWait is how long a batch from a link waits for room before it is refused. It is longer than a sender's first
	// backoff. Otherwise, where relays forward to each other in a ring, one relay's refusal would make the relay before
	// it refuse too.
	roomWait = 2 * time.Second

	// roomPoll is how often a batch that waits for room checks whether the node has made any progress. After progress,
	// the node tries to store the batch again. Such a try is costly, because the batch is unpacked and packed again. So
	// without progress the node tries only at the interval roomRetry, in case the volume has more free space.
	roomPoll  = 20 * time.Millisecond
	roomRetry = time.Second

	// A batch stays in memory while it waits, so only a few small batches may wait. A larger batch is refused at once,
	// and its sender then sends a smaller batch.
	maxWaiting      = 4
	maxWaitingBytes = 128 << 10
)

// ReceiveWhenRoom is like Receive, but a node that forwards to other relays waits briefly for room before it refuses a
// batch.
//
// A refusal makes the sender back off for a second or more. But a full node that is forwarding has room again within
// milliseconds. Without the wait, full relays that send to each other in a ring would be idle most of the time.
func (in *Intake) ReceiveWhenRoom(b *envelope.Batch, origin string) (envelope.Ack, error) {
	tried := in.progress()
	ack, err := in.Receive(b, origin)
	if !lacksRoom(err) || !in.mayWait(b) {
		return ack, err
	}
	waiting := in.waiting.Add(1)
	defer in.waiting.Add(-1)
	deadline := time.Now().Add(roomWait)
	triedAt := time.Now()
	for waiting <= maxWaiting && lacksRoom(err) && time.Now().Before(deadline) && !in.stopping.Load() {
		time.Sleep(roomPoll)
		if now := in.progress(); now != tried || time.Since(triedAt) >= roomRetry {
			tried = now
			triedAt = time.Now()
			ack, err = in.Receive(b, origin)
		}
	}
	return ack, err
}

// A progress is a value that changes whenever the node has done something that may have made room.
type progress struct {
	stored  storage.Version
	answers uint64
}

func (in *Intake) progress() progress { return progress{in.dir.Version(), in.answers.Load()} }

// StopWaiting refuses the batches that are waiting for room, so that the node can stop.
func (in *Intake) StopWaiting() { in.stopping.Store(true) }

func (in *Intake) mayWait(b *envelope.Batch) bool {
	bytes := 0
	for _, block := range b.Blocks {
		bytes += len(block)
	}
	forwards := slices.ContainsFunc(in.Table(), func(r routing.Rule) bool { return !r.Sink })
	return forwards && bytes <= maxWaitingBytes
}

func lacksRoom(err error) bool {
	return errors.Is(err, storage.ErrFull) || errors.Is(err, ErrBacklog)
}
