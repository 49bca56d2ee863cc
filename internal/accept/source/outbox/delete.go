package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/relay/relay/internal/accept/source"
)

// deleteSettings stop a DELETE from waiting for the application. They also make the deletion durable, because a row
// that came back after a crash of Postgres would be sent again.
const deleteSettings = `SELECT set_config('lock_timeout', '20ms', true),
  CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END`

var errKept = errors.New("not deleted by relay's DELETE: look for a trigger, a rule, or a row-level security policy")

// Delete implements source.Source.
func (o *Outbox) Delete(ctx context.Context, refs []source.Ref) (busy []source.Ref, err error) {
	// Behind a pooler, a second connection might wait for ever for the session that the reader has.
	c := o.reader
	if c.direct.Load() {
		c = o.deleter
	}
	refs = slices.Clone(refs)
	slices.SortFunc(refs, func(a, b source.Ref) int { return cmp.Compare(a.Seq, b.Seq) })

	var kept error
	for len(refs) > 0 {
		batch := firstDistinct(refs, int(o.deleteSize))
		d := deletion{conn: c}
		err := c.do(ctx, func(ctx context.Context) error { return d.run(ctx, batch) })
		switch again := o.deleteSize.adjust(len(batch), err); {
		case again:
			continue
		case errors.Is(err, errKept): // the other rows can still be deleted
			kept = err
		case err != nil:
			return nil, err
		}
		busy = append(busy, d.busy...)
		refs = refs[len(batch):]
	}
	return busy, kept
}

// firstDistinct returns up to limit refs from the start of a sorted list, and stops before a Seq that repeats.
func firstDistinct(refs []source.Ref, limit int) []source.Ref {
	n := 1
	for n < min(len(refs), limit) && refs[n].Seq != refs[n-1].Seq {
		n++
	}
	return refs[:n]
}

// A deletion deletes one batch of rows.
type deletion struct {
	conn  *connection
	table *table
	busy  []source.Ref // the result: the rows that the application has locked
}

// run deletes the rows that match refs, which are in rising order. Usually that takes one statement.
func (d *deletion) run(ctx context.Context, refs []source.Ref) (err error) {
	d.table, err = d.conn.currentTable(ctx)
	if err != nil {
		return err
	}
	deleted, err := d.exec(ctx, d.table.deleteUnlocked, refs, nil)
	if deleted == len(refs) || err != nil && !hasCode(err, lockNotAvailable) {
		return err
	}

	// The other rows are gone, have changed, or have been locked at some time.
	groups, err := d.find(ctx, refs)
	if hasCode(err, lockNotAvailable) { // the whole table is locked
		d.busy = refs
		return nil
	}
	if err != nil {
		return err
	}
	return d.deleteGroups(ctx, groups)
}

// find returns those of the refs whose rows are in the table. It groups them by the transaction that last locked the
// row. So either all the rows of a group are locked now, or none is.
func (d *deletion) find(ctx context.Context, refs []source.Ref) ([][]source.Ref, error) {
	byLocker := map[string][]source.Ref{}
	_, err := d.exec(ctx, d.table.find, refs, func(values [][]byte) {
		bySeq := func(r source.Ref, seq int64) int { return cmp.Compare(r.Seq, seq) }
		i, _ := slices.BinarySearchFunc(refs, int64Of(values[0]), bySeq)
		locker := string(values[1])
		byLocker[locker] = append(byLocker[locker], refs[i])
	})
	return slices.Collect(maps.Values(byLocker)), err
}

// deleteGroups deletes the groups that are not locked, and adds the others to d.busy. It tries all the groups at once,
// and then each half on its own.
func (d *deletion) deleteGroups(ctx context.Context, groups [][]source.Ref) error {
	refs := slices.Concat(groups...)
	if len(refs) == 0 {
		return nil
	}
	slices.SortFunc(refs, func(a, b source.Ref) int { return cmp.Compare(a.Seq, b.Seq) })
	deleted, err := d.exec(ctx, d.table.delete, refs, nil)
	switch locked := hasCode(err, lockNotAvailable); {
	case locked && len(groups) == 1:
		d.busy = append(d.busy, refs...)
		return nil
	case locked:
		half := len(groups) / 2
		if err := d.deleteGroups(ctx, groups[:half]); err != nil {
			return err
		}
		return d.deleteGroups(ctx, groups[half:])
	case err != nil, deleted == len(refs):
		return err
	}
	return d.checkGone(ctx, refs)
}

// checkGone returns errKept if a row that relay has deleted is still in the table.
func (d *deletion) checkGone(ctx context.Context, refs []source.Ref) error {
	groups, err := d.find(ctx, refs)
	if err != nil || len(groups) == 0 {
		return err
	}
	return fmt.Errorf("the row with seq %d in table %s is %w", groups[0][0].Seq, d.table.name.SQL(), errKept)
}

// exec runs a statement on the rows that match refs, which are in rising order. It returns how many rows the statement
// affected.
func (d *deletion) exec(ctx context.Context, sql batchSQL, refs []source.Ref, onRow func([][]byte)) (int, error) {
	seqs := arrayOf(refs, func(r source.Ref) int64 { return r.Seq })
	sums := arrayOf(refs, func(r source.Ref) int64 { return int64(r.Sum) })
	form := sql.formFor(refs[0].Seq, refs[len(refs)-1].Seq, len(refs))
	s := &statement{sql: form, args: []string{seqs, sums}, onRow: onRow}
	// A deferred constraint would fail in the COMMIT, while a pooled session holds the lock; see connection.renewal.
	err := d.conn.transact(ctx, plain(deleteSettings), plain("SET CONSTRAINTS ALL IMMEDIATE"), s)
	if err != nil {
		return 0, err
	}
	return s.affected, nil
}
