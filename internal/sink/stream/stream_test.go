package stream

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/testkit/redistest"
)

// A streamRig is a Redis stream sink under test. Its Redis user has only the permissions that the manual lists.
type streamRig struct {
	*Sink
	t        testing.TB
	consumer redis.UniversalClient
}

func newStreamRig(t testing.TB, server, query string) streamRig {
	return openStreamRig(t, nil, redistest.As(redistest.Stream, server), server, query)
}

func openStreamRig(t testing.TB, certs *redistest.TLS, sinkURL, consumerURL, query string) streamRig {
	sinkURL = redistest.WithQuery(sinkURL, query)
	s, err := New(certs.Open(t, sinkURL), sinkURL, 20*time.Second, 0)
	require.NoError(t, err)
	return streamRig{s, t, certs.Open(t, consumerURL)}
}

// streamBatch returns a batch of the records between two positions. Each record's id is its position.
func streamBatch(from, to uint64) *envelope.Batch {
	b := &envelope.Batch{From: from, To: envelope.Mark{Lane: 7, Position: to, Hash: ^to}}
	for position := from; position < to; position++ {
		e := envelope.Envelope{ID: fmt.Sprint(position), Topic: "t", Origin: "o"}
		b.Records = append(b.Records, envelope.Record{Envelope: e})
	}
	return b
}

func (r streamRig) send(b *envelope.Batch) envelope.Ack {
	r.t.Helper()
	ack, err := r.Send(r.t.Context(), b)
	require.NoError(r.t, err)
	return ack
}

func (r streamRig) entries() []redis.XMessage {
	entries, err := r.consumer.XRange(r.t.Context(), r.name, "-", "+").Result()
	require.NoError(r.t, err)
	return entries
}

// holds checks that the Redis stream has exactly the records between two positions, once each and in order.
func (r streamRig) holds(from, to uint64) {
	r.t.Helper()
	var want, got []any
	for _, record := range streamBatch(from, to).Records {
		want = append(want, record.ID)
	}
	for _, entry := range r.entries() {
		got = append(got, entry.Values["id"])
	}
	require.Equal(r.t, want, got)
}

