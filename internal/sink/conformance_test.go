package sink_test

import (
	"context"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/testkit/pgtest"
	"github.com/relay/relay/internal/testkit/redistest"
	"github.com/relay/relay/transport"
)

const (
	password = "s3cret-word"
	patience = time.Minute
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// A subject is one kind of sink, together with the file or server that the sink writes to.
type subject struct {
	open    func(transport.DialFunc) sink.Sink // opens a new sink; every sink writes to the same file or server
	arrived func() []string                    // returns the ids that the file or server has got, in order
	lose    func()                             // makes the server lose all its data; needed if Traits.MayLose is set
}

// subjects lists every kind of sink that the conformance test checks. A sink's traits decide which rules apply to the
// sink.
var subjects = map[string]func(*testing.T) subject{
	"relay":              linkSubject,
	"webhook":            webhookSubject,
	"webhook with batch": batchedWebhookSubject,
	"redis":              streamSubject,
	"file":               fileSubject,
	"dir":                folderSubject,
	"stdout":             stdoutSubject,
	"postgres":           tableSubject,
	"mqtt":               brokerSubject,
	"mqtt 3.1.1":         oldBrokerSubject,
}

var rules = []struct {
	name    string
	applies func(sink.Sink) bool
	check   func(*trial)
}{
	{"delivers in order", always, deliversInOrder},
	{"closes twice", always, closesTwice},
	{"takes the largest batch", isBatcher, takesTheLargestBatch},
	{"stores nothing for an empty batch", isBatcher, storesNothingForAnEmptyBatch},
	{"takes a batch once", func(s sink.Sink) bool { return s.Traits().KeepsMark }, takesABatchOnce},
	{"shows a loss", func(s sink.Sink) bool { return s.Traits().MayLose }, showsALoss},
	{"refuses a batch for others", func(s sink.Sink) bool { return s.Traits().MayLose }, refusesABatchForOthers},
	{"reports an outage and its end", func(s sink.Sink) bool { return s.Traits().Remote }, reportsAnOutage},
	{"ends a cancelled send", func(s sink.Sink) bool { return s.Traits().Remote }, endsACancelledSend},
	{"lets calls finish after Close", func(s sink.Sink) bool { return !isBatcher(s) }, letsCallsFinish},
}

func always(sink.Sink) bool { return true }

func isBatcher(s sink.Sink) bool {
	_, ok := s.(sink.Batcher)
	return ok
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for kind, start := range subjects {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			sample := start(t).open(new(net.Dialer).DialContext)
			defer sample.Close()
			_, isCaller := sample.(sink.Caller)
			require.NotEqual(t, isCaller, isBatcher(sample), "a sink is a Batcher or a Caller")
			require.Equal(t, strings.Fields(kind)[0], sample.Traits().Kind)
			for _, rule := range rules {
				if rule.applies(sample) {
					t.Run(rule.name, func(t *testing.T) {
						tr := &trial{T: t, subject: start(t)}
						tr.reopen(new(net.Dialer).DialContext)
						rule.check(tr)
					})
				}
			}
		})
	}
}

// A trial tests one sink against one rule of the sink contract. Each message's id and payload is its position.
type trial struct {
	*testing.T
	subject
	sink sink.Sink
}

func (t *trial) reopen(dial transport.DialFunc) {
	if t.sink != nil {
		require.NoError(t, t.sink.Close())
	}
	s := t.open(dial)
	t.sink = s
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
}

func mark(position int) envelope.Mark {
	return envelope.Mark{Lane: 7, Position: uint64(position), Hash: ^uint64(position)}
}

func message(position int) envelope.Envelope {
	id := strconv.Itoa(position)
	return envelope.Envelope{ID: id, Topic: "t", Origin: "o", Time: time.Now(), Data: []byte(id)}
}

func (t *trial) batch(from, to int) *envelope.Batch {
	b := &envelope.Batch{From: uint64(from), To: mark(to), Sender: "o"}
	var messages []envelope.Envelope
	for i := from; i < to; i++ {
		messages = append(messages, message(i))
	}
	for i := 0; i < len(messages); {
		if t.sink.Traits().Forwards {
			block, n := envelope.Pack(messages[i:])
			b.Blocks = append(b.Blocks, block)
			i += n
		} else {
			b.Records = append(b.Records, envelope.Record{Envelope: messages[i], Mark: mark(from + i + 1)})
			i++
		}
	}
	return b
}

func (t *trial) send(b *envelope.Batch) envelope.Ack {
	t.Helper()
	ack, err := t.sink.(sink.Batcher).Send(t.Context(), b)
	require.NoError(t, err)
	// Return only the fields that every sink sets. Another relay sets more fields.
	return envelope.Ack{Receiver: ack.Receiver, Previous: ack.Previous, Taken: ack.Taken}
}

// deliver sends the messages between two positions to the sink: as one batch to a Batcher, or one at a time to a
// Caller.
func (t *trial) deliver(ctx context.Context, from, to int) error {
	if batcher, ok := t.sink.(sink.Batcher); ok {
		ack, err := batcher.Send(ctx, t.batch(from, to))
		assert.Equal(t, err == nil, ack.Taken)
		return err
	}
	for i := from; i < to; i++ {
		reply := t.sink.(sink.Caller).Call(ctx, new(message(i)), 1)
		assert.Equal(t, reply.Err == nil, reply.Outcome == sink.Delivered)
		if reply.Err != nil {
			assert.Equal(t, sink.Down, reply.Outcome, "the message is not at fault")
			return reply.Err
		}
	}
	return nil
}

