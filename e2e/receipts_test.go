//go:build linux

package e2e

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/redistest"
)

// requireAll checks that an application got every message of the given series and no other message, in any order. It
// returns the number of repeated deliveries.
func requireAll(t testing.TB, app application, all ...*series) (repeats int) {
	t.Helper()
	got := map[message]bool{}
	for m := range app.messages() {
		if got[m] {
			repeats++
		}
		got[m] = true
	}
	for _, s := range all {
		for n := range s.sent {
			require.True(t, got[s.message(n)], "%s is lost", s.message(n).id)
			delete(got, s.message(n))
		}
	}
	require.Empty(t, got, "nobody sent these")
	return repeats
}

func TestWipesOfASecondaryWhoseApplicationIsDownLeaveEachMessageOnce(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, c carrier) {
		app := newInbox(t)
		up := t.TempDir() + "/up"
		p := startPairOn(t, c, sink(app.url(), "send_when: {file: '"+up+"'}"))
		sales := &series{topic: "sales"}
		stop := load(p.primary, 10, 15*time.Millisecond, sales)
		wipe := func() { p.secondary.wipe(); moment(); p.secondary.start() }
		for _, fault := range append(p.kills(), p.cuts()...) {
			for _, strike := range []func(){fault, wipe} {
				p.secondary.awaitAccepted(int(p.secondary.status().Accepted) + 1)
				moment()
				strike()
			}
		}
		stop()
		writeFile(t, up, "")
		assert.Equal(t, p.primary.status().Accepted, p.primary.settle().Delivered)
		requireOnce(t, app, sales)
		assert.Empty(t, p.primary.status().Warnings)
	})
}

// A fleet, in these tests, is several primaries that send to one address. Each primary sends its own series of
// messages.
type fleet struct {
	t      testing.TB
	shops  []*daemon
	series []*series
}

func startFleet(t testing.TB, url string, topics ...string) (f fleet) {
	f.t = t
	for _, topic := range topics {
		f.shops = append(f.shops, primary(t, to(url, "resend_after: 2s")))
		f.series = append(f.series, &series{topic: topic})
	}
	return f
}

// under calls a function that causes faults, while every primary is given messages. It then waits until every message
// has its receipt.
func (f fleet) under(faults func()) {
	var stops []func()
	for i, shop := range f.shops {
		stops = append(stops, load(shop, 5, 50*time.Millisecond, f.series[i]))
	}
	faults()
	for _, stop := range stops {
		stop()
	}
	for _, shop := range f.shops {
		assert.Equal(f.t, shop.status().Accepted, shop.settle().Delivered)
	}
}

// reach waits until the given secondary has accepted more messages. An open stream never moves to another secondary, so
// reach restarts the primaries in turn to make them connect again.
func (f fleet) reach(d *daemon) {
	accepted := d.status().Accepted
	turn := 0
	await(f.t, "a secondary to get work", func() bool {
		turn++
		if turn%5 == 0 {
			shop := f.shops[turn/5%len(f.shops)]
			shop.kill()
			shop.start()
		}
		moment()
		return d.status().Accepted > accepted
	})
}

func TestSecondariesBehindNginxAreAddedKilledAndWiped(t *testing.T) {
	t.Parallel()
	for carrier, rules := range throughNginx {
		t.Run(carrier, func(t *testing.T) {
			t.Parallel()
			app := stream{t, redistest.StartCluster(t).URL()}
			member := func() *daemon {
				dedupe := "dedupe: {group: hq, redis: '" + app.redis + "'}"
				return newDaemon(t, "secondary", sink(app.url()), dedupe).brisk()
			}
			first := member().start()
			second := member().start()
			added := member()
			f := startFleet(t, startNginx(t, rules, first, second, added).url, "north", "south", "east", "west")

			f.under(func() {
				f.reach(first)
				first.kill()
				f.reach(first.start())
				f.reach(added.start())
			})
			require.Zero(t, requireAll(t, app, f.series...), "repeats")

			// Pause both secondaries, now that everything they delivered is settled. From here on they claim messages
			// in dedupe, but never deliver them.
			first.pause()
			second.pause()
			f.under(func() {
				for _, d := range []*daemon{second, first} {
					await(t, "a backlog", func() bool { f.reach(d); return d.destination().Pending > 0 })
					d.kill()
					d.skipSilence(redistest.Open(t, app.redis))
					require.NoError(t, os.RemoveAll(d.dataDir()))
					if d == second {
						f.reach(d.start())
					}
				}
			})
			require.Zero(t, requireAll(t, app, f.series...), "repeats")
			assert.Zero(t, second.status().Dead+added.status().Dead)
		})
	}
}
