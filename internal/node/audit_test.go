package node_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/memfs"
)

const twoOperators = "admin: {tokens: [{name: ann, token: of-ann}, {name: bob, token: of-bob}]}\n"

// as returns a client for the relay's admin API, with the token of an operator in twoOperators.
func (r *relay) as(operator string) *admin.Client {
	return admin.NewClient(r.Node.AdminAddr().String(), "of-"+operator, newClient(r.t))
}

// audit returns a line for each entry of the audit, newest first.
func (r *relay) audit() (lines []string) {
	page, err := r.Audit(r.t.Context(), api.AuditQuery{Limit: 100})
	require.NoError(r.t, err)
	for _, e := range page.Entries {
		text := fmt.Sprintf("%s: %s %s", e.By, e.Action, e.Outcome)
		if e.Count != nil {
			text += fmt.Sprint(" ", *e.Count)
		}
		lines = append(lines, text)
	}
	return lines
}

// changes returns the state of each message that f finds, followed by who changed it.
func (r *relay) changes(f api.Filter) (lines []string) {
	for _, m := range r.search(f) {
		text := m.State
		for _, c := range m.Changes {
			text += fmt.Sprintf(", %s by %s", c.Action, c.By)
		}
		lines = append(lines, text)
	}
	return lines
}

func TestTheAuditAndEachMessageSayWhoChangedIt(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		a := newApp(t, failing("bad", 422))
		config := quick + twoOperators + "storage: {history: 5m}\ndestinations: [{name: app, sink: %q}]"
		r := start(t, config, a.URL)
		r.send(line("good"), line("bad", "key", "order-7"))
		r.awaitCounts(0, 1, 1)
		r.run(r.as("ann").ReplayDead, api.Filter{ID: "bad"})
		a.awaitCalled(t, 3)
		r.awaitCounts(0, 1, 1)
		r.run(r.as("bob").DiscardDead, api.Filter{})
		r.run(r.as("ann").Replay, api.Filter{ID: "good"})
		r.awaitCounts(0, 2, 0)
		require.NoError(t, r.as("bob").SetPaused(t.Context(), "app", true))
		r.send(line("waits"), line("stopped"), line("untouched"))
		r.run(r.as("ann").Discard, api.Filter{Destination: "app", ID: "waits"})
		r.run(r.as("bob").AddDead, api.Filter{ID: "stopped"})
		require.Error(t, r.as("bob").Revoke(t.Context(), "nobody", ""))
		r.Node.ReloadOnSignal(t.Context())
		r.restart()

		assert.Equal(t, []string{
			"SIGHUP: reload done", "bob: revoke refused", "bob: dead add done 1", "ann: discard done 1",
			"bob: pause done", "ann: replay done 1", "bob: dead discard done 1", "ann: dead replay done 1",
		}, r.audit())
		for id, want := range map[string][]string{
			"bad":       {"discarded, dead replay by ann, dead discard by bob"},
			"good":      {"delivered, replay by ann", "delivered, replay by ann"},
			"waits":     {"discarded, discard by ann"},
			"stopped":   {"dead, dead add by bob"},
			"untouched": {"pending"},
		} {
			assert.Equal(t, want, r.changes(api.Filter{ID: id}), id)
		}
		assert.Equal(t, []string{"discarded, dead discard by bob"}, r.changes(api.Filter{Key: "order-7"}))
		assert.Len(t, r.search(api.Filter{State: api.Discarded}), 2)
		assert.Len(t, r.search(api.Filter{}), 4, "a plain list has no discarded message")

		time.Sleep(5 * time.Minute)
		assert.Empty(t, r.audit())
		assert.Empty(t, r.search(api.Filter{State: api.Discarded}))
	})
}

func TestAReloadWithdrawsANamedToken(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		const sink = "destinations: [{sink: 'file://$DIR/out'}]"
		r := start(t, twoOperators+sink)
		r.write("admin: {tokens: [{name: bob, token: of-bob}]}\n" + sink)
		require.NoError(t, r.as("ann").Reload(t.Context()))
		require.ErrorContains(t, r.as("ann").Reload(t.Context()), "the token is wrong")
		require.NoError(t, r.as("bob").Reload(t.Context()))
		assert.Equal(t, []string{"bob: reload done", "ann: reload done"}, r.audit())
	})
}

func TestADiscardForOneSiteShowsOnlyThere(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		hq := startHeadOffice(t, "", twoOperators)
		for _, name := range []string{"store-1", "store-2"} {
			hq.invite(name)
		}
		hq.send(price("milk"))
		hq.run(hq.as("ann").Discard, api.Filter{Destination: "shops", Site: "store-1"})
		assert.Equal(t, []string{"discarded, discard by ann", "pending"}, hq.changes(api.Filter{ID: "milk"}))
	})
}

func TestADiscardOnAFullVolumeWorksAndIsAudited(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		disk := memfs.New()
		r := prepare(t, disk)
		r.startOn(
			quick + twoOperators + "storage: {min_free: 0}\ndestinations: [{name: app, to: 'http://127.0.0.1:1'}]",
		)
		_, lines := series("m", 100, "data", noise(1000))
		r.send(lines...)
		disk.SetCapacity(disk.Used())

		// The first try may fail, and so make the node give up its reserve of room.
		eventually(t, func() string { return "the discard" }, func() bool {
			_, err := r.as("ann").Discard(t.Context(), api.Selection{Filter: api.Filter{Destination: "app"}, All: true})
			return err == nil
		})
		r.restart()
		assert.Equal(t, "ann: discard done 100", r.audit()[0])
	})
}
