package sourcetest

import (
	"testing"

	"github.com/relay/relay/internal/accept/source"
)

// model lets the conformance tests for sources run on the fake outbox table.
type model struct{ table Table }

func (m *model) Connect() source.Source    { return m.table.Connect() }
func (m *model) LockItem(seq int64) func() { return m.table.LockRow(seq) }
func (m *model) BreakLock()                { m.table.BreakLock() }

func (m *model) Write(data string) (int64, func()) {
	tx := m.table.Begin()
	return tx.Insert(Row{Topic: "orders", Data: data}).Seq, tx.Commit
}

func (m *model) Replace(seq int64, data string) {
	m.table.Put(Row{Seq: seq, Topic: "orders", Data: data})
}

func TestTheModelConforms(t *testing.T) {
	Conform(t, func(*testing.T) Fixture { return &model{} })
}
