package migrate

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/memfs"
)

func TestTheKindOfADestinationWithOnePendingMessageIsFound(t *testing.T) {
	checked := func(to uint64, sink string) journal.Notes {
		return journal.Notes{notekey.DedupeCursor: wire.Bytes(wire.Uints(nil, to, 0, 1), sink)}
	}
	answered := func(notes journal.Notes) journal.Notes {
		notes[notekey.Receivers+"out"] = []byte{1}
		return notes
	}
	for name, c := range map[string]struct {
		notes    journal.Notes
		embedded bool
		want     string
	}{
		"dedupe lists it":             {checked(1, "out"), false, "sink"},
		"dedupe has passed it":        {checked(1, "other"), false, "link"},
		"dedupe has not reached it":   {checked(0, "other"), false, ""},
		"embedded dedupe ignores it":  {checked(0, "other"), true, "link"},
		"format 1 lists no sinks":     {journal.Notes{notekey.DedupeCursor: {1, 0}}, true, ""},
		"embedded dedupe never ran":   {nil, true, "link"},
		"Redis never answered":        {nil, false, ""},
		"a relay has answered":        {answered(journal.Notes{}), false, "link"},
		"a link became a sink before": {answered(checked(1, "out")), false, "sink"},
		"its kind is known":           {journal.Notes{notekey.Kind + "out": []byte("sink")}, true, "sink"},
	} {
		dir, err := storage.Open(storage.Options{
			FS:       memfs.New(),
			Path:     "/data",
			IndexDir: t.TempDir(),
			Limits:   storage.Limits{MaxBytes: 1 << 30},
			Logger:   slog.New(slog.DiscardHandler),
		})
		require.NoError(t, err)
		table := routing.Table{{Destination: "out", Topics: []string{"*"}}}
		entries := table.Pack(nil, []envelope.Envelope{{ID: "m", Topic: "orders", Origin: "shop", Time: time.Now()}})
		require.NoError(t, dir.Messages.Append(journal.Commit{Entries: entries, Notes: c.notes}))

		require.NoError(t, Kinds(dir, c.embedded))
		assert.Equal(t, c.want, string(dir.Messages.Note(notekey.Kind+"out")), name)
		require.NoError(t, dir.Close())
	}
}
