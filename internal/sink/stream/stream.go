// Package stream is the sink that adds each message to a Redis stream.
package stream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// streamScript adds a batch's entries to the stream and advances the lane's mark. It does so only if the position of
// the stored mark is in the range that the batch may follow. The script returns the mark that was stored before.
//
//	KEYS  the stream, the mark
//	ARGV  the lowest and the highest position to follow, the new mark, maxlen, then the entries
//	      (see streamArgs)
//
// Redis does not undo a script that fails. So the script begins with a SET that changes nothing: a server that is full
// or read-only, or that denies the command, fails there, before any entry is added. Redis does not check its memory
// again once a script has written. An XADD can still fail, as on a service that limits the size of a key. The script
// then deletes the entries that it has added, which no consumer has seen.
//
// Positions are compared as text of a fixed width, because Lua's numbers have only 53 bits.
const streamScript = `
local call, try, type, unpack, A, stream = redis.call, redis.pcall, type, unpack, ARGV, KEYS[1]
local mark = call('GET', KEYS[2]) or '` + noStreamMark + `'
local position = string.match(mark, '^(%d+):[0-9a-f]+$')
if not position or #position ~= 20 or #mark ~= 37 or position < A[1] or position > A[2] then return mark end
call('SET', KEYS[2], mark)

local i, n, ids, added = 5, #A, {}, 0
while i <= n do
  local topic, origin, time = A[i+2], A[i+3], A[i+4]
  local from, to = i + 5, i + 4 + A[i+1]
  local last = to + 2 * A[i]
  for k = to + 1, last, 2 do
    local id = try('XADD', stream, '*', 'id', A[k], 'topic', topic, 'origin', origin, 'time', time,
      'data', A[k+1], unpack(A, from, to))
    if type(id) == 'table' and id.err then
      for j = 1, added do call('XDEL', stream, ids[j]) end
      return id
    end
    added = added + 1
    ids[added] = id
  end
  i = last + 1
end

call('SET', KEYS[2], A[3])
if A[4] ~= '0' then call('XTRIM', stream, 'MAXLEN', A[4]) end
return mark`

const (
	entryBytes   = 128 // about how many bytes an entry takes on the wire, besides its payload
	maxDoublings = 10  // the most times that a send's timeout is doubled
)

// A Sink is a [sink.Batcher] that adds each message to a Redis stream exactly once. The lane's mark is in the same
// Redis, so a failure that loses entries also moves the mark back.
type Sink struct {
	client     redis.UniversalClient
	script     *redis.Script
	timeout    time.Duration
	bandwidth  int
	doublings  int // how many times the timeout is now doubled; it rises when a send of a single message times out
	name       string
	maxLen     uint64
	markPrefix string
	receiver   string
}

// New returns a sink for the stream that the query of rawURL names. The client must be connected to that URL, and the
// sink closes the client. The time limit of each call to Redis is the given timeout, plus the time that the call's
// bytes need at the given bandwidth. A bandwidth of zero means no limit.
func New(client redis.UniversalClient, rawURL string, timeout time.Duration, bandwidth int) (*Sink, error) {
	target, err := redisconn.Parse(rawURL)
	if err != nil {
		return nil, err
	}
	name, maxLen, err := target.Stream()
	if err != nil {
		return nil, err
	}
	if plain, ok := client.(*redis.Client); ok {
		// Turn off the client's own timeout. The deadline of each call's context limits the call instead.
		client = plain.WithTimeout(0)
	}
	return &Sink{
		client:     client,
		script:     redis.NewScript(streamScript),
		timeout:    timeout,
		bandwidth:  bandwidth,
		name:       name,
		maxLen:     maxLen,
		markPrefix: streamMarkPrefix(name),
		receiver:   sink.ReceiverID("stream", strconv.Itoa(target.Database()), name),
	}, nil
}

// Traits tells delivery that this sink is a Redis stream: it is remote, keeps a mark, and can lose what it has stored.
func (*Sink) Traits() sink.Traits {
	return sink.Traits{
		Kind:          "redis",
		Remote:        true,
		KeepsMark:     true,
		MayLose:       true,
		AddressPrefix: "redis-",
		BatchBytes:    sink.BatchBytes,
		BatchCount:    sink.BatchCount,
	}
}

// Close closes the client, which ends a send that is under way.
func (s *Sink) Close() error {
	if err := s.client.Close(); !errors.Is(err, redis.ErrClosed) {
		return err
	}
	return nil
}

