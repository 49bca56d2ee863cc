package parked

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withAThirdRemoved returns a store to which 900 dead letters were added, and from which every third was removed.
func withAThirdRemoved(t *testing.T) *rig {
	r := newRig(t)
	for from := 0; from < 900; from += 30 {
		r.add(letters(from, 30)...)
	}
	var removed []uint64
	for i, ref := range refs(r.all()) {
		if i%3 == 0 {
			removed = append(removed, ref)
		}
	}
	r.apply(Change{Remove: removed})
	return r
}

func TestUrgentCompactionFreesWhatIsNotWorthItOtherwise(t *testing.T) {
	r := withAThirdRemoved(t)
	want := facts(r.all())
	journalBytes := r.journal.Size()
	indexBytes := r.indexBytes.Load()

	r.compact()
	assert.Equal(t, journalBytes+indexBytes, r.Size())

	require.NoError(t, r.Compact(t.Context(), urgent))
	assert.Less(t, r.journal.Size(), journalBytes*5/6)
	assert.Less(t, r.indexBytes.Load(), indexBytes*5/6)
	assert.Equal(t, want, facts(r.all()))

	calls := r.fs.Calls()
	require.NoError(t, r.Compact(t.Context(), urgent))
	assert.Equal(t, calls, r.fs.Calls(), "a node that stays full does not copy its dead letters again and again")

	r.restart()
	assert.Equal(t, want, facts(r.all()))
}

func TestUrgentCompactionMovesASegmentAtATimeUntilThereIsRoom(t *testing.T) {
	r := withAThirdRemoved(t)
	size := r.journal.Size()
	oldHead := r.journal.Head().Position
	require.NoError(t, r.Compact(t.Context(), func() bool {
		assert.LessOrEqual(t, r.journal.Size(), size, "each move is paid for before the next")
		return r.journal.Size() > size*19/20
	}))
	assert.LessOrEqual(t, r.journal.Size(), size*19/20)
	assert.Less(t, r.journal.First(), oldHead/2, "most messages stay where they are")
}

func TestSmallMessagesAreNotBilledForLargeOnesThatSharedTheirBlock(t *testing.T) {
	r := newRig(t)
	messages := letters(0, 40)
	for i := range 4 {
		messages[i].Data = make([]byte, 8<<10)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(messages[i].Data)
	}
	r.add(messages...)
	r.apply(Change{Remove: refs(r.all()[:4])})
	stored := r.SizeOf(func(string) bool { return true }) - r.indexBytes.Load()
	assert.Less(t, stored, int64(4<<10))

	require.NoError(t, r.Compact(t.Context(), urgent))
	assert.Less(t, r.journal.Size(), int64(4<<10))
	assert.Equal(t, ids(messages[4:]), ids(r.all()))
}
