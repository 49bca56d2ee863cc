// Package sourcetest has the conformance suite for every kind of source.Source, and a model of an outbox table.
package sourcetest

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source"
)

// A Row is one row of a Table.
type Row struct {
	Seq                  int64 // the row's sequence number, which the table chooses
	ID, Topic, Key, Data string
	Bad                  bool // if set, the row becomes a dead letter
	Oversized            bool // if set, the row is too large to read
}

// MessageID returns the id of the row's message: the row's ID, or else one that is made from its content.
func (r Row) MessageID() string { return cmp.Or(r.ID, fmt.Sprintf("%d-%016x", r.Seq, r.ref().Sum)) }

func (r Row) ref() source.Ref {
	return source.Ref{Seq: r.Seq, Sum: xxhash.Sum64String(fmt.Sprintf("%#v", r))}
}

// A Table is an outbox table in memory, with transactions that may commit late. Its zero value is an empty table. It is
// safe for concurrent use.
type Table struct {
	// OnDelete, if set, is called with each row that a relay deletes. It must not use the table.
	OnDelete func(Row)

	mu          sync.Mutex
	rows        []Row // the committed rows, in order of Seq
	lastSeq     int64
	lastWriter  uint64
	writers     map[uint64]bool // the transactions that have not ended
	locked      map[int64]bool  // the rows that the application is changing
	reader      *Conn           // the holder of the table's lock
	listed      int
	truncations int
}

// A Tx is a transaction of the application. Its rows are invisible until it commits.
type Tx struct {
	table  *Table
	number uint64
	rows   []Row
}

// Begin starts a transaction.
func (t *Table) Begin() *Tx {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.writers == nil {
		t.writers = map[uint64]bool{}
	}
	t.lastWriter++
	t.writers[t.lastWriter] = true
	return &Tx{table: t, number: t.lastWriter}
}

// Insert adds a row to the transaction, and returns the row with its new sequence number.
func (tx *Tx) Insert(row Row) Row {
	tx.table.mu.Lock()
	defer tx.table.mu.Unlock()
	tx.table.lastSeq++
	row.Seq = tx.table.lastSeq
	tx.rows = append(tx.rows, row)
	return row
}

// Commit ends the transaction, and makes its rows visible.
func (tx *Tx) Commit() {
	t := tx.table
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, row := range tx.rows {
		t.put(row)
	}
	delete(t.writers, tx.number)
}

// Rollback ends the transaction without adding its rows. Their sequence numbers are never used.
func (tx *Tx) Rollback() {
	tx.rows = nil
	tx.Commit()
}

// Insert commits one row, and returns the row with its new sequence number.
func (t *Table) Insert(row Row) Row {
	tx := t.Begin()
	defer tx.Commit()
	return tx.Insert(row)
}

// Put commits a row under the sequence number that it already has. It replaces any row with that number.
func (t *Table) Put(row Row) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.put(row)
}

// Remove deletes a row, as an operator would.
func (t *Table) Remove(seq int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i, found := t.find(seq); found {
		t.rows = slices.Delete(t.rows, i, i+1)
	}
}

// Truncate deletes every row, and makes the sequence numbers start again from 1. No transaction may be open.
func (t *Table) Truncate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows = nil
	t.lastSeq = 0
	t.truncations++
}

// LockRow locks a row, as an application does that is changing the row. No relay can delete it until unlock is called.
func (t *Table) LockRow(seq int64) (unlock func()) {
	set := func(locked bool) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.locked == nil {
			t.locked = map[int64]bool{}
		}
		t.locked[seq] = locked
	}
	set(true)
	return func() { set(false) }
}

// BreakLock takes the table's lock from its holder, as the database does when the holder's connection ends.
func (t *Table) BreakLock() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reader = nil
}

// Rows returns the committed rows, in order.
func (t *Table) Rows() []Row {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.rows)
}

// Listed returns how many rows the relays' polls have listed so far. It does not count the slow scans of the whole
// table, which also ask for each row's hash.
func (t *Table) Listed() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.listed
}

// The caller of each method below holds t.mu.

func (t *Table) find(seq int64) (index int, found bool) {
	return slices.BinarySearchFunc(t.rows, seq, func(r Row, seq int64) int { return cmp.Compare(r.Seq, seq) })
}

func (t *Table) put(row Row) {
	i, found := t.find(row.Seq)
	if found {
		t.rows[i] = row
	} else {
		t.rows = slices.Insert(t.rows, i, row)
	}
}

func (r Row) item() source.Item {
	item := source.Item{Ref: r.ref(), Oversized: r.Oversized}
	if r.Oversized {
		return item
	}
	item.Message = envelope.Envelope{ID: r.MessageID(), Topic: r.Topic, Key: r.Key, Data: []byte(r.Data)}
	if r.Bad {
		item.Fault = &source.Fault{Reason: "refused", Cause: fmt.Sprintf("the row with seq %d is bad", r.Seq)}
	}
	return item
}
