package dedupe_test

import (
	"encoding/binary"
	"iter"
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/testkit/redistest"
)

// claimNew makes b.N claims to new ids, in batches of 500.
func claimNew(b *testing.B, s dedupe.Store) {
	claims := make([]dedupe.Claim, 500)
	b.ReportAllocs()
	b.ResetTimer()
	for n := 0; n < b.N; n += len(claims) {
		for i := range claims {
			binary.LittleEndian.PutUint64(claims[i].Key[:], rand.Uint64())
			claims[i].Token = dedupe.Token{Epoch: 1, Position: uint64(n + i), Fingerprint: rand.Uint64()}
		}
		if _, err := s.Claim(b.Context(), claims, nil); err != nil {
			b.Fatal(err)
		}
	}
	b.StopTimer()
}

func BenchmarkNewClaim(b *testing.B) {
	e := envelope.Envelope{Origin: "store-12", Topic: "sales", ID: envelope.NewID(), Data: make([]byte, 256)}
	for b.Loop() {
		dedupe.NewClaim("head-office", &e, 1, 2)
	}
}

func BenchmarkRedis(b *testing.B) {
	server := redistest.Start(b)
	figure := func(section, name string) float64 {
		n, _ := strconv.ParseFloat(server.Client.InfoMap(b.Context()).Item(section, name), 64)
		return n
	}
	memory := figure("Memory", "used_memory")
	claimNew(b, newRedis(b, server.URL()))
	b.ReportMetric((figure("Memory", "used_memory")-memory)/float64(b.N), "B/key")
	b.ReportMetric((figure("CPU", "used_cpu_user")+figure("CPU", "used_cpu_sys"))*1e9/float64(b.N), "redis-ns/op")
}

// A countingLog is a Log that only counts the bytes that it is given, so that a benchmark does not measure the disk.
type countingLog struct {
	dedupe.Log
	bytes uint64
}

func (l *countingLog) Append(data []byte) error { l.bytes += uint64(len(data)); return nil }
func (l *countingLog) End() uint64              { return l.bytes }
func (l *countingLog) Records(uint64) iter.Seq2[dedupe.Record, error] {
	return func(func(dedupe.Record, error) bool) {}
}

func BenchmarkEmbedded(b *testing.B) {
	for name, maxMemory := range map[string]int64{"growing": 1 << 30, "evicting": 32 << 20} {
		b.Run(name, func(b *testing.B) {
			log := new(countingLog)
			before := heap()
			s := dedupe.NewEmbedded(log, time.Hour, maxMemory)
			claimNew(b, s)
			b.ReportMetric((heap()-before)/float64(uint64(b.N)-s.Stats().Evicted), "B/key")
			b.ReportMetric(float64(log.bytes)/float64(b.N), "log-B/key")
		})
	}
}

func heap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
