package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/accept/source/outbox"
	"github.com/relay/relay/internal/connect/postgres"
)

// SourcePostgres is the kind of source that reads an outbox table.
const SourcePostgres SourceKind = "postgres"

// Outbox is a Postgres table that messages are taken from.
type Outbox struct {
	Postgres string `key:"postgres,secret"`
	// Columns names the table's columns: the column that orders the rows (seq), and a column for each field of a
	// message.
	Columns outbox.Columns `key:"columns"`
	// Poll is how often the table is checked for new rows. Default 40 ms.
	Poll time.Duration `key:"poll"`
	// Timeout ends a read that has made no progress for this long. Default 10 s.
	Timeout time.Duration `key:"timeout"`
}

var outboxKind = sourceKind{
	kind:       SourcePostgres,
	section:    func(s *SourceEntry) any { return s.Outbox },
	check:      (*loader).checkOutbox,
	describe:   describeOutbox,
	keepsItems: true,
}

func (l *loader) checkOutbox(_ *Config, path string, s *SourceEntry) {
	if !l.given(path + ".poll") {
		s.Poll = 40 * time.Millisecond
	}
	l.positive(path+".poll", s.Poll)
	s.Timeout = cmp.Or(s.Timeout, 10*time.Second)
	if _, err := postgres.Parse(s.Postgres); err != nil {
		l.fail(path+".postgres", "%v", err)
	}
	if err := s.Columns.Check(); err != nil {
		l.fail(path+".columns", "%v", err)
	}
}

func describeOutbox(_ *Config, s *SourceEntry, row func(label, value string)) {
	row("postgres", describeTable(s.Postgres))
	for _, field := range slices.Sorted(maps.Keys(s.Columns)) {
		row("column", fmt.Sprintf("%q holds %s", s.Columns[field], field))
	}
	row("poll", s.Poll.String())
}
