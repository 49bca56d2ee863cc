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
	// roomWait outlasts a sender's first backoff, so that one refusal in a ring does not bring on the next.
	roomWait = 2 * time.Second
	roomPoll = 20 * time.Millisecond

	// A batch keeps its memory while it waits, so only a few small ones may. A larger one is refused at once,
	// and its sender then makes it smaller.
	maxWaiting      = 4
	maxWaitingBytes = 128 << 10
)

// ReceiveWhenRoom is Receive, but a node that forwards waits a moment for room before it refuses a batch.
//
// A refusal makes the sender back off for a second or more. A full node that is forwarding has room again within
// milliseconds. Without the wait, a full ring would stand idle for most of the time.
func (in *Intake) ReceiveWhenRoom(b *envelope.Batch, origin string) (envelope.Ack, error) {
	ack, err := in.Receive(b, origin)
	if !lacksRoom(err) || !in.mayWait(b) {
		return ack, err
	}
	waiting := in.waiting.Add(1)
	defer in.waiting.Add(-1)
	deadline := time.Now().Add(roomWait)
	for waiting <= maxWaiting && lacksRoom(err) && time.Now().Before(deadline) && !in.stopping.Load() {
		time.Sleep(roomPoll)
		ack, err = in.Receive(b, origin)
	}
	return ack, err
}

// StopWaiting has the batches that wait for room refused, so that the node can stop.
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