// Send adds the batch's records to the Redis stream, if the batch continues from the lane's mark (see
// envelope.Batch.Follows). An empty batch only reads the mark.
//
// If go-redis loses a reply, it sends the batch again by itself. The answer is then the same as for any repeated batch:
// Taken is false, and Previous is the batch's own mark.
func (s *Sink) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	text, err := s.await(ctx, b, func(ctx context.Context) (string, error) { return s.exchange(ctx, b) })
	switch {
	case err == nil && !b.Empty():
		s.doublings = max(s.doublings-1, 0)
	case isTimeout(err) && len(b.Records) == 1:
		s.doublings = min(s.doublings+1, maxDoublings)
	}
	if err != nil {
		return envelope.Ack{}, s.explain(ctx, b, err)
	}

	previous, ok := parseStreamMark(text, b.To.Lane)
	if !ok {
		const advice = "redis stream: the key that matches relay:mark:*:%016x holds no mark: delete it"
		return envelope.Ack{}, fmt.Errorf(advice, b.To.Lane)
	}
	taken := len(b.Records) > 0 && b.Follows(s.receiver, previous)
	return envelope.Ack{Receiver: s.receiver, Previous: previous, Taken: taken}, nil
}

// explain turns a failure into an error that says what the sender should do. If Redis has refused or dropped the batch,
// for any reason, the error tells the sender to try a smaller batch.
func (s *Sink) explain(ctx context.Context, b *envelope.Batch, err error) *transport.SendError {
	failure := &transport.SendError{Err: fmt.Errorf("redis stream: %w", err)}
	switch op, _ := errors.AsType[*net.OpError](err); {
	case isTimeout(err):
		failure.Err = fmt.Errorf("redis stream: no answer within the destination's timeout: %w", err)
		failure.Shrink = true
	case b.Empty(), ctx.Err() != nil, op != nil && op.Op == "dial":
	default:
		failure.Shrink = true
		failure.TooLarge = s.tooLarge(ctx, b, err)
		if failure.TooLarge {
			failure.Err = fmt.Errorf("redis stream: Redis refuses a request of about %d bytes and takes smaller ones; "+
				"see its limits, such as proto-max-bulk-len: %w", requestSize(b), err)
		}
	}
	return failure
}

func isTimeout(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
}

func requestSize(b *envelope.Batch) (size int) {
	for i := range b.Records {
		size += len(b.Records[i].Data) + entryBytes
	}
	return size
}

// timeLimit returns how long a call with the batch may take. Redis gives no sign of progress. So the sender halves a
// batch that times out, and a single message gets twice as long after each timeout: 10 s, 20 s, 40 s, and so on, up to
// what the slowest network would need.
func (s *Sink) timeLimit(b *envelope.Batch) time.Duration {
	size := requestSize(b)
	slowest := s.timeout + time.Duration(size)*sink.SlowestByte
	return min(s.timeout<<s.doublings, slowest) + sink.TransferTime(size, s.bandwidth)
}

// await calls the given function, which makes a request to Redis, with the time limit for the batch b. When ctx ends,
// await returns at once, because go-redis obeys a deadline but not a cancellation. The batch may still reach Redis
// later. That is harmless: the mark in Redis prevents a batch from being added twice.
func (s *Sink) await(
	ctx context.Context,
	b *envelope.Batch,
	call func(context.Context) (string, error),
) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeLimit(b))
	defer cancel()
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = call(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// exchange offers the batch to Redis, and returns the mark that Redis had before the batch.
func (s *Sink) exchange(ctx context.Context, b *envelope.Batch) (string, error) {
	if len(b.Records) == 0 || !b.Admits(s.receiver) {
		text, err := s.client.Get(ctx, s.markKey(b)).Result()
		if errors.Is(err, redis.Nil) {
			return noStreamMark, nil
		}
		return text, err
	}
	args := streamArgs(s.fixedArgs(b.Acked[s.receiver], b.From, b.To), b.Records)
	return s.script.Run(ctx, s.client, s.keys(b), args...).Text()
}

func (s *Sink) markKey(b *envelope.Batch) string {
	return fmt.Sprintf("%s%016x", s.markPrefix, b.To.Lane)
}

func (s *Sink) keys(b *envelope.Batch) []string { return []string{s.name, s.markKey(b)} }

// fixedArgs returns the first four arguments of the Lua script streamScript. They come before the batch's entries.
func (s *Sink) fixedArgs(lowest, highest uint64, to envelope.Mark) []string {
	return []string{
		streamPosition(lowest),
		streamPosition(highest),
		formatStreamMark(to),
		strconv.FormatUint(s.maxLen, 10),
	}
}

// Check pings the server that holds the stream.
func (s *Sink) Check(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	server := s.client
	if cluster, ok := server.(*redis.ClusterClient); ok {
		server, err = cluster.MasterForKey(ctx, s.name)
		if err != nil {
			return err
		}
	}
	return server.Ping(ctx).Err()
}
