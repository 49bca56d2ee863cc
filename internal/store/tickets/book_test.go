package tickets

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/testkit/memfs"
)

// A rig is the tickets of one source, for a test, on a filesystem in memory.
type rig struct {
	t       *testing.T
	fs      *memfs.FS
	journal *journal.Journal
	store   *Store
	book    *Book
}

func openRig(t *testing.T, fs *memfs.FS) *rig {
	j, err := journal.Open(journal.Options{FS: fs, Dir: "/messages"})
	require.NoError(t, err)
	t.Cleanup(func() { _ = j.Close() })
	store, err := Open(fs, "/sources", j)
	require.NoError(t, err)
	return &rig{t, fs, j, store, store.Book("orders")}
}

// afterPowerCut syncs the journal, cuts the power, and loads the tickets again.
func (r *rig) afterPowerCut() *rig {
	require.NoError(r.t, r.journal.Sync())
	return openRig(r.t, r.fs.Crash(memfs.KeepNone))
}

// issue opens tickets for the items with the sequence numbers from first to last. Each item's hash is seven times its
// number.
func (r *rig) issue(first, last int64) envelope.Run {
	var refs []Ref
	for seq := first; seq <= last; seq++ {
		refs = append(refs, Ref{seq, uint64(7 * seq)})
	}
	issued, err := r.book.Issue(refs)
	require.NoError(r.t, err)
	return issued
}

func (r *rig) close(first, end uint64) {
	at := &positions.Bitmap{}
	at.AddRun(envelope.Run{First: first, End: end})
	r.book.Close(at)
}

func (r *rig) all() (open []Ticket) {
	require.NoError(r.t, r.book.Between(math.MinInt64, math.MaxInt64, func(t Ticket) { open = append(open, t) }))
	return open
}

func TestOpenTicketsSurviveAPowerCutAndPositionsAreNotUsedAgain(t *testing.T) {
	r := openRig(t, memfs.New())
	r.issue(-1, perFile)
	r.close(1, perFile)
	lane := r.book.Lane()

	r = r.afterPowerCut()
	r.book.Resume(perFile + 1) // The last ticket's message was never stored.
	require.Equal(t, lane, r.book.Lane())
	open := []Ticket{{Ref{-1, math.MaxUint64 - 6}, 0}, {Ref{perFile - 1, 7 * (perFile - 1)}, perFile}}
	require.Equal(t, open, r.all())
	require.Equal(t, envelope.Run{First: 2 * perFile, End: 2*perFile + 1}, r.issue(-1, -1))

	found, err := r.book.Find([]int64{-1, 0, perFile - 1})
	require.NoError(t, err)
	require.Equal(t, map[int64]uint64{-1: 2 * perFile, perFile - 1: perFile}, found)
}

func TestALookupReadsOnlyTheFilesThatMayHaveItsNumbers(t *testing.T) {
	r := openRig(t, memfs.New())
	r.issue(1, 10*perFile)
	reads := 0
	r.fs.SetHook(func(c memfs.Call) error {
		if c.Op == memfs.OpRead {
			reads++
		}
		return nil
	})
	found, err := r.book.Find([]int64{0, 5, 10*perFile + 1})
	require.NoError(t, err)
	require.Equal(t, map[int64]uint64{5: 4}, found)
	require.Equal(t, 1, reads)
}

func TestTidyingLeavesLittleMoreThanTheOpenTickets(t *testing.T) {
	r := openRig(t, memfs.New())
	r.issue(1, 3*perFile+1)
	require.EqualValues(t, (3*perFile+1)*ticketBytes, r.store.Size())
	r.close(0, 100)
	r.close(101, 3*perFile+1)
	require.NoError(t, r.book.Tidy())
	require.EqualValues(t, 2*ticketBytes, r.store.Size(), "one open ticket, and the newest file")

	r = r.afterPowerCut()
	require.Equal(t, []Ticket{{Ref{101, 707}, 100}}, r.all())
	lane := r.book.Lane()
	require.NoError(t, r.book.Renew())
	require.Equal(t, lane, r.book.Lane(), "a ticket is open")

	r.close(100, 101)
	require.NoError(t, r.book.Renew())
	require.NotEqual(t, lane, r.book.Lane())
	require.Zero(t, r.store.Size())
}

func TestADamagedTicketNeverNamesAnItemAtAnotherPosition(t *testing.T) {
	f := newFile(perFile)
	good := []Ticket{{Ref{1, 11}, perFile + 1}, {Ref{2, 22}, perFile + 3}, {Ref{3, 33}, perFile + 9}}
	for bit := range 8 * len(good) * ticketBytes {
		data := f.encode(good)
		data[bit/8] ^= 1 << (bit % 8)
		for _, read := range f.decode(data) {
			for _, original := range good {
				require.False(t, read.Ref == original.Ref && read.Position != original.Position, "bit %d", bit)
			}
		}
	}
	require.Equal(t, good, f.decode(append(f.encode(good), make([]byte, 100)...)), "a torn write leaves zeros")
}
