package outbox

import (
	"encoding/binary"

	"github.com/relay/relay/internal/base/wire"
)

// A checkpoint lists the rows of the last batch that relay stored, by their column seq. Those rows might still be in
// the table. One statement deletes them, so either all of them are in the table or none is. After a TRUNCATE or a
// restore, other rows may have the same seq numbers. The digest, a hash of the rows, tells such rows from the stored
// rows. A checkpoint is stored as:
//
//	accepted, digest   uvarints
//	runs               to the end; a run is a range of consecutive seq numbers
//	a run              a varint (its first seq, minus the end of the run before) and a uvarint (its length)
type checkpoint struct {
	accepted uint64 // how many rows have ever been taken
	digest   uint64 // the sum of the rows' hashes
	seqs     []int64
}

// next returns the checkpoint to store together with the next batch of rows.
func (c checkpoint) next(rows []row) checkpoint {
	next := checkpoint{c.accepted + uint64(len(rows)), digest(rows), make([]int64, len(rows))}
	for i := range rows {
		next.seqs[i] = rows[i].seq
	}
	return next
}

func digest(rows []row) (sum uint64) {
	for i := range rows {
		sum += rows[i].hash
	}
	return sum
}

func (c checkpoint) encode() []byte {
	b := wire.Uints(nil, c.accepted, c.digest)
	end := int64(0)
	for seqs := c.seqs; len(seqs) > 0; {
		n := 1
		for n < len(seqs) && seqs[n] == seqs[n-1]+1 {
			n++
		}
		b = wire.Uints(binary.AppendVarint(b, seqs[0]-end), uint64(n))
		end = seqs[0] + int64(n)
		seqs = seqs[n:]
	}
	return b
}

func decodeCheckpoint(note []byte) (c checkpoint) {
	r := wire.Reader{Rest: note}
	c.accepted = r.Uint()
	c.digest = r.Uint()
	for seq := int64(0); r.More(); {
		seq += r.Int()
		for range min(r.Uint(), batchRows) {
			c.seqs = append(c.seqs, seq)
			seq++
		}
	}
	return c
}
