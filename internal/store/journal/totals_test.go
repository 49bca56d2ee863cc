package journal

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/relay/relay/internal/testkit/memfs"
)

func TestTotalsKeepTheirValuesAndTellWhatChanged(t *testing.T) {
	totals := newState().Totals
	want := map[string]Tally{}
	for i := range 5 * maxRecent {
		before := totals
		wantBefore := maps.Clone(want)
		name := fmt.Sprint("d", i*7%(2*maxRecent))
		totals = totals.clone()
		totals.recent[name] = totals.Of(name).Plus(Tally{1, 10})
		want[name] = want[name].Plus(Tally{1, 10})

		require.Equal(t, want, maps.Collect(totals.All()))
		require.Equal(t, wantBefore, maps.Collect(before.All()))
		require.Equal(t, []string{name}, slices.Collect(totals.ChangedSince(before)))
		require.LessOrEqual(t, len(totals.recent), maxRecent)
	}
}

// route returns a commit of one record for a destination.
func route(destination string) Commit {
	return Commit{Entries: []Entry{{Count: 1, Routes: []Route{{Destination: destination, Tally: Tally{1, 10}}}}}}
}

func TestAForgottenRouteStaysForgottenAndRestartsAtZero(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk := memfs.New()
		segmentBytes := rapid.SampledFrom([]int64{tiny, roomy}).Draw(t, "segment bytes")
		j := open(t, disk, segmentBytes)
		want := map[string]Tally{}
		names := rapid.SampledFrom([]string{"a", "b", "c"})
		t.Repeat(map[string]func(*rapid.T){
			"one group of commits": func(t *rapid.T) {
				var group []*Commit
				for _, name := range rapid.SliceOfN(names, 1, 4).Draw(t, "names") {
					if rapid.Bool().Draw(t, "forget") {
						group = append(group, &Commit{forget: []string{name}})
						delete(want, name)
					} else {
						group = append(group, new(route(name)))
						want[name] = want[name].Plus(Tally{1, 10})
					}
				}
				shown := j.Head().Totals
				before := maps.Collect(shown.All())
				require.NoError(t, j.flush(group))
				require.Equal(t, before, maps.Collect(shown.All()))
			},
			"forget": func(t *rapid.T) {
				name := names.Draw(t, "name")
				require.NoError(t, j.ForgetRoutes([]string{name, "unknown"}))
				delete(want, name)
			},
			"roll": func(t *rapid.T) { require.NoError(t, j.Roll()) },
			"crash": func(t *rapid.T) {
				disk = disk.Crash(memfs.KeepNone)
				j = open(t, disk, segmentBytes)
			},
			"": func(t *rapid.T) { require.Equal(t, want, maps.Collect(j.Head().Totals.All())) },
		})
	})
}

func TestForgottenRoutesLeaveTheSnapshotAndKeepTheirEntries(t *testing.T) {
	j := open(t, memfs.New(), roomy)
	require.NoError(t, j.Append(route("kept")))
	require.NoError(t, j.Roll())
	small := j.RollBytes()

	var sites []string
	for i := range 2 * maxRecent {
		sites = append(sites, fmt.Sprint("shops:store-", i))
		require.NoError(t, j.Append(route(sites[i])))
	}
	require.NoError(t, j.ForgetRoutes(sites))
	require.NoError(t, j.Roll())
	require.Less(t, j.RollBytes(), small+16)
	require.Len(t, read(t, j), 1+len(sites))
}
