package config

import (
	"cmp"
	"fmt"
	"time"

	"github.com/relay/relay/internal/accept/source/outbox"
	"github.com/relay/relay/internal/connect/postgres"
)

// Outbox is a Postgres table that messages are taken from.
type Outbox struct {
	Name     string `key:"name"`
	Postgres string `key:"postgres,secret"`
	// Columns names the table's columns: the column that orders the rows (seq), and a column for each field of a
	// message.
	Columns outbox.Columns `key:"columns"`
	// Poll is how often the table is checked for new rows. Default 40 ms.
	Poll time.Duration `key:"poll"`
	// Timeout ends a read that has made no progress for this long. Default 10 s.
	Timeout time.Duration `key:"timeout"`
}

func (l *loader) checkSources(c *Config) {
	names := map[string]bool{}
	for i := range c.Sources {
		s := &c.Sources[i]
		path := fmt.Sprintf("sources[%d]", i)
		s.Name = cmp.Or(s.Name, DefaultName)
		if !l.given(path + ".poll") {
			s.Poll = 40 * time.Millisecond
		}
		l.positive(path+".poll", s.Poll)
		s.Timeout = cmp.Or(s.Timeout, 10*time.Second)
		l.checkName("source", path, s.Name, names)
		if _, err := postgres.Parse(s.Postgres); err != nil {
			l.fail(path+".postgres", "%v", err)
		}
		if err := s.Columns.Check(); err != nil {
			l.fail(path+".columns", "%v", err)
		}
	}
}
