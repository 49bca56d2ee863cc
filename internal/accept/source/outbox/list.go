package outbox

import (
	"context"
	"fmt"
	"slices"

	"github.com/relay/relay/internal/accept/source"
)

// manyHeads is the size at which a listing gets the memory for its whole limit. Growing it step by step would make five
// times as much garbage.
const manyHeads = 256

// List implements source.Source.
func (o *Outbox) List(ctx context.Context, q source.Query) (listing source.Listing, err error) {
	for again := true; again; {
		size := min(int(o.listSize), max(q.Limit, 1))
		err = o.asReader(ctx, func(ctx context.Context, t *table) (err error) {
			listing, err = o.list(ctx, t, q, size)
			return err
		})
		// Even an empty listing lets the size grow back. While the size is small, every poll needs many statements.
		again = o.listSize.adjust(size, err)
	}
	return listing, err
}

// list fetches at most size rows with each statement, since statement_timeout limits each statement on its own. All the
// statements read one cursor, so they see the table at one moment.
func (o *Outbox) list(ctx context.Context, t *table, q source.Query, size int) (source.Listing, error) {
	sql := t.list
	if q.Sums {
		sql = t.listWithSums
	}
	firsts := arrayOf(q.Ranges, func(r source.Range) int64 { return r.First })
	lasts := arrayOf(q.Ranges, func(r source.Range) int64 { return r.Last })
	statements := []*statement{plain(sql, firsts, lasts, fmt.Sprint(q.Limit))}

	var listing source.Listing
	statements = append(statements, &statement{sql: "FETCH 1 FROM heads", onRow: func(v [][]byte) {
		listing.OldestWriter = uint64(int64Of(v[0]))
		listing.NextWriter = uint64(int64Of(v[1]))
	}})

	var topic string // rows in sequence often have one topic, and then share its memory
	fetch := plain(fmt.Sprintf("FETCH %d FROM heads", size))
	fetch.onRow = func(v [][]byte) {
		if topic != string(v[2]) {
			topic = string(v[2])
		}
		ref := source.Ref{Seq: int64Of(v[0]), Sum: uint64(int64Of(v[1]))}
		if len(listing.Heads) == manyHeads {
			listing.Heads = slices.Grow(listing.Heads, q.Limit-manyHeads)
		}
		listing.Heads = append(listing.Heads, source.Head{Ref: ref, Topic: topic})
	}
	for left := q.Limit; left > 0; left -= size {
		statements = append(statements, fetch)
	}

	if err := o.reader.transact(ctx, statements...); err != nil {
		return source.Listing{}, err
	}
	for i := 1; i < len(listing.Heads); i++ {
		if seq := listing.Heads[i].Seq; seq == listing.Heads[i-1].Seq {
			return source.Listing{}, t.repeatedSeq(seq)
		}
	}
	return listing, nil
}
