package parked

import (
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/testkit/memfs"
)

// A model is a simple version of the store, to compare the real one with: a slice of
// messages in the order of Ref.
type model struct {
	rig      *rig
	messages []Message
	lastRef  uint64
	made     int
}

func TestStoreFollowsItsModel(t *testing.T) {
	indexDir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			require.NoError(t, os.RemoveAll(indexDir))
			m := &model{rig: &rig{t: t, fs: memfs.New(), indexDir: indexDir}}
			m.rig.open()
			defer m.rig.stop()
			t.Repeat(map[string]func(*rapid.T){
				"add":     func(t *rapid.T) { m.change(Change{Add: m.drawChange(t).Add}) },
				"change":  func(t *rapid.T) { m.change(m.drawChange(t)) },
				"refuse":  m.refuse,
				"wait":    func(t *rapid.T) { time.Sleep(drawWait(t)) },
				"compact": func(*rapid.T) { m.rig.compact() },
				"compact urgently": func(t *rapid.T) {
					require.NoError(t, m.rig.Compact(context.Background(), urgent))
				},
				"restart": func(*rapid.T) { m.rig.restart() },
				"crash": func(t *rapid.T) {
					m.rig.crash(memfs.KeepSome(rapid.Uint64().Draw(t, "seed")))
					m.rig.start()
					m.checkSummary(t, hook)
					m.rig.background.Wait()
				},
				"": m.check,
			})
		})
	})
}

func drawWait(t *rapid.T) time.Duration {
	return time.Duration(rapid.IntRange(0, 3).Draw(t, "wait")) * time.Minute
}

func (m *model) drawMessage(t *rapid.T) Message {
	m.made++
	pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "text") }
	state := rapid.SampledFrom([]State{Behind, Retrying, Dead, Delayed, Contested}).Draw(t, "state")
	d := message(fmt.Sprint("m", m.made), pick("a", "b", ""), state, drawWait(t))
	d.Destination = pick(hook, "other")
	d.Reason = pick("", "refused")
	d.Error = pick("", "500")
	d.Keyed = rapid.IntRange(0, 3).Draw(t, "loose") < 3
	d.Replay = m.made%3 == 0
	d.Attempts = m.made % 4
	d.Epoch = uint64(m.made%2) << 63
	d.Home = routing.Location(rapid.Uint64Range(0, 9).Draw(t, "home"))
	d.Claim = rapid.SampledFrom([]routing.Location{0, d.Home, 20}).Draw(t, "claim")
	d.Routed = pick("", "a,b")
	return d
}

func (m *model) drawChange(t *rapid.T) (c Change) {
	ref := rapid.SampledFrom(append(refs(m.messages), 0, 1<<40))
	c.Add = rapid.SliceOfN(rapid.Custom(m.drawMessage), 0, 4).Draw(t, "add")
	c.Update = rapid.SliceOfN(rapid.Custom(m.drawMessage), 0, 3).Draw(t, "update")
	for i := range c.Update {
		c.Update[i].Ref = ref.Draw(t, "ref")
	}
	c.Remove = rapid.SliceOfN(ref, 0, 4).Draw(t, "remove")
	return c
}

func (m *model) change(c Change) {
	m.rig.apply(c)
	now := time.Now()
	added := c.Add
	for _, got := range m.rig.all() {
		if got.Ref <= m.lastRef {
			continue
		}
		require.NotEmpty(m.rig.t, added)
		a := added[0]
		a.Ref = got.Ref
		a.Since = now
		a.Due = now.Add(a.Wait)
		m.messages = append(m.messages, a)
		m.lastRef = got.Ref
		added = added[1:]
	}
	require.Empty(m.rig.t, added, "each new Ref is above all earlier ones")
	for _, u := range c.Update {
		if i := slices.Index(refs(m.messages), u.Ref); i >= 0 {
			to := &m.messages[i]
			to.State = u.State
			to.Reason = u.Reason
			to.Error = u.Error
			to.Attempts = u.Attempts
			to.Keyed = u.Keyed
			to.Replay = u.Replay
			to.Due = now.Add(u.Wait)
		}
	}
	m.messages = m.where(func(d Message) bool { return !slices.Contains(c.Remove, d.Ref) })
}