// holds requires that the first n messages have arrived, once each and in order.
func (t *trial) holds(n int) {
	t.Helper()
	var want []string
	for i := range n {
		want = append(want, strconv.Itoa(i))
	}
	redistest.Await(t, "the messages to arrive", func() bool { return len(t.arrived()) >= n })
	require.Equal(t, want, t.arrived())
}

func deliversInOrder(t *trial) {
	require.NoError(t, t.sink.Check(t.Context()))
	require.NoError(t, t.deliver(t.Context(), 0, 3))
	require.NoError(t, t.deliver(t.Context(), 3, 5))
	t.holds(5)
}

func closesTwice(t *trial) {
	require.NoError(t, t.deliver(t.Context(), 0, 1))
	require.NoError(t, t.sink.Close())
	require.NoError(t, t.sink.Close())
	t.holds(1)
}

func takesTheLargestBatch(t *trial) {
	traits := t.sink.Traits()
	require.Positive(t, traits.BatchBytes)
	n := min(traits.BatchCount, 5000)
	require.NoError(t, t.deliver(t.Context(), 0, n))
	t.holds(n)
}

func storesNothingForAnEmptyBatch(t *trial) {
	assert.Zero(t, t.send(t.batch(9, 9)).Previous)
	assert.Zero(t, t.send(t.batch(9, 9)).Previous, "not even its mark")
	require.NoError(t, t.deliver(t.Context(), 0, 1))
	t.holds(1)
}

func takesABatchOnce(t *trial) {
	first := t.send(t.batch(0, 3))
	require.True(t, first.Taken)
	t.reopen(new(net.Dialer).DialContext)
	for _, repeat := range []*envelope.Batch{t.batch(0, 3), t.batch(2, 4)} {
		assert.Equal(t, envelope.Ack{Receiver: first.Receiver, Previous: mark(3)}, t.send(repeat))
	}
	assert.Equal(t, mark(3), t.send(t.batch(0, 0)).Previous)
	assert.Equal(t, envelope.Ack{Receiver: first.Receiver, Previous: mark(3), Taken: true}, t.send(t.batch(3, 4)))
	t.holds(4)

	otherLane := t.batch(0, 0)
	otherLane.To.Lane++
	assert.Zero(t, t.send(otherLane).Previous, "each lane has its own mark")
}

func showsALoss(t *trial) {
	receiver := t.send(t.batch(0, 3)).Receiver
	t.lose()
	next := t.batch(3, 4)
	next.Acked = map[string]uint64{receiver: 3}
	assert.Equal(t, envelope.Ack{Receiver: receiver}, t.send(next))
	require.NoError(t, t.deliver(t.Context(), 0, 4))
	t.holds(4)
}

func refusesABatchForOthers(t *trial) {
	receiver := t.send(t.batch(0, 3)).Receiver
	next := t.batch(5, 6)
	next.Acked = map[string]uint64{"another": 5}
	next.Known = true
	assert.Equal(t, envelope.Ack{Receiver: receiver, Previous: mark(3)}, t.send(next))
	t.holds(3)
}

func reportsAnOutage(t *trial) {
	outage, end := context.WithCancel(t.Context())
	defer end()
	t.reopen(func(ctx context.Context, network, address string) (net.Conn, error) {
		if outage.Err() == nil {
			return nil, &net.OpError{Op: "dial", Net: network, Err: io.ErrClosedPipe}
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	})
	for _, err := range []error{t.deliver(t.Context(), 0, 2), t.sink.Check(t.Context()), t.sink.Check(t.Context())} {
		require.ErrorContains(t, err, io.ErrClosedPipe.Error())
		assert.NotContains(t, err.Error(), password)
		assert.NotErrorAs(t, err, new(*sink.Rejection))
	}
	end()
	redistest.Await(t, "the check to pass", func() bool { return t.sink.Check(t.Context()) == nil })
	require.NoError(t, t.deliver(t.Context(), 0, 2))
	t.holds(2)
}

func endsACancelledSend(t *trial) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	t.reopen(func(context.Context, string, string) (net.Conn, error) {
		silent, _ := net.Pipe()
		cancel()
		return silent, nil
	})
	require.ErrorIs(t, t.deliver(ctx, 0, 1), context.Canceled)
}

func letsCallsFinish(t *trial) {
	const calls = 4
	var dialing, calling sync.WaitGroup
	closed := make(chan struct{})
	dialing.Add(calls)
	t.reopen(func(ctx context.Context, network, address string) (net.Conn, error) {
		dialing.Done()
		<-closed
		return new(net.Dialer).DialContext(ctx, network, address)
	})
	for i := range calls {
		calling.Go(func() { assert.NoError(t, t.deliver(t.Context(), i, i+1)) })
	}
	dialing.Wait()
	require.NoError(t, t.sink.Close())
	close(closed)
	calling.Wait()
	assert.ElementsMatch(t, []string{"0", "1", "2", "3"}, t.arrived())
}
