package outbox

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/relay/relay/internal/accept/source"
)

// Read implements source.Source.
func (o *Outbox) Read(ctx context.Context, seqs []int64, maxBytes int) (items []source.Item, done int, err error) {
	for again := true; again; {
		chosen := seqs[:min(len(seqs), int(o.readSize))]
		err = o.asReader(ctx, func(ctx context.Context, t *table) (err error) {
			items = make([]source.Item, 0, len(chosen))
			done, err = o.readRows(ctx, t, t.read, chosen, maxBytes, func(r *row) {
				items = append(items, t.item(r, o.opts.MessageBytes))
			})
			if len(chosen) == 1 && hasCode(err, untranslatable) {
				fault := invalid(chosen[0], err)
				done, err = o.readRows(ctx, t, t.readUnconverted, chosen, maxBytes, func(r *row) {
					item := t.item(r, o.opts.MessageBytes)
					item.Fault = fault
					items = append(items, item)
				})
			}
			return err
		})
		again = o.readSize.adjust(len(chosen), err)
		if err == nil && done < len(chosen) {
			// Postgres measures every row that it is asked for, so ask for not many more than will fit.
			o.readSize = min(o.readSize, batchSize(2*done))
		}
	}
	if err != nil {
		return nil, 0, err
	}
	return items, done, nil
}

// readRows runs a form of readSQL, and calls visit with each row, in order, until the rows reach maxBytes. It returns
// how many of the numbers it has dealt with. visit may keep the row's values, but not the row.
func (o *Outbox) readRows(
	ctx context.Context, t *table, sql batchSQL, seqs []int64, maxBytes int, visit func(*row),
) (int, error) {
	var r row
	var count, total int
	var repeated error
	maxBytes = max(maxBytes, 1)
	form := sql.formFor(seqs[0], seqs[len(seqs)-1], len(seqs))
	read := plain(form, arrayOf(seqs, func(seq int64) int64 { return seq }), fmt.Sprint(maxBytes))
	read.onRow = func(values [][]byte) {
		if count > 0 && int64Of(values[0]) == r.Seq {
			repeated = t.repeatedSeq(r.Seq)
		}
		if total >= maxBytes { // Postgres counts only the payloads, so it may send more
			return
		}
		r.decode(values)
		visit(&r)
		count++
		total += r.size + r.excessBytes()
	}
	var numbering string
	if err := o.reader.transact(ctx, read, t.numbering(&numbering)); err != nil {
		return 0, err
	}
	if numbering != o.numbering {
		return 0, errRenumbered
	}
	if total < maxBytes {
		return len(seqs), repeated
	}
	last, _ := slices.BinarySearch(seqs, r.Seq)
	return last + 1, repeated
}

// The positions of the nameFields in row.names.
const (
	idField = iota
	topicField
	keyField
	contentTypeField
)

// A row is one row of the table.
type row struct {
	source.Ref
	inserter [4]byte                 // the id of the transaction that wrote the row
	size     int                     // of the payload
	data     []byte                  // nil if the payload is NULL, or larger than envelope.MaxData
	names    [len(nameFields)]string // empty for NULL
	extras   [][]byte                // in the order of table.extras; nil for NULL
}

// decode sets r from a row of the result of table.read.
func (r *row) decode(values [][]byte) {
	r.Seq = int64Of(values[0])
	r.Sum = uint64(int64Of(values[1]))
	copy(r.inserter[:], values[3])
	r.data = bytes.Clone(values[4])
	r.size = max(int(int64Of(values[2])), len(r.data)) // text may grow when Postgres converts it to UTF-8

	texts := values[5:]
	for i := range r.names {
		if r.names[i] != string(texts[i]) { // share the memory of the previous row's value, if it is the same
			r.names[i] = string(texts[i])
		}
	}
	r.extras = r.extras[:0]
	for _, value := range texts[len(r.names):] {
		r.extras = append(r.extras, bytes.Clone(value))
	}
}

// excessBytes returns the size of the row's fields beyond what is usual, so that huge fields cannot fill the memory.
func (r *row) excessBytes() int {
	const usual = 512
	size := 0
	for _, name := range r.names {
		size += len(name)
	}
	for _, value := range r.extras {
		size += len(value)
	}
	return max(size-usual, 0)
}
