package storage

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/testkit/memfs"
)

// A backlog is a fake Backlog. It remembers the position and the payload of each record that it still needs.
type backlog struct {
	cursor  uint64
	skipped positions.Set
	needs   map[uint64]string
}

func (b *backlog) SavedPosition() uint64                    { return b.cursor }
func (b *backlog) Unneeded() *positions.Bitmap              { return b.skipped.Load() }
func (b *backlog) Queued() (all, delayed journal.Tally)     { return all, delayed }
func (b *backlog) DropCopies(context.Context, uint64) error { return nil }
func (b *backlog) Kept() (queued, copies *positions.Bitmap) {
	return new(positions.Bitmap), new(positions.Bitmap)
}

// pass moves the fake backlog's cursor to the given position. It also gives up about a third of the next records, as if
// they were parked.
func (b *backlog) pass(t *testing.T, r *rand.Rand, to uint64) {
	notes := journal.Notes{}
	for position := b.cursor; position < b.cursor+100; position++ {
		if _, needed := b.needs[position]; needed && position >= to && r.IntN(3) == 0 {
			b.skipped.Add(notes, []uint64{position})
			delete(b.needs, position)
		}
	}
	for ; b.cursor < to; b.cursor++ {
		delete(b.needs, b.cursor)
	}
	require.NoError(t, b.skipped.Journal.Append(journal.Commit{Notes: notes}))
}

func (b *backlog) check(t *testing.T, j *journal.Journal, name string) {
	found := 0
	for e, err := range j.Scan(journal.Place{Position: b.cursor}, j.Head().Position) {
		require.NoError(t, err)
		if route := e.Route(name); route != nil {
			messages, err := envelope.Block(e.Body).Unpack(nil)
			require.NoError(t, err)
			for i := range messages {
				want, needed := b.needs[e.Place.Position+uint64(i)]
				if needed && route.Has(i) && string(messages[i].Data) == want {
					found++
				}
			}
		}
	}
	require.Equal(t, len(b.needs), found, "records that %s needs", name)
}

// Storage uses estimates to pick the segments to rewrite. An estimate must never decide which records are kept. So the
// payloads here range from empty to large, and from all zeros to noise.
func TestNoNeededRecordIsFreedWhateverItsNeighboursAre(t *testing.T) {
	table := routing.Table{
		{Destination: "stuck", Topics: []string{"rare"}},
		{Destination: "slow", Topics: []string{"rare", "some"}},
		{Destination: "fast", Topics: []string{"*"}},
	}
	for seed := range 4 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			source := rand.NewChaCha8([32]byte{byte(seed)})
			r := rand.New(source)
			d, err := Open(Options{
				FS:       memfs.New(),
				Path:     "/data",
				Limits:   Limits{MaxBytes: 512 << 10},
				IndexDir: t.TempDir(),
				Logger:   slog.New(slog.DiscardHandler),
			})
			require.NoError(t, err)
			defer d.Close()
			backlogs := map[string]*backlog{}
			queues := map[string]Backlog{}
			for _, rule := range table {
				b := &backlog{
					skipped: positions.Set{Journal: d.ParkedLog, Prefix: rule.Destination + "/"},
					needs:   map[uint64]string{},
				}
				backlogs[rule.Destination] = b
				queues[rule.Destination] = b
			}
			d.SetUsers(Users{Backlogs: queues})

			for step := range 120 {
				messages := make([]envelope.Envelope, 1+r.IntN(5))
				for i := range messages {
					data := make([]byte, []int{0, 1, 300, 20 << 10}[r.IntN(4)])
					_, _ = source.Read(data[:len(data)*r.IntN(2)])
					messages[i] = envelope.Envelope{
						ID:    "m",
						Topic: []string{"rare", "some", "some", "most"}[min(r.IntN(30), 3)],
						Data:  data,
					}
				}
				first := d.Messages.Head().Position
				require.NoError(t, d.Admit(journal.Commit{Entries: table.Pack(nil, messages)}))
				for _, rule := range table {
					for i, m := range messages {
						if rule.Takes(m.Topic) {
							backlogs[rule.Destination].needs[first+uint64(i)] = string(m.Data)
						}
					}
				}
				backlogs["fast"].pass(t, r, first+uint64(r.IntN(len(messages)+1)))
				if step%25 == 24 {
					backlogs["slow"].pass(t, r, first/2)
				}
				if step%10 == 9 {
					d.Tidy(t.Context())
					for name, b := range backlogs {
						b.check(t, d.Messages, name)
					}
				}
			}
			require.Less(t, d.Messages.Size(), int64(256<<10), "the rest is freed")
			require.Zero(t, d.Messages.Damaged())
		})
	}
}

// A growingBacklog is a fake queue that appends a record when storage asks which records it still needs. So a segment
// grows after storage has listed the segments.
type growingBacklog struct {
	backlog
	grow func()
}

func (b *growingBacklog) Kept() (queued, copies *positions.Bitmap) {
	b.grow()
	return b.backlog.Kept()
}

func TestASegmentThatGrowsBeforeItIsDroppedIsNotReportedAsFreed(t *testing.T) {
	limits := Limits{MaxBytes: 1 << 20}
	logger := slog.New(slog.DiscardHandler)
	d, err := Open(Options{FS: memfs.New(), Path: "/data", Limits: limits, IndexDir: t.TempDir(), Logger: logger})
	require.NoError(t, err)
	defer d.Close()
	grow := func() {
		table := routing.Table{{Destination: "app", Topics: []string{"*"}}}
		entries := table.Pack(nil, []envelope.Envelope{{ID: "m", Topic: "orders"}})
		require.NoError(t, d.Messages.Append(journal.Commit{Entries: entries}))
	}
	grow()
	d.SetUsers(Users{Backlogs: map[string]Backlog{"app": &growingBacklog{backlog{cursor: 1}, grow}}})
	d.freed = nil

	d.free(t.Context(), d.needs(), atLeisure, func() bool { return false })
	require.Zero(t, d.Messages.First(), "the first record is still there")
	for _, freed := range d.freed {
		require.Zero(t, freed.To, "so its notes must stay")
	}
}
