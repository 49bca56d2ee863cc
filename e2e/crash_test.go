//go:build linux

package e2e

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/redistest"
)

// torment sends messages while it causes 30 faults, one after another: it kills a daemon, cuts the link, or runs one of
// the given faults. It returns the messages that were sent. Before each fault it waits for the secondary to accept more
// messages, so that the fault hits a working system.
func (p pair) torment(others ...fault) []*series {
	all := []*series{{topic: "sales"}, {topic: "stock"}, {topic: "visits"}}
	const pause = 15 * time.Millisecond
	stop := load(p.primary, 10, pause, all...)
	faults := append(append(p.kills(), p.cuts()...), others...)
	for round := range 30 {
		p.secondary.awaitAccepted(int(p.secondary.status().Accepted) + 1)
		time.Sleep(rand.N(2 * pause)) // wait a random time, so that a fault can hit any step of sending a batch
		faults[round%len(faults)]()
	}
	stop()
	p.drain()
	require.Equal(p.primary.t, p.primary.status().Accepted, p.primary.settle().Delivered)
	require.Zero(p.primary.t, p.primary.status().Dead+p.secondary.status().Dead)
	return all
}

func TestKillsAndCutsLeaveEachMessageOnce(t *testing.T) {
	t.Parallel()
	t.Run("in a file, with embedded dedupe", func(t *testing.T) {
		onEachCarrier(t, func(t *testing.T, c carrier) {
			app := newInbox(t)
			requireOnce(t, app, startPairOn(t, c, sink(app.url())).torment()...)
		})
	})
	t.Run("in a file, with Redis dedupe", func(t *testing.T) {
		t.Parallel()
		app := newInbox(t)
		requireOnce(t, app, startPairOn(t, byPOST, sink(app.url()), dedupeIn(redistest.Start(t).URL())).torment()...)
	})
	t.Run("in a stream", func(t *testing.T) {
		t.Parallel()
		app := stream{t, redistest.Start(t).URL()}
		requireOnce(t, app, startPair(t, sink(app.url()), dedupeIn(app.redis)).torment()...)
	})
	// This case uses embedded dedupe. A Redis that is restored from an older snapshot forgets claims, and would let a
	// producer's repeat through.
	t.Run("in a stream that comes back from older snapshots", func(t *testing.T) {
		t.Parallel()
		redis := redistest.Start(t)
		app := stream{t, redis.URL()}
		p := startPair(t, sink(app.url()))
		all := p.torment(func() { redis.Restart(); moment(); redis.Save() })
		// Lose entries once more, after the load has stopped. Relay must notice the loss although it has nothing new to
		// send.
		redis.Restart()
		app.awaitLength(all[0].sent + all[1].sent + all[2].sent)
		p.drain()
		requireOnce(t, app, all...)
	})
}

func TestAProducersRepeatIsDroppedAfterARestart(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	p := startPair(t, sink(app.url()))
	send(p.primary, "sales", 100)
	p.drain()

	p.secondary.kill()
	p.secondary.start()
	sales := send(p.primary, "sales", 150)
	p.drain()
	requireOnce(t, app, sales)
	require.EqualValues(t, 100, p.secondary.status().Duplicates)
}
