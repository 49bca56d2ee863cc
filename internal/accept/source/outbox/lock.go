package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/connect/postgres"
)

const (
	// savepoint is where a transaction that has the lock goes back to after an error. A full rollback would lose the
	// lock.
	savepoint = "relay"

	// unlockWait is how long relay waits for Postgres to free the lock, before it closes the connection instead.
	unlockWait = time.Second

	// retestPoolAfter is how long relay leaves a pool alone that was too small. Each test delays the pool's clients.
	retestPoolAfter = 30 * time.Second
)

var errPoolTooSmall = errors.New("the connection pooler has no second connection to Postgres. Relay keeps one for " +
	"the table's lock, which would leave none for other clients: raise the size of the pool, or connect directly")

// limitSilence makes Postgres close a connection whose client is silent for $1 milliseconds. If $2 is true, the limit
// lasts until the end of the transaction. idle_session_timeout is missing before Postgres 14.
const limitSilence = `SELECT set_config(name, $1, $2) FROM unnest(ARRAY[
  'idle_in_transaction_session_timeout', 'idle_session_timeout', 'tcp_user_timeout'
]) name WHERE current_setting(name, true) IS NOT NULL`

// lock takes the advisory lock of c.table. The lock's id must never change, because relays of different versions may
// share a table.
//
// On a direct connection, the session holds the lock. A pooler may give the session to another client whenever no
// transaction is open. So behind a pooler a transaction holds the lock, and some transaction is always open. The pooler
// ends that transaction when relay disconnects.
func (c *connection) lock(ctx context.Context) error {
	c.lockID = int64(xxhash.Sum64String("relay " + c.table.name.SQL()))
	if c.direct.Load() {
		if err := c.tryLock(ctx, "pg_try_advisory_lock"); err != nil {
			return err
		}
		_, err := c.send(ctx, c.silenceLimit(false))
		return err
	}

	// A pooler in session mode has already given this connection its own session, so the lock takes nothing more from
	// other clients. But a pooler in transaction mode may serve everybody with one session, which relay must not keep.
	if time.Since(c.poolTooSmallAt) < retestPoolAfter {
		return errPoolTooSmall
	}
	servedOthers := c.poolerServesOthers(ctx)
	if _, err := c.send(ctx, plain(begin)); err != nil {
		return err
	}
	if err := c.tryLock(ctx, "pg_try_advisory_xact_lock"); err != nil {
		_, _ = c.send(ctx, plain("ROLLBACK")) // if this fails, the connection is closed
		return err
	}
	if _, err := c.send(ctx, c.renewal()...); err != nil {
		return err
	}
	if servedOthers && !c.poolerServesOthers(ctx) {
		c.poolTooSmallAt = time.Now()
		return errPoolTooSmall
	}
	return nil
}

func (c *connection) tryLock(ctx context.Context, function string) error {
	try := plain("SELECT "+function+"($1::int8)", fmt.Sprint(c.lockID))
	try.onRow = func(values [][]byte) { c.locked.Store(boolOf(values[0])) }
	_, err := c.send(ctx, try)
	if err == nil && !c.locked.Load() {
		return source.ErrStandby
	}
	return err
}

func (c *connection) silenceLimit(local bool) *statement {
	return plain(limitSilence, fmt.Sprint(c.opts.Silence.Milliseconds()), fmt.Sprint(local))
}

// renewal returns the statements that commit the transaction that has the lock, and pass the lock to a new transaction.
// The session holds the lock in between. No transaction grows old, so relay delays neither vacuum nor ALTER TABLE.
func (c *connection) renewal() []*statement {
	id := fmt.Sprint(c.lockID)
	return []*statement{
		plain("SELECT pg_advisory_lock($1::int8)", id),
		plain("COMMIT AND CHAIN"),
		plain("SELECT pg_advisory_xact_lock($1::int8), pg_advisory_unlock($1::int8)", id),
		plain(localSettings),
		c.silenceLimit(true),
		plain("SAVEPOINT " + savepoint),
	}
}

// poolerServesOthers reports whether a new client gets an answer.
func (c *connection) poolerServesOthers(ctx context.Context) bool {
	opts := c.opts
	opts.Timeout /= 5
	other := newConnection(opts)
	defer other.session.Close()
	err := other.do(ctx, func(context.Context) error { return nil }) // a new connection runs a query
	return !errors.Is(err, postgres.ErrTimeout)
}

// unlock gives the lock up. If Postgres does not answer, unlock closes the connection, which has the same effect.
func (c *connection) unlock() {
	if !c.locked.Load() {
		return
	}
	// A Delete may be using the connection. It ends within the timeout.
	_ = c.do(context.Background(), func(ctx context.Context) error {
		if !c.locked.Swap(false) {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, unlockWait)
		defer cancel()
		release := []*statement{plain("ROLLBACK")}
		if c.direct.Load() {
			release = []*statement{plain("SELECT pg_advisory_unlock_all()"), plain(limitSilence, "0", "false")}
		}
		_, err := c.send(ctx, release...)
		return err
	})
}
