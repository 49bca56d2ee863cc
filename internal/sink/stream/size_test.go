package stream

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/testkit/redistest"
	"github.com/relay/relay/transport"
)

// batchOf returns a batch of the first n records. Each record has a payload of the given size, in bytes.
func batchOf(n uint64, size int) *envelope.Batch {
	b := streamBatch(0, n)
	for i := range b.Records {
		b.Records[i].Data = make([]byte, size)
	}
	return b
}

func (r streamRig) fails(b *envelope.Batch) *transport.SendError {
	r.t.Helper()
	_, err := r.Send(r.t.Context(), b)
	var failure *transport.SendError
	require.ErrorAs(r.t, err, &failure)
	assert.True(r.t, failure.Shrink, "any refusal shrinks a batch")
	return failure
}

// over returns a limit for the test's Redis proxy. The given function measures each request, for example its size. If
// the result is above the maximum, the proxy answers with the given refusal.
func over(most int, refusal string, figure func(redistest.Request) int) redistest.Limit {
	return func(r redistest.Request) string {
		if figure(r) > most {
			return refusal
		}
		return ""
	}
}

func arguments(r redistest.Request) int       { return r.Arguments }
func requestBytes(r redistest.Request) int    { return r.Bytes }
func connectionBytes(r redistest.Request) int { return r.ConnectionBytes }

func TestStreamFindsWhatIsTooLarge(t *testing.T) {
	t.Parallel()
	var scripts atomic.Int32
	for name, c := range map[string]struct {
		setting string
		limit   redistest.Limit
		batch   *envelope.Batch
	}{
		"proto-max-bulk-len":        {setting: "--proto-max-bulk-len", batch: batchOf(1, 2<<20)},
		"client-query-buffer-limit": {setting: "--client-query-buffer-limit", batch: batchOf(1, 2<<20)},
		"arguments":                 {limit: over(3999, "ERR too many arguments", arguments), batch: batchOf(2000, 1)},
		"arguments, with no reply":  {limit: over(3999, redistest.Drop, arguments), batch: batchOf(2000, 1)},
		"bytes of a batch": {
			limit: over(64<<10, "ERR max request size exceeded", requestBytes),
			batch: batchOf(100, 1000),
		},
		"bytes, in any words": {limit: over(10_000, "NOPE", requestBytes), batch: batchOf(1, 10_000)},
		"script time": {
			limit: over(0, "ERR Lua script execution timed out", func(r redistest.Request) int {
				// Only the first large script times out. The later scripts are dry runs, which store nothing and so
				// take no time.
				if r.Arguments > 100 && scripts.Add(1) == 1 {
					return 1
				}
				return 0
			}),
			batch: batchOf(100, 1),
		},
	} {
		t.Run(name, func(t *testing.T) {
			var url string
			if c.limit == nil {
				url = redistest.Start(t, c.setting, "1mb").URL()
			} else {
				url = redistest.StartLimited(t, redistest.Start(t), c.limit)
			}
			r := newStreamRig(t, url, "stream=inbox")
			failure := r.fails(c.batch)
			assert.True(t, failure.TooLarge, failure)
			assert.True(t, r.send(streamBatch(0, 3)).Taken)
			r.holds(0, 3)
		})
	}
}

func TestStreamBlamesNoMessageForOtherFailures(t *testing.T) {
	t.Parallel()
	var large atomic.Int32
	for name, c := range map[string]struct {
		command []any
		limit   redistest.Limit
	}{
		"full":               {command: []any{"config", "set", "maxmemory", "3mb"}},
		"no XADD":            {command: []any{"acl", "setuser", redistest.Stream, "-xadd"}},
		"no scripts":         {command: []any{"acl", "setuser", redistest.Stream, "-evalsha"}},
		"no login":           {command: []any{"acl", "setuser", redistest.Stream, "off"}},
		"another type":       {command: []any{"set", "inbox", "x"}},
		"over a quota":       {limit: over(0, "ERR max requests limit exceeded", arguments)},
		"drops every script": {limit: over(5, redistest.Drop, arguments)},
		"cuts connections":   {limit: over(1<<20, redistest.Drop, connectionBytes)},
		"drops a few": {limit: func(r redistest.Request) string {
			if r.Bytes > 1<<20 && large.Add(1) <= 5 {
				return redistest.Drop
			}
			return ""
		}},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			url := server.URL()
			if c.limit == nil {
				server.Do(c.command...)
			} else {
				url = redistest.StartLimited(t, server, c.limit)
			}
			failure := newStreamRig(t, url, "stream=inbox").fails(batchOf(1, 3<<20))
			assert.False(t, failure.TooLarge, failure)
		})
	}
}

func TestStreamTakesBackABatchThatFailsHalfWay(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := newStreamRig(t, server.URL(), "stream=inbox")
	// Add an entry whose id leaves room for only two more entries in the stream.
	server.Do("xadd", "inbox", "18446744073709551615-18446744073709551613", "id", "0")
	require.ErrorContains(t, r.fails(streamBatch(1, 4)), "exhausted the last possible ID")
	r.holds(0, 1)
	assert.Zero(t, r.send(streamBatch(0, 0)).Previous)
}
