package storage

import (
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/testkit/memfs"
)

func TestNothingIsRememberedOfABacklogThatIsGone(t *testing.T) {
	d, err := Open(Options{
		FS:       memfs.New(),
		Path:     "/data",
		Limits:   Limits{MaxBytes: 1 << 20, Retain: time.Hour},
		IndexDir: t.TempDir(),
		Logger:   slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	defer d.Close()
	b := &backlog{skipped: positions.Set{Journal: d.ParkedLog, Prefix: "skipped/"}}
	d.SetUsers(Users{Backlogs: map[string]Backlog{"kept": b, "gone": b}})
	d.Tidy(t.Context())
	require.Len(t, d.retention, 2)

	d.SetUsers(Users{Backlogs: map[string]Backlog{"kept": b}})
	d.Tidy(t.Context())
	require.Equal(t, []string{"kept"}, slices.Collect(maps.Keys(d.retention)))
	require.Equal(t, []string{"kept"}, slices.Collect(maps.Keys(d.lateEnds.by)))
}
