package batch

import (
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/history"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// writeHistory stores an attempt for each message of each call that a sink has made for a batch. It runs on a worker.
//
// A call of several messages that was refused is left out. It was only a step in the search for one bad message.
func writeHistory(dir *storage.Dir, destination string, b *queue.Batch, calls []sink.Call) {
	var attempts history.Batch
	for _, call := range calls {
		if call.Outcome == sink.Refused && call.Count > 1 {
			continue
		}
		a := history.Attempt{
			Attempt:     api.Attempt{Time: call.Time, Status: call.Status, Reply: call.Body},
			Destination: destination,
			Number:      call.Attempt,
		}
		if call.Err != nil {
			a.Error = call.Err.Error()
		}
		for i := call.First; i < call.First+call.Count; i++ {
			a.Message = &b.Records[i].Envelope
			a.Bytes = len(a.Message.Data)
			a.Exact = b.Homes[i] != routing.Nowhere
			a.Home = b.Records[i].Mark.Position
			if a.Exact {
				a.Home = b.Homes[i].Position()
			}
			attempts.Add(&a)
		}
	}
	if !attempts.Empty() {
		dir.AppendSpare(dir.History, attempts.Commit())
	}
}
