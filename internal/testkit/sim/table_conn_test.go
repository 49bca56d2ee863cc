package sim

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/testkit/sourcetest"
)

const (
	// databaseIP is the address of the simulated database. Nothing listens there: the address only lets a test break
	// the network to the database.
	databaseIP = "127.0.0.7"

	// databaseTimeout is how long a relay waits for a simulated database that does not answer.
	databaseTimeout = 5 * time.Second

	// lockLingers is how long the simulated database takes to notice that the process with the outbox table's lock has
	// ended.
	lockLingers = 1500 * time.Millisecond
)

// A tableConn is one relay's connection to a simulated outbox table. Its calls take time, suffer the network's faults,
// and fail once the relay's process has ended.
type tableConn struct {
	*sourcetest.Conn
	table   *table
	host    *host
	process *process
}

func (t *table) connect(h *host, p *process) source.Source {
	c := &tableConn{Conn: t.rows.Connect(), table: t, host: h, process: p}
	go func() {
		<-p.ended
		time.Sleep(lockLingers)
		c.Conn.Unlock()
	}()
	return c
}

// call runs one statement on the simulated database. If the network to the database is broken, the connection ends, and
// loses its lock on the table.
func (c *tableConn) call(ctx context.Context, statement func() error) error {
	sleep(ctx, latency)
	if c.process.isOver() {
		return errDown
	}
	impairment := c.table.world.network.impairmentOf(route{c.host.ip, databaseIP})
	var err error
	if impairment == unimpaired || impairment == lostReplies {
		c.table.mu.Lock()
		err = statement()
		c.table.mu.Unlock()
	}
	if impairment == unimpaired {
		sleep(ctx, latency)
		return err
	}
	c.Conn.Unlock()
	if impairment == blackhole {
		sleep(ctx, databaseTimeout)
	}
	return errors.Join(sourcetest.ErrUnreachable, ctx.Err())
}

func (c *tableConn) Lock(ctx context.Context) error {
	return c.call(ctx, func() error {
		err := c.Conn.Lock(ctx)
		if err == nil && c.table.reader != c.host {
			c.host.logf("takes the table over")
			c.table.reader = c.host
		}
		return err
	})
}

func (c *tableConn) Unlock() {
	if !c.process.isOver() {
		c.Conn.Unlock()
	}
}

func (c *tableConn) Close() { c.Unlock() }

func (c *tableConn) List(ctx context.Context, q source.Query) (listing source.Listing, err error) {
	err = c.call(ctx, func() error {
		listing, err = c.Conn.List(ctx, q)
		return err
	})
	return listing, err
}

// Read reads rows of the simulated outbox table. It also gives each message the fields for which that table has no
// column.
func (c *tableConn) Read(ctx context.Context, seqs []int64, maxBytes int) (items []source.Item, done int, err error) {
	err = c.call(ctx, func() error {
		items, done, err = c.Conn.Read(ctx, seqs, maxBytes)
		return err
	})
	model := &c.table.world.model
	for i := range items {
		e := &items[i].Message
		model.update(model.withIDs(e.ID), func(m *message) {
			m.rowReads++
			e.To = m.To
			e.Delay, _ = time.ParseDuration(m.Delay)
			e.ExpiresIn, _ = time.ParseDuration(m.ExpiresIn)
		})
	}
	return items, done, err
}

func (c *tableConn) Delete(ctx context.Context, refs []source.Ref) (busy []source.Ref, err error) {
	t := c.table
	err = c.call(ctx, func() error {
		t.deleted = nil
		busy, err = c.Conn.Delete(ctx, refs)
		if t.deleted != nil {
			c.host.logf("deletes the rows of %v", t.deleted)
			t.onDelete(t.world.model.withIDs(t.deleted...))
		}
		return err
	})
	return busy, err
}
