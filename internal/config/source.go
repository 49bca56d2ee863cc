package config

import (
	"cmp"
	"fmt"
	"time"

	"github.com/relay/relay/internal/connect/postgres"
)

// Outbox is a Postgres table that messages are taken from.
type Outbox struct {
	Name     string `key:"name"`
	Postgres string `key:"postgres,secret"`
	// Timeout ends a read that has made no progress for this long. Default 10 s.
	Timeout time.Duration `key:"timeout"`
}

func (l *loader) checkSources(c *Config) {
	names := map[string]bool{}
	for i := range c.Sources {
		s := &c.Sources[i]
		path := fmt.Sprintf("sources[%d]", i)
		s.Name = cmp.Or(s.Name, DefaultName)
		s.Timeout = cmp.Or(s.Timeout, 10*time.Second)
		l.checkName("source", path, s.Name, names)
		if _, err := postgres.Parse(s.Postgres); err != nil {
			l.fail(path+".postgres", "%v", err)
		}
	}
}
