package sim

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/config"
)

// This test measures the heap of the whole process. So it is not parallel, and ends before any parallel test begins.
func TestNodesThatHaveDrainedKeepNoMoreMemoryThanBefore(t *testing.T) {
	const warmUp, rounds, perRound = 3, 15, 1000
	plan := pair(toFile, toWebhook)
	plan.topics[toWebhook] = []string{"audit"}
	plan.ttl = 5 * time.Second
	w := newWorld(t, 1, plan)
	for _, h := range w.everyHost() {
		h.edit(func(c *config.Config) { c.Storage.History = 0 })
	}
	w.run(t, func(t *testing.T) {
		for range warmUp {
			w.playRound(perRound)
		}
		heap := w.heapOutsideDisks()
		goroutines := runtime.NumGoroutine()
		for range rounds {
			w.playRound(perRound)
		}
		growth := w.heapOutsideDisks() - heap
		t.Logf("the heap has grown by %d bytes", growth)
		assert.Less(t, growth, int64(16*rounds*perRound), "16 bytes for each message")
		assert.Less(t, runtime.NumGoroutine(), goroutines+rounds, "one goroutine for each round")
	})
}

// playRound sends messages so that some are delivered, repeated, delayed, retried and replayed. It checks that they
// have all arrived, and then makes the simulation forget them, so that they take no memory.
func (w *world) playRound(count int) {
	p := w.primaries[0]
	s := w.secondaries[0]
	for range count / 100 {
		batch := w.batch(p, 85, 20)
		for _, suffix := range []string{"", poison, stubborn} {
			for range 5 {
				batch = append(batch, w.compose(p, "audit", 20, suffix))
			}
		}
		for _, m := range batch[:10] {
			m.Delay = "1s"
		}
		for _, m := range batch[80:90] {
			m.Key = m.ID
		}
		w.send(batch...)
		w.send(batch[:30]...)
		// Pause between batches, so that every read of a queue is small. The process keeps the buffers of one read for
		// reuse, however large they are, and that would look like a leak.
		time.Sleep(200 * time.Millisecond)
	}
	time.Sleep(2 * time.Second)
	w.webhook.cure()
	w.drain(time.Second)
	require.Len(w.t, w.arrivals(toFile), count)
	require.NoError(w.t, s.volume().Remove(sinkFile))
	w.webhook.reset()
	w.model.forget()
	w.forgetHistory()
	// Wait for claims to expire, segments to be freed and idle connections to close.
	time.Sleep(3 * time.Minute)
}

// heapOutsideDisks returns the size of the live heap, not counting the simulated disks, which are in memory too.
func (w *world) heapOutsideDisks() int64 {
	runtime.GC()
	runtime.GC() // a sync.Pool gives up its items at the second collection
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	heap := int64(stats.HeapAlloc)
	for _, h := range w.everyHost() {
		heap -= h.volume().Memory()
	}
	return heap
}

func TestNotesDoNotGrowWithABacklog(t *testing.T) {
	t.Parallel()
	backlogs := map[string]func(*world, []*message){
		"plain": func(w *world, batch []*message) { w.send(batch...) },
		"each sent twice": func(w *world, batch []*message) {
			w.send(batch...)
			w.send(batch...)
		},
		"every other sent twice": func(w *world, batch []*message) {
			w.send(batch...)
			w.send(everyOther(batch)...)
		},
		"every other delayed": func(w *world, batch []*message) {
			w.model.update(everyOther(batch), func(m *message) { m.Delay = "30s" })
			w.send(batch...)
		},
	}
	for name, send := range backlogs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			plan := pair(toFile)
			plan.ttl = forever
			w := newWorld(t, 1, plan)
			w.run(t, func(t *testing.T) {
				s := w.secondaries[0]
				require.NoError(t, s.setPaused(true))
				for range 10 {
					send(w, w.batch(w.primaries[0], 200, 8))
				}
				time.Sleep(5 * time.Second)
				require.NoError(t, s.setPaused(true)) // pausing makes the node sync its notes, so they can be counted
				w.checkNotesAtPeak()
				require.NoError(t, s.setPaused(false))
				w.finish(time.Second)
			})
		})
	}
}

func everyOther(messages []*message) (picked []*message) {
	for i := 0; i < len(messages); i += 2 {
		picked = append(picked, messages[i])
	}
	return picked
}
