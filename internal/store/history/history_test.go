package history

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

func attempt(i int) *Attempt {
	return &Attempt{
		Attempt: api.Attempt{
			Time:   time.UnixMilli(1_800_000_000_000 + int64(i)).UTC(),
			Status: 500,
			Reply:  strings.Repeat("r", 1000),
			Error:  fmt.Sprint("failure ", i),
		},
		Message: &envelope.Envelope{
			ID:     fmt.Sprint("m", i),
			Topic:  "orders",
			Origin: "shop",
			Key:    "k",
			Data:   []byte("a private payload"),
		},
		Destination: "hook",
		Home:        uint64(i * 37 % 101),
		Exact:       i%2 == 0,
		Bytes:       17,
		Number:      i + 1,
	}
}

func TestAttemptsComeBackInOrderWithoutTheirPayloads(t *testing.T) {
	var b Batch
	require.True(t, b.Empty())
	for i := range 200 {
		b.Add(attempt(i))
	}
	c := b.Commit()
	assert.True(t, c.Lazy, "history costs no fsync")
	require.Greater(t, len(c.Entries), 1)

	n := 0
	for _, e := range c.Entries {
		attempts, err := Attempts(&e, new(envelope.Unpacker), func(*envelope.Envelope) bool { return true })
		require.NoError(t, err)
		var homes []uint64
		for _, got := range attempts {
			want := attempt(n)
			want.Message.Data = nil
			want.Message.Time = got.Message.Time
			require.Equal(t, want, got)
			homes = append(homes, got.Home)
			n++
		}
		lowest, highest := Homes(&e)
		assert.Equal(t, []uint64{slices.Min(homes), slices.Max(homes)}, []uint64{lowest, highest})
	}
	assert.Equal(t, 200, n)
}

func TestALookUpGetsOnlyItsOwnAttempts(t *testing.T) {
	var b Batch
	for _, i := range []int{1, 2, 1} {
		b.Add(attempt(i))
	}
	isFirst := func(e *envelope.Envelope) bool { return e.ID == "m1" }
	attempts, err := Attempts(&b.Commit().Entries[0], new(envelope.Unpacker), isFirst)
	require.NoError(t, err)
	var indexes []int
	for i := range attempts {
		indexes = append(indexes, i)
	}
	assert.Equal(t, []int{0, 2}, indexes)
}

func TestAnEntryOfFormat1HasNoHighestHome(t *testing.T) {
	lowest, highest := Homes(&journal.Entry{Meta: wire.Uints(nil, 7)})
	assert.Equal(t, []uint64{7, math.MaxUint64}, []uint64{lowest, highest})
}
