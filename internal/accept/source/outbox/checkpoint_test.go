package outbox

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/base/wire"
)

// rowOf returns an outbox row as if the given transaction had written it. The last arguments are its id, topic, key and
// content type.
func rowOf(seq int64, transaction uint32, data string, names ...string) *row {
	r := &row{Ref: source.Ref{Seq: seq}, data: []byte(data)}
	binary.BigEndian.PutUint32(r.inserter[:], transaction)
	copy(r.names[:], names)
	return r
}

func TestARowWithNoIDGetsTheIDThatReleasedRelaysGiveIt(t *testing.T) {
	// These two ids are what relay 0.2.0 gave to rows without an id. They must not change.
	assert.Equal(t, "1-b633e1fb48fd509d", rowOf(1, 731, "x", "", "t", "k", "a/b").madeUpID())
	assert.Equal(t, "2-05ff415d8ca9d092", rowOf(2, 731, "", "", "t").madeUpID())

	r := newRig(t, standardTable+"INSERT INTO outbox VALUES (DEFAULT, NULL, 't', 'k', 'a/b', 'x')")
	var transaction uint32
	_, err := fmt.Sscan(r.db.Texts("SELECT xmin::text FROM outbox")[0], &transaction)
	require.NoError(t, err)
	assert.Equal(t, rowOf(1, transaction, "x", "", "t", "k", "a/b").madeUpID(), r.items(r.locked())[0].Message.ID)
}

// withCheckpoint gives the source a saved note from format 2 of the data directory. The note says that 7 rows were
// taken, of which the last were row "a" with sequence number 1 and row "c" with sequence number 3.
func (r *rig) withCheckpoint() *rig {
	r.note = wire.Uints(nil, 7, rowOf(1, 0, "x", "a", "t").hash()+rowOf(3, 0, "x", "c", "t").hash())
	for range 2 { // encode the sequence numbers 1 and 3 as two ranges, each with a gap of 1 and a length of 1
		r.note = wire.Uints(binary.AppendVarint(r.note, 1), 1)
	}
	return r
}

const threeRows = "INSERT INTO outbox (id, topic, data) VALUES ('a', 't', 'x'), ('b', 't', 'x'), ('c', 't', 'x');"

func TestACheckpointDeletesOnlyTheRowsThatWereStored(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		meanwhile string
		left      []int64
	}{
		"the rows are still there": {"", []int64{2}},
		"the rows were deleted":    {"DELETE FROM outbox WHERE id <> 'b'", []int64{2}},
		"another row has a number": {"UPDATE outbox SET id = 'z' WHERE seq = 3", []int64{1, 2, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, standardTable+threeRows+c.meanwhile).withCheckpoint()
			r.locked()
			assert.Equal(t, c.left, r.left())
			assert.Equal(t, wire.Uints(nil, 7), r.note)
		})
	}
}

func TestACheckpointWaitsForARowThatIsLocked(t *testing.T) {
	r := newRig(t, standardTable+threeRows)
	commit := r.begin("SELECT FROM outbox WHERE seq = 3 FOR UPDATE")
	o := r.withCheckpoint().open()
	require.ErrorContains(t, o.Lock(t.Context()), "stored before the upgrade")
	assert.Len(t, r.left(), 3)

	commit()
	r.await(func(c *assert.CollectT) { assert.NoError(c, o.Lock(t.Context())) })
	assert.Equal(t, []int64{2}, r.left())
}
