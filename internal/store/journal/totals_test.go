package journal

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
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
