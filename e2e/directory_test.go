//go:build linux

package e2e

import (
	"crypto/sha256"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFullNodeRefusesAndRecoversUnaided(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	s := newDaemon(t, "secondary", sink(app.url()))
	p := primary(t, to(s.url()), "storage: {max_bytes: 1MiB}")

	photos := &series{topic: "photos", noise: 1 << 10}
	refusal := photos.offer(p, 20)
	for ; refusal.status == http.StatusAccepted; refusal = photos.offer(p, 20) {
		require.Less(t, photos.sent, 1<<10, "it has taken more than it may hold")
	}
	require.Equal(t, http.StatusServiceUnavailable, refusal.status, refusal.body)
	assert.NotEmpty(t, refusal.header.Get("Retry-After"))
	assert.Contains(t, refusal.body, "storage.max_bytes")
	assert.True(t, p.status().Storage.Full)
	assert.EqualValues(t, photos.sent, p.status().Accepted)
	assert.Equal(t, http.StatusServiceUnavailable, get(p.url()+"/health").status)
	assert.Equal(t, http.StatusOK, get(p.url()+"/live").status)

	s.start()
	await(t, "room", func() bool { return get(p.url()+"/health").status == http.StatusOK })
	photos.send(p, 20)
	drain(p, s)
	requireOnce(t, app, photos)
}

func TestAFullSecondaryLeavesTheBacklogWithThePrimary(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, c carrier) {
		app := newInbox(t)
		p := startPairOn(t, c, sink(app.url()), "storage: {max_bytes: 1MiB}")
		p.secondary.pause()
		p.primary.pause()
		photos := (&series{topic: "photos", noise: 1 << 10}).send(p.primary, 2500)
		p.primary.resume()
		p.primary.awaitError("storage is full")

		p.secondary.resume()
		p.drain()
		requireOnce(t, app, photos)
	})
}

func TestAReusedIdentityLosesNoNewMessage(t *testing.T) {
	t.Parallel()
	// Each case gets a stopped primary and an older backup of its data directory. The case wipes, restores or copies
	// the directory, and returns the primaries that send next.
	for name, reuse := range map[string]func(t *testing.T, p *daemon, backup string) []*daemon{
		"wiped": func(t *testing.T, p *daemon, _ string) []*daemon {
			require.NoError(t, os.RemoveAll(p.dataDir()))
			return []*daemon{p}
		},
		"restored": func(t *testing.T, p *daemon, backup string) []*daemon {
			copyDir(t, backup, p.dataDir())
			return []*daemon{p}
		},
		"cloned": func(t *testing.T, p *daemon, _ string) []*daemon {
			clone := newDaemon(t, "primary", readFile(t, p.configFile())).brisk()
			copyDir(t, p.dataDir(), clone.dataDir())
			return []*daemon{p, clone}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := newInbox(t)
			backup := t.TempDir()
			s := secondary(t, sink(app.url()))
			p := primary(t, "name: store-12", to(s.url()))
			old := send(p, "old", 100)
			drain(p)
			p.stop()
			copyDir(t, p.dataDir(), backup)
			old.send(p.start(), 100)
			drain(p)
			p.stop()

			all := []*series{old, {topic: "new"}, {topic: "other"}}
			senders := reuse(t, p, backup)
			for _, d := range senders {
				d.start()
			}
			// Send three batches of 100. The first batch ends exactly at the position of the secondary's mark.
			for range 3 {
				for i, d := range senders {
					all[1+i].send(d, 100)
					drain(d)
				}
			}
			drain(s)
			requireOnce(t, app, all...)
		})
	}
}

func TestARestoredSecondaryIsSentTheGapAgain(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, c carrier) {
		app := newInbox(t)
		backup := t.TempDir()
		p := startPairOn(t, c, sink(app.url()))
		p.secondary.pause()
		sales := send(p.primary, "sales", 100)
		drain(p.primary)
		p.secondary.stop()
		copyDir(t, p.secondary.dataDir(), backup)
		p.secondary.start()
		sales.send(p.primary, 100)
		drain(p.primary)

		p.secondary.kill()
		copyDir(t, backup, p.secondary.dataDir())
		p.secondary.start().resume()
		sales.send(p.primary, 100)
		p.primary.settle()
		requireOnce(t, app, sales)
	})
}

func TestASecondDaemonOnOneDirectoryChangesNothing(t *testing.T) {
	t.Parallel()
	app := newInbox(t)
	first := primary(t, sink(app.url()))
	first.pause()
	sales := send(first, "sales", 100)
	contents := func() map[string][sha256.Size]byte {
		sums := map[string][sha256.Size]byte{}
		for _, path := range filesIn(first.dataDir()) {
			sums[path] = sha256.Sum256([]byte(readFile(t, path)))
		}
		return sums
	}

	first.freeze()
	before := contents()
	second := newDaemon(t, "primary", sink(app.url()))
	second.flags = []string{"--data-dir", first.dataDir()}
	code, message := second.refusal()
	assert.Equal(t, 1, code)
	assert.Contains(t, message, first.dataDir()+" is in use by another relay")
	assert.Equal(t, before, contents())

	first.thaw()
	first.resume()
	drain(first)
	requireOnce(t, app, sales)
}
