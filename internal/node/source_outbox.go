package node

import (
	"time"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/accept/source/outbox"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/store/notekey"
)

// lockSilence is how long a relay may be late in polling a source's table. After that time the relay loses its lock on
// the table, so that another relay can take over.
const lockSilence = 20 * time.Second

func (n *Node) planOutbox(c config.SourceEntry, cfg *config.Config) (sourceRunner, error) {
	target, err := postgres.Parse(c.Postgres)
	if err != nil {
		return nil, err
	}
	return source.New(source.Options{
		Storer:     n.storer(c),
		Kind:       string(c.Kind),
		Target:     target.String(),
		Source:     n.openOutbox(c, target, cfg.Limits),
		Poll:       c.Poll,
		RetryEvery: cfg.Health.Interval,
		Timeout:    c.Timeout,
		Dir:        n.dir,
		Delivery:   n.Engine,
		Logger:     n.log,
	}), nil
}

func (n *Node) openOutbox(c config.SourceEntry, target *postgres.Target, limits config.Limits) source.Source {
	if n.env.OpenSource != nil {
		return n.env.OpenSource(c)
	}
	return outbox.New(outbox.Options{
		Target:       target,
		Columns:      c.Columns,
		Dial:         n.env.Dial,
		Timeout:      c.Timeout,
		Silence:      lockSilence + c.Poll,
		MessageBytes: int(limits.MessageBytes),
		Note:         sourceNote{n.dir.Messages, notekey.Source + c.Name},
	})
}
