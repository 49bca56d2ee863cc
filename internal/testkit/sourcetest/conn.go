package sourcetest

import (
	"context"
	"errors"
	"slices"

	"github.com/relay/relay/internal/accept/source"
)

// These are the errors of a connection to the fake outbox table.
var (
	ErrUnreachable = errors.New("the database cannot be reached")
	errTruncated   = errors.New("the table has been truncated")
	errLockLost    = errors.New("the connection that held the lock has ended")
)

// A Conn is one relay's connection to a Table. It implements source.Source.
type Conn struct {
	table *Table

	// The table's mutex guards the fields below.
	cut         bool
	truncations int // how many times the table had been truncated when this connection took the lock
}

// Connect returns a new connection to the table.
func (t *Table) Connect() *Conn { return &Conn{table: t} }

// SetReachable cuts or mends the connection. While it is cut, every call fails, and another relay can take the lock.
func (c *Conn) SetReachable(reachable bool) {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	c.cut = !reachable
	if c.cut && c.table.reader == c {
		c.table.reader = nil
	}
}

// check returns why a call must fail, or nil. The caller holds table.mu.
func (c *Conn) check(ctx context.Context, needsLock bool) error {
	switch {
	case c.cut:
		return ErrUnreachable
	case needsLock && c.table.reader != c:
		return errLockLost
	}
	return ctx.Err()
}

// Lock takes the table's lock, unless another connection has it. It implements source.Source.
func (c *Conn) Lock(ctx context.Context) error {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := c.check(ctx, false); err != nil {
		return err
	}
	if t.reader != nil && t.reader != c {
		return source.ErrStandby
	}
	t.reader = c
	c.truncations = t.truncations
	return nil
}

// Unlock gives up the table's lock, if this connection has it. It implements source.Source.
func (c *Conn) Unlock() {
	c.table.mu.Lock()
	defer c.table.mu.Unlock()
	if c.table.reader == c {
		c.table.reader = nil
	}
}

// Warning returns "", because the fake table never has a warning. It implements source.Source.
func (c *Conn) Warning() string { return "" }

// Close gives up the table's lock. The connection can still be used afterwards, by the relay's next start. It
// implements source.Source.
func (c *Conn) Close() { c.Unlock() }

// List lists the committed rows that match a query. It implements source.Source.
func (c *Conn) List(ctx context.Context, q source.Query) (source.Listing, error) {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := c.check(ctx, true); err != nil {
		return source.Listing{}, err
	}

	listing := source.Listing{OldestWriter: t.lastWriter + 1, NextWriter: t.lastWriter + 1}
	for writer := range t.writers {
		listing.OldestWriter = min(listing.OldestWriter, writer)
	}
	for _, r := range q.Ranges {
		i, _ := t.find(r.First)
		for ; i < len(t.rows) && t.rows[i].Seq <= r.Last && len(listing.Heads) < q.Limit; i++ {
			head := source.Head{Ref: source.Ref{Seq: t.rows[i].Seq}, Topic: t.rows[i].Topic}
			if q.Sums {
				head.Ref = t.rows[i].ref()
			} else {
				t.listed++
			}
			listing.Heads = append(listing.Heads, head)
		}
	}
	return listing, nil
}

// Read returns the messages of the rows with the given sequence numbers. It implements source.Source.
func (c *Conn) Read(ctx context.Context, seqs []int64, maxBytes int) (items []source.Item, done int, err error) {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := c.check(ctx, true); err != nil {
		return nil, 0, err
	}
	if c.truncations != t.truncations {
		return nil, 0, errTruncated
	}
	for _, seq := range seqs {
		done++
		if i, found := t.find(seq); found {
			items = append(items, t.rows[i].item())
			maxBytes -= len(t.rows[i].Data)
		}
		if maxBytes <= 0 {
			break
		}
	}
	return items, done, nil
}

// Delete deletes the given rows, and returns those that the application has locked. It implements source.Source.
func (c *Conn) Delete(ctx context.Context, refs []source.Ref) (busy []source.Ref, err error) {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := c.check(ctx, false); err != nil {
		return nil, err
	}

	deleted := map[int64]bool{}
	for _, ref := range refs {
		i, found := t.find(ref.Seq)
		switch {
		case !found || deleted[ref.Seq] || t.rows[i].ref() != ref:
		case t.locked[ref.Seq]:
			busy = append(busy, ref)
		default:
			deleted[ref.Seq] = true
			if t.OnDelete != nil {
				t.OnDelete(t.rows[i])
			}
		}
	}
	t.rows = slices.DeleteFunc(t.rows, func(r Row) bool { return deleted[r.Seq] })
	return busy, nil
}
