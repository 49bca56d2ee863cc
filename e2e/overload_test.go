//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An overload is a way to send a daemon more than its default limits allow. While the daemon is overloaded, the
// function apply calls its argument "serving", which checks that the daemon still works.
type overload struct {
	name  string
	apply func(t testing.TB, d *daemon, serving func())
}

func overloads() []overload {
	return []overload{
		{"a GiB in gzip", expandingBody("gzip", gzipped)},
		{"a GiB in zstd", expandingBody("zstd", func(data, dst []byte) []byte { return zstd.EncodeTo(dst, data) })},
		{"200 of the largest message", uploads("/v1/topics/large", largestMessage)},
		{"200 of the largest batch", uploads("/v1/batch", largestBatch)},
		{"2000 slow connections", slowConnections},
		{"2200 idle streams", streams(2200, 0)},
		{"60 streams that stall in large frames", streams(60, 3<<20)},
	}
}

func (o overload) run(t testing.TB) *daemon {
	d := newDaemon(t, "primary", to(nowhere(t))).start()
	sales := &series{topic: "sales"}
	serving := func() {
		require.Equal(t, http.StatusOK, get(d.url()+"/health").status)
		await(t, "a small batch to pass", func() bool {
			a := sales.offer(d, 10)
			require.Contains(t, []int{http.StatusAccepted, http.StatusServiceUnavailable}, a.status, a.body)
			return a.status == http.StatusAccepted
		})
		require.GreaterOrEqual(t, int(d.status().Accepted), sales.sent)
	}
	o.apply(t, d, serving)
	serving()
	return d
}

func TestTheDaemonKeepsServingUnderOverload(t *testing.T) {
	// Run the overloads one at a time, and beside no other test, because each overload uses every core.
	for _, o := range overloads() {
		t.Run(o.name, func(t *testing.T) { o.run(t) })
	}
}

// BenchmarkOverload reports the daemon's peak resident memory, the worst of all runs.
func BenchmarkOverload(b *testing.B) {
	for _, o := range overloads() {
		b.Run(o.name, func(b *testing.B) {
			var peak float64
			for b.Loop() {
				d := o.run(b)
				peak = max(peak, number(b, readFile(b, fmt.Sprintf("/proc/%d/status", d.cmd.Process.Pid)), "VmHWM:"))
				d.kill()
			}
			b.ReportMetric(peak/1024, "peak-MiB")
		})
	}
}

func gzipped(data, dst []byte) []byte {
	out := bytes.NewBuffer(dst)
	w := gzip.NewWriter(out)
	_, _ = w.Write(data) // a write to a bytes.Buffer cannot fail
	_ = w.Close()
	return out.Bytes()
}

func expandingBody(encoding string, compress func(data, dst []byte) []byte) func(testing.TB, *daemon, func()) {
	return func(t testing.TB, d *daemon, serving func()) {
		mebibyte := string(compress(bytes.Repeat([]byte{' '}, 1<<20), nil))
		// Repeat the compressed MiB to make 1 GiB. In both compression formats, joined streams are a valid stream.
		body := strings.Repeat(mebibyte, 1<<10)
		for _, path := range []string{"/v1/topics/large", "/v1/batch"} {
			a := post(d.url()+path, body, "Content-Encoding", encoding)
			assert.Equal(t, http.StatusRequestEntityTooLarge, a.status, a.body)
			serving()
		}
	}
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data)
	return data
}

func largestMessage() []byte { return noise(8 << 20) }

func largestBatch() []byte {
	line := fmt.Appendf(nil, `{"topic":"large","data_base64":%q}`+"\n", base64.StdEncoding.EncodeToString(noise(1<<20)))
	return bytes.Repeat(line, 32<<20/len(line))
}

func uploads(path string, build func() []byte) func(testing.TB, *daemon, func()) {
	return func(t testing.TB, d *daemon, serving func()) {
		body := build()
		var wg sync.WaitGroup
		defer wg.Wait()
		var accepted, ended atomic.Int32
		for range 200 {
			wg.Go(func() {
				defer ended.Add(1)
				// The status is zero if the daemon refused the request by closing the connection while the body was
				// being written.
				a := request(http.MethodPost, d.url()+path, bytes.NewReader(body))
				assert.Contains(t, []int{http.StatusAccepted, http.StatusServiceUnavailable, 0}, a.status, a.body)
				if a.status == http.StatusAccepted {
					accepted.Add(1)
				}
			})
		}
		await(t, "the uploads to end", func() bool { serving(); return ended.Load() == 200 })
		assert.Positive(t, accepted.Load(), "some get through")
	}
}

func slowConnections(t testing.TB, d *daemon, serving func()) {
	var trickling []net.Conn
	for range 1000 {
		connect(t, d)
		trickling = append(trickling, beginUpload(t, d))
	}
	await(t, "the daemon to hold them all", func() bool { return d.metric("process_open_fds") > 2000 })
	for range 5 {
		for _, conn := range trickling {
			_, _ = conn.Write([]byte{'x'}) // ignore the error: the daemon may have closed the connection
		}
		serving()
	}
}

// streams returns an overload that opens n link streams. Each stream announces a frame of 32 MiB, but sends only the
// given number of bytes. If that number is zero, the streams send nothing.
func streams(n, bytes int) func(testing.TB, *daemon, func()) {
	return func(t testing.TB, d *daemon, serving func()) {
		const batchFrame, mostStreams = 1, 2048
		start := append(binary.AppendUvarint([]byte{batchFrame}, 32<<20), make([]byte, bytes)...)
		for range n {
			options := &websocket.DialOptions{Subprotocols: []string{"relay.link.2"}}
			ws, _, err := websocket.Dial(t.Context(), d.url()+"/v1/link", options)
			require.NoError(t, err)
			t.Cleanup(func() { _ = ws.CloseNow() })
			if bytes > 0 {
				w, err := ws.Writer(t.Context(), websocket.MessageBinary)
				require.NoError(t, err)
				_, _ = w.Write(start) // ignore the error: the daemon may have closed the stream
			}
		}
		serving()
		await(t, "the oldest to give way", func() bool { return d.metric("process_open_fds") < mostStreams+100 })
	}
}
