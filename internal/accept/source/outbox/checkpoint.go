package outbox

import (
	"context"
	"fmt"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/base/wire"
)

// maxCheckpointRows is the most rows that a checkpoint lists.
const maxCheckpointRows = 8192

// A checkpoint is a source's note in a data directory of format 2. A relay of that format deleted rows as soon as it
// had stored them. The checkpoint lists the last rows that it stored. Either all of those rows are still in the table,
// or none is. After a TRUNCATE or a restore, other rows may have the same seq numbers. The digest tells them apart.
//
//	accepted, digest   uvarints
//	runs               to the end; a run is a range of consecutive seq numbers
//	a run              a varint (its first seq, minus the end of the run before) and a uvarint (its length)
//
// A source.Runner keeps a note under the same key, which has only accepted.
type checkpoint struct {
	accepted uint64 // how many rows have ever been taken
	digest   uint64 // the sum of row.hash over the rows
	seqs     []int64
}

func decodeCheckpoint(note []byte) (c checkpoint) {
	r := wire.Reader{Rest: note}
	c.accepted = r.Uint()
	c.digest = r.Uint()
	for seq := int64(0); r.More(); {
		seq += r.Int()
		for range min(r.Uint(), maxCheckpointRows) {
			c.seqs = append(c.seqs, seq)
			seq++
		}
	}
	return c
}

// honourCheckpoint deletes the checkpoint's rows, since the data directory already has their messages. It deletes all
// of them or none, so that the digest is still right if it must try again.
func (o *Outbox) honourCheckpoint(ctx context.Context) error {
	saved := decodeCheckpoint(o.opts.Note.Load())
	if len(saved.seqs) == 0 {
		return nil
	}
	t := o.reader.table
	var refs []source.Ref
	var digest uint64
	_, err := o.readRows(ctx, t, t.read, saved.seqs, envelope.MaxData, func(r *row) {
		refs = append(refs, r.Ref)
		digest += r.hash()
	})
	if err != nil {
		return err
	}

	if len(refs) > 0 && digest == saved.digest {
		d := deletion{conn: o.reader, table: t}
		_, err := d.exec(ctx, t.delete, refs, nil)
		if err == nil {
			err = d.checkGone(ctx, refs)
		}
		if err != nil {
			return fmt.Errorf("cannot delete the rows that were stored before the upgrade: %w", err)
		}
	}
	return o.opts.Note.Save(wire.Uints(nil, saved.accepted))
}
