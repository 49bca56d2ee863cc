package webhook

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// The formats of a batch's body.
const (
	Lines    = "lines"    // a line of JSON for each message, as in a file sink
	Array    = "array"    // a JSON array of those objects
	Payloads = "payloads" // each payload, followed by a newline
)

// Batching says how many messages go in one call, and in what form.
type Batching struct {
	Max    int // the most messages
	Bytes  int // the largest body; a call with one message may be larger
	Format string
}

// A Batcher is a [sink.Batcher] that sends many messages in each HTTP request, and one request at a time. It keeps no
// mark, so a message can arrive twice after a crash.
//
// One batch can take several calls, as when the Batcher searches for a message that the webhook refuses. If such a
// batch ends early and is offered again, the Batcher passes over the messages that the webhook already has.
type Batcher struct {
	hook     *Sink
	batching Batching
	size     callSize

	// These are the positions of messages' marks.
	deliveredTo uint64 // the last message that the webhook has taken
	// failedTo is the last message of the latest call that failed. The next call ends there too, so that it has the
	// same Idempotency-Key although newer messages wait.
	failedTo uint64

	failures int // how many calls in a row have failed
	calls    []sink.Call
}

// NewBatcher returns a sink that sends batches through a webhook.
func NewBatcher(hook *Sink, batching Batching) *Batcher {
	return &Batcher{hook: hook, batching: batching, size: callSize{count: batching.Max, most: batching.Max}}
}

// Traits tells delivery that this sink is a webhook that takes batches of the configured size.
func (b *Batcher) Traits() sink.Traits {
	traits := b.hook.Traits()
	traits.FixedBatches = true
	traits.KeepsHistory = true
	traits.BatchBytes = b.batching.Bytes
	traits.BatchCount = b.batching.Max
	return traits
}

// Check tests the connection, as Sink.Check does.
func (b *Batcher) Check(ctx context.Context) error { return b.hook.Check(ctx) }

// Close closes the webhook's connections.
func (b *Batcher) Close() error { return b.hook.Close() }

// Calls returns the calls that the latest Send made. It implements sink.Historian.
func (b *Batcher) Calls() []sink.Call { return b.calls }

var errOwnTarget = errors.New("it asks for a method or a path of its own, which a webhook with `batch` cannot give it")

// Send delivers the batch's messages in order, until one is refused or a call fails.
func (b *Batcher) Send(ctx context.Context, batch *envelope.Batch) (envelope.Ack, error) {
	b.calls = nil
	if batch.Empty() {
		return envelope.Ack{}, b.Check(ctx)
	}
	records := batch.Records
	next := 0
	for next < len(records) && records[next].Mark.Position <= b.deliveredTo {
		next++
	}
	for next < len(records) {
		if hasOwnTarget(&records[next].Envelope) {
			return envelope.Ack{}, &sink.Rejection{Index: next, Reason: api.Refused, Err: errOwnTarget}
		}
		count, reply := b.call(ctx, records, next)
		last := records[next+count-1].Mark.Position
		if reply.Outcome == sink.Down || reply.Outcome == sink.Failed {
			return envelope.Ack{}, b.failed(reply, count, last)
		}

		b.failures = 0
		b.failedTo = 0
		switch {
		case reply.Outcome == sink.Delivered:
			b.deliveredTo = last
			b.size.delivered(last)
			next += count
		case count > 1:
			b.size.refused(count, last, reply.Status == http.StatusRequestEntityTooLarge)
		default:
			b.size.found()
			return envelope.Ack{}, &sink.Rejection{Index: next, Reason: api.Refused, Err: reply.Err, Reply: reply.Body}
		}
	}
	return envelope.Ack{Taken: true}, nil
}

func hasOwnTarget(e *envelope.Envelope) bool {
	return e.Path != "" || e.Method != "" && e.Method != http.MethodPost
}

// failed records a call that is to be tried again later, and returns the error for Send.
func (b *Batcher) failed(reply sink.Reply, count int, last uint64) error {
	b.failures++
	b.failedTo = last
	// After one timeout, repeat the same call, which the webhook may have taken. After another, suspect its size.
	if reply.Outcome == sink.Failed && errors.Is(reply.Err, errNoProgress) && b.failures > 1 {
		b.size.refused(count, last, true)
	}
	return &transport.SendError{Err: reply.Err, RetryAfter: reply.RetryAfter}
}

// call sends the record at an index, together with as many of the next records as fit. It returns how many it sent.
func (b *Batcher) call(ctx context.Context, records []envelope.Record, first int) (count int, reply sink.Reply) {
	rest := records[first:]
	count = 1
	for count < min(len(rest), b.size.count) && !hasOwnTarget(&rest[count].Envelope) &&
		rest[count-1].Mark.Position != b.failedTo {
		count++
	}
	body, count := b.batching.encode(rest[:count])
	key := batchKey(rest[:count])
	contentType := b.batching.contentType(rest[:count])

	attempt := b.failures + 1
	header := func() http.Header {
		h := http.Header{
			"User-Agent":      {"relay"},
			"Content-Type":    {contentType},
			"Relay-Attempt":   {strconv.Itoa(attempt)},
			"Idempotency-Key": {key},
		}
		return b.hook.finishHeader(h, key, body)
	}
	reply = b.hook.send(ctx, &envelope.Envelope{Data: body}, b.hook.url, header, attempt)
	if reply.Outcome == sink.Delivered || ctx.Err() == nil {
		b.calls = append(
			b.calls,
			sink.Call{First: first, Count: count, Attempt: attempt, Time: time.Now(), Reply: reply},
		)
	}
	return count, reply
}

// batchKey returns the Idempotency-Key of a call, which is made from the keys of all its messages, in order.
func batchKey(records []envelope.Record) string {
	hash := sha256.New()
	for i := range records {
		key := idempotencyDigest(&records[i].Envelope)
		hash.Write(key[:])
	}
	return hex.EncodeToString(hash.Sum(nil)[:keyBytes])
}
