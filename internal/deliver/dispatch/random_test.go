package dispatch

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
)

// While the messages are delivered, the test rig also checks each key's order, the limit on leases, and the cursor.
func TestAfterAnyRepliesEveryMessageEndsAndNothingIsLeft(t *testing.T) {
	t.Parallel()
	replies := []sink.Reply{
		{
			Outcome: sink.Failed,
			Status:  500,
		},
		{Outcome: sink.Failed},
		{Outcome: sink.Down},
		{Outcome: sink.Down, Status: 404},
		{
			Outcome: sink.Down,
			Status:  503,
		},
		{Outcome: sink.Down, Status: 429, RetryAfter: 2 * time.Second},
		{Outcome: sink.Refused, Status: 400},
	}
	payloads := [][]byte{nil, make([]byte, 70<<10)} // the large payloads do not all fit in the dispatcher's memory
	for seed := range uint64(12) {
		synctest.Test(t, func(t *testing.T) {
			t.Logf("seed %d", seed)
			r := newRig(t)
			random := rand.New(rand.NewPCG(seed, 0))
			failing := 0
			r.observe = func(string, *Message, string) {}
			r.answer = func(*Message) (sink.Reply, time.Duration) {
				reply := sink.Reply{Outcome: sink.Delivered}
				if random.IntN(100) < failing {
					reply = replies[random.IntN(len(replies))]
					reply.Err = errors.New(fmt.Sprint(reply.Status))
				}
				return reply, []time.Duration{10, 10, 10, 50, 1500}[random.IntN(5)] * time.Millisecond
			}
			for range 8 {
				settings := r.dispatcher.settings
				settings.Slots = []int{1, 2, 16}[random.IntN(3)]
				failing = []int{0, 10, 50, 100}[random.IntN(4)]
				r.dispatcher.Configure(settings)
				for range random.IntN(40) {
					key := []string{"", "a", "a", "b", fmt.Sprint(random.IntN(20))}[random.IntN(5)]
					r.send(envelope.Envelope{ID: fmt.Sprint("m", len(r.records)), Key: key, Data: payloads[seed%4/3]})
				}
				r.run(time.Duration(random.IntN(3000)) * time.Millisecond)
				r.discard(func(string) bool { return random.IntN(30) == 0 })
			}
			failing = 0
			end := time.Now().Add(5 * time.Minute)
			for (len(r.ended) < len(r.records) || r.dispatcher.Leased() > 0) && time.Now().Before(end) {
				r.run(time.Second)
			}
			summary := r.queue.Parked()
			require.Len(t, r.ended, len(r.records))
			require.EqualValues(t, len(r.records), r.cursor)
			require.True(t, r.dispatcher.Empty())
			require.Zero(t, summary.Pending())
			require.Zero(t, r.dispatcher.sparse.bytes)
			d := r.dispatcher
			require.Zero(t, len(d.running)+len(d.adding)+len(d.updating)+len(d.loaded)+len(d.sampled))
			require.Zero(t, d.suspects+d.trials)
		})
	}
}
