package sim

import (
	"slices"
	"strings"
	"sync"

	"github.com/relay/relay/internal/testkit/sourcetest"
)

// bad is a suffix for a message's id. Such a message has an invalid row in the outbox table, so it is a dead letter
// until it is replayed.
const bad = "-bad"

// These events of the model mark what may have happened to a message from an outbox table.
const (
	rowRemoved  = "a TRUNCATE or a restore removed its row"
	rowRestored = "a restore brought its row back"
)

// A table is a simulated outbox table, together with the relays that read it.
type table struct {
	world    *world
	replicas []*host

	// onDelete is called, under mu, with the messages whose rows a relay has just deleted.
	onDelete func([]*message)

	// mu guards the fields below, so that each change to the table looks like one step to the relays.
	mu      sync.Mutex
	rows    sourcetest.Table
	lastSeq int64
	resets  int      // how many times the table was truncated or restored
	deleted []string // the ids of the rows that the current call to Delete has deleted
	reader  *host    // the relay that last took the lock
}

func newTable(w *world, onDelete func([]*message)) *table {
	t := &table{world: w, onDelete: onDelete}
	t.rows.OnDelete = func(row sourcetest.Row) { t.deleted = append(t.deleted, row.ID) }
	return t
}

func (m *message) isBad() bool { return strings.HasSuffix(m.ID, bad) }

// A transaction has inserted some rows, which no relay can see yet.
type transaction struct {
	table    *table
	tx       *sourcetest.Tx
	messages []*message
	resets   int // how many times the table had been truncated or restored when the transaction began
}

// begin starts a transaction on the outbox table, and inserts a row for each message.
func (t *table) begin(messages ...*message) *transaction {
	t.mu.Lock()
	defer t.mu.Unlock()
	tx := t.rows.Begin()
	for _, m := range messages {
		row := sourcetest.Row{ID: m.ID, Topic: m.Topic, Key: m.Key, Data: string(m.Data), Bad: m.isBad()}
		t.lastSeq = tx.Insert(row).Seq
	}
	t.world.logf("the table gets %s to %s, up to seq %d", messages[0].ID, messages[len(messages)-1].ID, t.lastSeq)
	return &transaction{table: t, tx: tx, messages: messages, resets: t.resets}
}

// commit ends the transaction, and reports whether it committed. It rolls back instead if the table has been truncated
// or restored since the transaction began.
func (x *transaction) commit() bool {
	t := x.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if x.resets != t.resets {
		x.tx.Rollback()
		return false
	}
	t.world.model.sending(x.messages, t.world.now())
	t.world.model.accept(x.messages)
	x.tx.Commit()
	return true
}

// A tableBackup is a table's committed rows, and the state of its sequence. The zero value is an empty table.
type tableBackup struct {
	rows    []sourcetest.Row
	lastSeq int64
}

func (t *table) backUp() tableBackup {
	t.mu.Lock()
	defer t.mu.Unlock()
	return tableBackup{t.rows.Rows(), t.lastSeq}
}

// reset replaces the outbox table's rows with those of a backup. New rows then get sequence numbers that were used
// before.
func (t *table) reset(to tableBackup) {
	t.mu.Lock()
	defer t.mu.Unlock()
	model := &t.world.model
	before := t.rows.Rows()
	model.note(rowRemoved, t.messagesOf(without(before, to.rows))...)
	restored := t.messagesOf(without(to.rows, before))
	model.note(rowRestored, restored...)
	model.sending(restored, t.world.now())

	t.resets++
	t.rows.Truncate()
	unused := t.rows.Begin()
	for range to.lastSeq {
		unused.Insert(sourcetest.Row{})
	}
	unused.Rollback()
	t.lastSeq = to.lastSeq
	for _, row := range to.rows {
		t.rows.Put(row)
	}
}

func without(rows, others []sourcetest.Row) []sourcetest.Row {
	return slices.DeleteFunc(slices.Clone(rows), func(row sourcetest.Row) bool { return slices.Contains(others, row) })
}

func (t *table) messagesOf(rows []sourcetest.Row) []*message {
	ids := make([]string, len(rows))
	for i, row := range rows {
		ids[i] = row.ID
	}
	return t.world.model.withIDs(ids...)
}

// left returns the ids of the committed rows that are still in the outbox table.
func (t *table) left() (ids []string) {
	for _, row := range t.backUp().rows {
		ids = append(ids, row.ID)
	}
	return ids
}

// lastReader returns the relay that last took the table's lock.
func (t *table) lastReader() *host {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reader == nil {
		return t.replicas[0]
	}
	return t.reader
}
