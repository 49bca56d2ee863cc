package parked

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime/debug"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// BenchmarkMillion parks a million messages of about 220 bytes on the real disk, a thousand at a
// time, and then scans them, rebuilds their index and takes some out. Run it with -benchtime 1x.
func BenchmarkMillion(b *testing.B) {
	b.Run("delayed", func(b *testing.B) {
		million(b, func(m *Message) {
			m.State = Delayed
			m.Wait = rand.N(10 * time.Second)
		})
	})
	b.Run("dead", func(b *testing.B) {
		million(b, func(m *Message) {
			m.State = Dead
			m.Key = m.ID
			m.Keyed = true
			m.Reason = "refused"
		})
	})
	b.Run("behind", func(b *testing.B) {
		million(b, func(m *Message) {
			m.State = Behind
			m.Key = "key"
			m.Keyed = true
		})
	})
}

func million(b *testing.B, shape func(*Message)) {
	const total, batch = 1_000_000, 1000
	debug.FreeOSMemory()
	_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // on Linux, resets the process's peak memory figure
	j, err := journal.Open(journal.Options{FS: vfs.OS{}, Dir: b.TempDir()})
	require.NoError(b, err)
	defer j.Close()
	s, err := Open(Options{Journal: j, IndexDir: b.TempDir()})
	require.NoError(b, err)
	defer s.Close()
	timed := func(work func()) float64 {
		start := time.Now()
		work()
		return time.Since(start).Seconds()
	}

	parking := 0.0
	messages := make([]Message, batch)
	for n := 0; n < total; n += batch {
		for i := range messages {
			messages[i] = sale(n + i)
			shape(&messages[i])
		}
		parking += timed(func() { require.NoError(b, s.Apply(Change{Add: messages})) })
	}
	b.ReportMetric(total/parking, "parked/s")
	b.ReportMetric(float64(j.Size())/total, "journal-B/msg")
	b.ReportMetric(float64(s.index.file.Size())/total, "index-B/msg")
	b.ReportMetric(timed(func() { require.Equal(b, total, scanAll(b, s)) }), "scan-s")
	b.ReportMetric(timed(func() { require.NoError(b, s.rebuild(b.Context())) }), "rebuild-s")
	taken := 0
	seconds := timed(func() { taken = takeSome(b, s) })
	if taken > 0 {
		b.ReportMetric(float64(taken)/seconds, "taken/s")
	}
	reportPeak(b)
}

func sale(n int) Message {
	data := fmt.Appendf(nil, `{"order":%d,"customer":"%016x","sku":"%08x","amount":%d,"currency":"EUR","at":%q,`+
		`"channel":"till","note":"paid in full at the counter, receipt printed, no loyalty card was shown"}`,
		n, rand.Uint64(), rand.Uint32(), rand.N(100000), time.Now().Format(time.RFC3339Nano))
	return Message{
		Destination: hook, Lineage: routing.Lineage{Home: routing.Location(n)},
		Envelope: envelope.Envelope{ID: envelope.NewID(), Topic: "sales", Origin: "shop", Time: time.Now(), Data: data},
	}
}

func scanAll(b *testing.B, s *Store) (n int) {
	for _, err := range s.Scan(b.Context(), Cursor{}, nil) {
		n++
		if err != nil {
			b.Fatal(err)
		}
	}
	return n
}

func takeSome(b *testing.B, s *Store) (n int) {
	for range 20 {
		ripe, err := s.Ripe(hook, Limit{Count: 1000})
		require.NoError(b, err)
		ready, err := s.Ready(hook, Retrying, Limit{Count: 1000}, nil)
		require.NoError(b, err)
		require.NoError(b, s.Apply(Change{Remove: refs(append(ripe, ready...))}))
		n += len(ripe) + len(ready)
	}
	return n
}

func reportPeak(b *testing.B) {
	status, _ := os.ReadFile("/proc/self/status")
	if peak := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status); peak != nil {
		kib, _ := strconv.ParseFloat(string(peak[1]), 64)
		b.ReportMetric(kib/1024, "peak-RSS-MiB")
	}
}