func TestStreamEntriesHaveTheFieldsOfALine(t *testing.T) {
	t.Parallel()
	r := newStreamRig(t, redistest.Start(t).URL(), "stream=inbox")
	plain := envelope.Envelope{
		ID:          "i",
		Topic:       "t",
		Origin:      "o",
		Time:        time.UnixMilli(1e12 + 50),
		ContentType: "text/plain",
		Data:        []byte("text"),
	}
	b := streamBatch(0, 0)
	b.To.Position = 100
	for _, change := range []func(*envelope.Envelope){
		func(e *envelope.Envelope) { e.Data = nil },
		func(e *envelope.Envelope) { e.Topic = "a/../магазин" },
		func(e *envelope.Envelope) { e.Origin = "p" },
		func(e *envelope.Envelope) { e.Time = e.Time.Add(time.Millisecond) },
		func(e *envelope.Envelope) { e.ContentType = "" },
		func(e *envelope.Envelope) { e.Key = "k" },
		func(e *envelope.Envelope) { e.Method = "PUT" },
		func(e *envelope.Envelope) { e.Path = "/p" },
		func(e *envelope.Envelope) { e.Query = "a=1&b=%20" },
		func(e *envelope.Envelope) { e.Delay = time.Second },
		func(e *envelope.Envelope) { e.ExpiresIn = time.Hour },
		func(e *envelope.Envelope) {
			for _, name := range []string{"traceparent", "tracestate", "relay-meta-a", "relay-meta-b", "ce-type"} {
				e.Headers = append(e.Headers, envelope.Header{Name: name, Value: `"é\` + name})
			}
		},
	} {
		changed := plain
		change(&changed)
		b.Records = append(b.Records, envelope.Record{Envelope: plain}, envelope.Record{Envelope: changed})
	}
	r.send(b)
	entries := r.entries()
	require.Len(t, entries, len(b.Records))
	for i, entry := range entries {
		for _, name := range []string{"meta", "ce"} {
			if object, ok := entry.Values[name].(string); ok {
				entry.Values[name] = json.RawMessage(object)
			}
		}
		got, err := json.Marshal(entry.Values)
		require.NoError(t, err)
		assert.JSONEq(t, string(b.Records[i].AppendJSON(nil)), string(got))
	}

	b = streamBatch(100, 101)
	b.Records[0].Data = []byte("\x00\xff\r\n")
	r.send(b)
	assert.Equal(t, "\x00\xff\r\n", r.entries()[len(entries)].Values["data"])
}

func TestStreamTakesOnlyABatchThatFollows(t *testing.T) {
	t.Parallel()
	const base = 1 << 63 // a position that Lua's numbers cannot represent exactly
	r := newStreamRig(t, redistest.Start(t).URL(), "stream=inbox")
	assert.Equal(t, envelope.Ack{Receiver: r.receiver}, r.send(streamBatch(base+9, base+9)))
	first := streamBatch(base, base+2)
	assert.Equal(t, envelope.Ack{Receiver: r.receiver, Taken: true}, r.send(first))

	lost := streamBatch(base+3, base+4)
	lost.Acked = map[string]uint64{r.receiver: base + 3}
	for _, b := range []*envelope.Batch{first, streamBatch(base+1, base+3), lost, streamBatch(0, 0)} {
		assert.Equal(t, envelope.Ack{Receiver: r.receiver, Previous: first.To}, r.send(b))
	}
	assert.True(t, r.send(streamBatch(base+2, base+3)).Taken)
	r.holds(base, base+3)

	first.To.Lane++
	assert.True(t, r.send(first).Taken, "each lane has its own mark")
}

func TestStreamSurvivesLostReplies(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t))
	r := newStreamRig(t, proxy.URL(), "stream=inbox")
	r.send(streamBatch(0, 3))

	proxy.LoseReplies("evalsha", 1) // after the lost reply, go-redis sends the batch again by itself
	assert.Equal(t, streamBatch(3, 6).To, r.send(streamBatch(3, 6)).Previous)

	proxy.LoseReplies("evalsha", 2)
	_, err := r.Send(t.Context(), streamBatch(6, 9))
	require.Error(t, err)
	assert.Equal(t, streamBatch(6, 9).To, r.send(streamBatch(6, 9)).Previous)
	r.holds(0, 9)
}

func TestStreamRefusalWritesNothing(t *testing.T) {
	t.Parallel()
	master := redistest.Start(t)
	for want, c := range map[string]struct{ refuse, heal []any }{
		"OOM":       {[]any{"config", "set", "maxmemory", 1}, []any{"script", "flush"}},
		"WRONGTYPE": {[]any{"set", "inbox", "x"}, []any{"del", "inbox"}},
		"READONLY": {
			refuse: []any{"replicaof", "127.0.0.1", master.Addr[len("127.0.0.1:"):]},
			heal:   []any{"replicaof", "no", "one"},
		},
		"run": {
			refuse: []any{"acl", "setuser", redistest.Stream, "-set"},
			heal:   []any{"acl", "setuser", redistest.Stream, "+set"},
		},
	} {
		server := redistest.Start(t)
		r := newStreamRig(t, server.URL(), "stream=inbox")
		server.Do(c.refuse...)
		_, err := r.Send(t.Context(), streamBatch(0, 3))
		require.ErrorContains(t, err, want)
		server.Do(c.heal...)
		server.Do("config", "set", "maxmemory", 0)
		assert.Equal(t, envelope.Ack{Receiver: r.receiver, Taken: true}, r.send(streamBatch(0, 3)))
		r.holds(0, 3)
	}
}

func TestStreamBatchIsWholeWhenRedisFillsUp(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", "4mb")
	r := newStreamRig(t, server.URL(), "stream=inbox")
	for from := uint64(0); from < 10000; from += 100 {
		b := streamBatch(from, from+100)
		for i := range b.Records {
			b.Records[i].Data = make([]byte, 3000)
		}
		if _, err := r.Send(t.Context(), b); err != nil {
			require.ErrorContains(t, err, "OOM")
			r.holds(0, from)
			assert.Equal(t, from, r.send(streamBatch(0, 0)).Previous.Position)
			return
		}
	}
	t.Fatal("Redis never filled up")
}

func TestStreamShowsWhatRedisLost(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := newStreamRig(t, server.URL(), "stream=inbox")
	r.send(streamBatch(0, 3))
	server.Save()
	r.send(streamBatch(3, 6))
	server.Kill()
	require.Error(t, r.Check(t.Context()))
	server.Restart() // the restart also empties Redis's script cache
	require.NoError(t, r.Check(t.Context()))

	next := streamBatch(6, 9)
	next.Acked = map[string]uint64{r.receiver: 6}
	assert.Equal(t, envelope.Ack{Receiver: r.receiver, Previous: streamBatch(0, 3).To}, r.send(next))
	r.send(streamBatch(3, 9))
	r.holds(0, 9)
}

func TestStreamTimesOutOnAFrozenRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := newStreamRig(t, server.URL(), "stream=inbox")
	r.send(streamBatch(0, 3))
	hasty := *r.Sink
	hasty.timeout = 50 * time.Millisecond
	server.Freeze()
	_, err := hasty.Send(t.Context(), streamBatch(3, 6))
	require.ErrorContains(t, err, "the destination's timeout")
	require.Error(t, hasty.Check(t.Context()))
	server.Thaw() // Redis may now run the batch that timed out
	r.send(streamBatch(3, 6))
	r.holds(0, 6)
}

func TestStreamRefusesAForeignMark(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := newStreamRig(t, server.URL(), "stream=inbox")
	server.Do("set", "relay:mark:{inbox}:inbox:0000000000000007", "0:0")
	_, err := r.Send(t.Context(), streamBatch(5, 6))
	require.ErrorContains(t, err, "holds no mark")
	r.holds(0, 0)
}

func TestStreamIsTrimmedToMaxlen(t *testing.T) {
	t.Parallel()
	r := newStreamRig(t, redistest.Start(t).URL()+"/3", "stream=inbox&maxlen=5")
	r.send(streamBatch(0, 300))
	r.holds(295, 300)
}

func TestAStreamsIDIsItsDatabaseAndName(t *testing.T) {
	receiver := func(server, query string) string { return openStreamRig(t, nil, server, server, query).receiver }
	want := receiver("redis://127.0.0.1", "stream=a")
	assert.Equal(t, want, receiver("redis://u:p@127.0.0.1:6379/0", "stream=a&maxlen=1"))
	assert.NotEqual(t, want, receiver("redis://127.0.0.1", "stream=b"))
	assert.NotEqual(t, want, receiver("redis://127.0.0.1/1", "stream=a"))
	assert.Equal(t, want, receiver("redis://127.0.0.1:1", "stream=a"), "a replica is the same receiver")

	for _, bad := range []string{"redis://h", "redis://h?stream=a&maxlen=-1", "file:x"} {
		_, err := New(nil, bad, time.Second, 0)
		assert.Error(t, err, bad)
	}
}

func streamSurvivesFailover(t *testing.T, certs *redistest.TLS, server string, failOver func()) streamRig {
	r := openStreamRig(t, certs, redistest.As(redistest.Stream, server), server, "stream=inbox")
	r.send(streamBatch(0, 3))
	failOver()
	redistest.Await(t, "the check to pass", func() bool { return r.Check(t.Context()) == nil })
	assert.Equal(t, envelope.Ack{Receiver: r.receiver, Previous: streamBatch(0, 3).To}, r.send(streamBatch(0, 3)))
	assert.True(t, r.send(streamBatch(3, 6)).Taken)
	r.holds(0, 6)
	return r
}

func TestStreamSurvivesSentinelFailoverOverTLS(t *testing.T) {
	t.Parallel()
	certs := redistest.NewTLS(t)
	sentinel := certs.StartSentinel(t)
	streamSurvivesFailover(t, certs, sentinel.URL(), sentinel.FailOver)
	sentinel.RequireNoDenials()
}

func TestStreamSurvivesClusterFailoverAndMigrationOverTLS(t *testing.T) {
	t.Parallel()
	certs := redistest.NewTLS(t)
	cluster := certs.StartCluster(t)
	r := streamSurvivesFailover(t, certs, cluster.URL(), func() { cluster.FailOver("inbox") })
	cluster.BeginMigration("inbox")
	assert.True(t, r.send(streamBatch(6, 9)).Taken)
	r.holds(0, 9)
	cluster.RequireNoDenials()
}

func TestStreamOfAnyNameSharesItsSlotWithItsMark(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t).URL()
	for _, name := range []string{"plain", "{a}one", "{a}two", "a{b", "a}b", "{}a", "a{}{b}", "{{a}}", "}{", "é x"} {
		r := openStreamRig(t, nil, cluster, cluster, "stream="+url.QueryEscape(name))
		r.send(streamBatch(0, 2))
		r.holds(0, 2)
	}
}

func BenchmarkStream(b *testing.B) {
	for name, sharing := range map[string]int{"batched": 500, "single": 1} {
		b.Run(name, func(b *testing.B) {
			server := redistest.Start(b)
			r := newStreamRig(b, server.URL(), "stream=inbox")
			batch := streamBatch(0, 2000)
			for i := range batch.Records {
				e := &batch.Records[i].Envelope
				e.ID = envelope.NewID()
				e.Time = time.UnixMilli(int64(i / sharing))
				e.ContentType = "application/json"
				e.Data = fmt.Appendf(nil, "%-256s", e.ID)
			}
			b.ReportAllocs()
			b.ResetTimer()
			for batch.From < uint64(b.N) {
				r.send(batch)
				batch.From = batch.To.Position
				batch.To.Position += 2000
			}
			info := server.Client.InfoMap(b.Context())
			figure := func(section, name string) float64 {
				n, _ := strconv.ParseFloat(info.Item(section, name), 64)
				return n / float64(b.N)
			}
			b.ReportMetric((figure("CPU", "used_cpu_user")+figure("CPU", "used_cpu_sys"))*1e9, "redis-ns/op")
			b.ReportMetric(figure("Memory", "used_memory"), "B/entry")
		})
	}
}