func (m *model) refuse(t *rapid.T) {
	c := m.drawChange(t)
	c.Remove = append(c.Remove, 0)
	m.rig.fs.SetHook(func(memfs.Call) error { return syscall.ENOSPC })
	defer m.rig.fs.SetHook(nil)
	require.ErrorIs(t, m.rig.Apply(c), syscall.ENOSPC)
}

func (m *model) where(keep func(Message) bool) []Message {
	return slices.DeleteFunc(slices.Clone(m.messages), func(d Message) bool { return !keep(d) })
}

func (m *model) queue(dest, key string) []Message {
	return m.where(func(d Message) bool { return d.Keyed && d.Destination == dest && d.Key == key })
}

func isDue(d Message) bool { return !d.Due.After(time.Now()) }

func (m *model) check(t *rapid.T) {
	got := m.rig.all()
	require.Equal(t, facts(m.messages), facts(got))
	for i, want := range m.messages {
		require.True(t, want.Due.Equal(got[i].Due) && want.Since.Equal(got[i].Since), "the times of %s", want.ID)
	}
	destinations := each(m.messages, func(d *Message) string { return d.Destination })
	slices.Sort(destinations)
	require.Equal(t, slices.Compact(destinations), m.rig.Destinations())

	ripe := m.where(func(d Message) bool { return d.Destination == hook && d.State <= Contested && isDue(d) })
	slices.SortStableFunc(ripe, func(a, b Message) int { return a.Due.Compare(b.Due) })
	require.Equal(t, ids(ripe), m.rig.ripe())
	m.checkReady(t)
	m.checkSummary(t, hook)
	m.checkSummary(t, "other")
}

func (m *model) checkReady(t *rapid.T) {
	skip := func(ref uint64) bool { return ref%5 == 0 }
	callable := func(d Message) bool { return !skip(d.Ref) && (d.State == Behind || (d.State == Retrying && isDue(d))) }
	got := m.rig.ready(Limit{}, skip)
	want := ids(m.where(func(d Message) bool { return d.Destination == hook && !d.Keyed && callable(d) }))
	for _, key := range []string{"a", "b", ""} {
		queue := m.queue(hook, key)
		n := 0
		require.Equal(t, len(queue) > 0, m.rig.holds(key))
		for n < len(queue) && callable(queue[n]) && (n == 0 || (queue[0].State == Behind && queue[n].State == Behind)) {
			n++
		}
		run := ids(queue[:n])
		asReturned := func(a, b string) int { return slices.Index(got, a) - slices.Index(got, b) }
		require.True(t, slices.IsSortedFunc(run, asReturned))
		want = append(want, run...)
	}
	require.ElementsMatch(t, want, got)
}

func (m *model) checkSummary(t *rapid.T, dest string) {
	var want Summary
	var positions []uint64
	firsts := map[State]Message{}
	earliest := func(so *time.Time, at time.Time) {
		if so.IsZero() || at.Before(*so) {
			*so = at
		}
	}
	for _, d := range m.where(func(d Message) bool { return d.Destination == dest }) {
		want.Count[d.State]++
		if d.State == Dead {
			want.DeadBytes += uint64(len(d.Data))
			continue
		}
		want.Bytes += uint64(len(d.Data))
		if first := firsts[d.State]; d.State != Delayed && (first.Ref == 0 || d.Home < first.Home) {
			firsts[d.State] = d
		}
		switch first := !d.Keyed || m.queue(dest, d.Key)[0].Ref == d.Ref; {
		case d.State <= Contested:
			earliest(&want.NextRipe, d.Due)
		case first && d.State == Retrying:
			earliest(&want.NextRetry, d.Due)
		case first:
			earliest(&want.NextFree, d.Since)
		}
		if d.State != Contested {
			positions = append(positions, uint64(d.Home))
		}
	}
	slices.Sort(positions)
	for _, first := range firsts {
		earliest(&want.Oldest, first.Since)
	}
	lineages, err := m.rig.Lineages(context.Background(), 0, Only(dest, Delayed, Retrying, Behind), 3)
	require.NoError(t, err)
	var lowest []uint64
	for _, l := range lineages {
		lowest = append(lowest, uint64(l.Home))
	}
	require.Equal(t, positions[:min(3, len(positions))], lowest)
	require.Equal(t, want, m.rig.Summary(dest))
}
