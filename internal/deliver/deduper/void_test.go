package deduper

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/claimlog"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/memfs"
)

// A slowStore is a store of claims that delays the answer to its first look-up until the channel resume is closed.
type slowStore struct {
	dedupe.Store
	resume chan struct{}
	asked  bool
}

func (s *slowStore) Lookup(ctx context.Context, keys []dedupe.Key) ([]dedupe.Token, error) {
	tokens, err := s.Store.Lookup(ctx, keys)
	if !s.asked {
		s.asked = true
		<-s.resume
	}
	return tokens, err
}

func openDir(t *testing.T) *storage.Dir {
	dir, err := storage.Open(storage.Options{
		FS:       memfs.New(),
		Path:     "/data",
		Limits:   storage.Limits{MaxBytes: 1 << 30},
		IndexDir: t.TempDir(),
		Logger:   slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	return dir
}

func TestVoidWaitsForAVerdictThatHasMissedIt(t *testing.T) {
	for _, name := range []string{"Decide", "Recheck"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := openDir(t)
				defer dir.Close()
				embedded := dedupe.NewEmbedded(claimlog.New(dir.Claims), time.Hour, 1<<20)
				store := &slowStore{Store: embedded, resume: make(chan struct{})}
				d := New(store, "group", dir.Messages, receipts.Open(dir.Messages))

				m := envelope.Envelope{ID: "m", Topic: "orders", Origin: "shop"}
				table := routing.Table{{Destination: "app", Topics: []string{"*"}, Sink: true}}
				entries := table.Pack(nil, []envelope.Envelope{m, m})
				require.NoError(t, dir.Messages.Append(journal.Commit{Entries: entries}))
				var first, second Record
				for e := range dir.Messages.Scan(journal.Place{}, 2) {
					lineages := routing.LineagesOf(e)
					first = Record{Envelope: &m, Lineage: lineages.At(0, true)}
					second = Record{Envelope: &m, Lineage: lineages.At(1, true)}
				}
				_, err := d.Recheck(t.Context(), "app", []Record{first}) // this makes the first record's claim
				require.NoError(t, err)
				batch, err := d.Read(Cursor{Sinks: []string{"app"}}, 2)
				require.NoError(t, err)

				go func() {
					var err error
					if name == "Decide" {
						_, err = d.Decide(t.Context(), batch, 0)
					} else {
						_, err = d.Recheck(t.Context(), "app", []Record{second})
					}
					assert.NoError(t, err)
				}()
				synctest.Wait()
				voided := make(chan error, 1)
				go func() { voided <- d.Void(t.Context(), "app", []Record{first}) }()
				synctest.Wait()
				assert.Empty(t, voided, "the discard would be committed before the verdict")
				close(store.resume)
				assert.NoError(t, <-voided)
				synctest.Wait()
			})
		})
	}
}
