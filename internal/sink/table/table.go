// Package table is the sink that adds each message to a Postgres table.
package table

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// Each commit waits for the server's disk, so a table takes larger batches than other sinks.
const (
	tableBatchBytes = 4 << 20
	tableBatchCount = 16 << 10
)

// A Sink is a [sink.Batcher] that adds each message to a Postgres table exactly once. The rows and the lane's mark
// commit together, so a restore that loses rows also moves the mark back.
type Sink struct {
	session  *postgres.Session
	name     postgres.Table
	receiver string
	silence  time.Duration
	timeouts int // how many sends of a single message have timed out in a row
	refused  refusals
	pace     pace
	// commitHung is set if the present send was abandoned while it waited for its commit.
	commitHung bool

	inbox layout // the table of messages, as it was last checked
}

// New returns a sink for a table. A send fails if it makes no progress for timeout. If dial limits the bandwidth, pass
// that limit as bandwidth, in bytes a second. The sink then adds to timeout the time that one write needs at that rate.
func New(target *postgres.Target, dial transport.DialFunc, timeout time.Duration, bandwidth int) *Sink {
	t := &Sink{
		name:     target.Table,
		receiver: sink.ReceiverID("table", target.Database(), target.Table.SQL()),
		silence:  timeout + sink.TransferTime(postgres.WriteBytes, bandwidth),
		pace:     pace{rows: tableBatchCount},
	}
	t.session = postgres.NewSession(target, dial, t.prepare)
	return t
}

// prepare creates the table of messages and the table of marks. If a table already exists, prepare checks it. It runs
// on each new connection, and whenever a table may have changed.
func (t *Sink) prepare(ctx context.Context, conn *pgx.Conn) error {
	found, err := postgres.Inbox.Ensure(ctx, conn, t.name)
	if err != nil {
		return err
	}
	t.inbox = newLayout(found)
	_, err = postgres.Marks.Ensure(ctx, conn, found.Table.Marks())
	return err
}

// Traits tells delivery that this sink is a Postgres table: it is remote, keeps a mark, and can lose what it has
// stored.
func (*Sink) Traits() sink.Traits {
	return sink.Traits{
		Kind:          "postgres",
		Remote:        true,
		KeepsMark:     true,
		MayLose:       true,
		AddressPrefix: "postgres-",
		BatchBytes:    tableBatchBytes,
		BatchCount:    tableBatchCount,
	}
}

// Close closes the connection to Postgres, which ends any send that is in progress.
func (t *Sink) Close() error {
	t.session.Close()
	return nil
}

// Check pings the server. On a new connection it also checks the columns of the table of messages and the table of
// marks.
func (t *Sink) Check(ctx context.Context) error {
	return t.session.Do(ctx, t.silence, func(ctx context.Context, conn *pgx.Conn) error { return conn.Ping(ctx) })
}

// Send adds the batch's records to the table, if the batch continues from the lane's mark (see envelope.Batch.Follows).
// An empty batch only reads the mark.
func (t *Sink) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	if rejection := t.refused.next(b); rejection != nil {
		return envelope.Ack{}, rejection
	}

	ack := envelope.Ack{Receiver: t.receiver}
	t.commitHung = false
	err := t.session.Do(ctx, t.silenceLimit(b), func(ctx context.Context, conn *pgx.Conn) error {
		return t.exchange(ctx, conn, b, &ack)
	})

	timedOut := errors.Is(err, postgres.ErrTimeout)
	switch {
	case timedOut && len(b.Records) == 1:
		t.timeouts++
	case ack.Taken:
		t.timeouts = 0
	}
	if timedOut && t.commitHung {
		err = fmt.Errorf("%w, in a commit: a synchronous standby may be away", err)
	}
	if err != nil {
		shrink := timedOut || ranTooLong(err)
		return envelope.Ack{}, &transport.SendError{Err: fmt.Errorf("postgres: %w", err), Shrink: shrink}
	}
	if rejection := t.refused.next(b); rejection != nil {
		return envelope.Ack{}, rejection
	}
	return ack, nil
}

// exchange does the work of Send on a connection, and fills in ack.
func (t *Sink) exchange(ctx context.Context, conn *pgx.Conn, b *envelope.Batch, ack *envelope.Ack) (err error) {
	if b.Empty() {
		ack.Previous, err = t.queryMark(ctx, conn, readMark, b)
		if err != nil || b.Follows(t.receiver, ack.Previous) {
			return err
		}
		// The mark is not where the sender expects it, so store reads it again, with a write. That confirms a mark that
		// is ahead. It also fails if a row-level policy hides the mark, which would otherwise look like lost rows.
	}
	err = t.store(ctx, conn, b, ack, t.insert)
	if t.inbox.rowError(err) != nil || errors.Is(err, errReshaped) {
		return t.storeCarefully(ctx, conn, b, ack)
	}
	return err
}

// silenceLimit returns how long a send of the batch may show no progress. Relay cannot see bytes move once they are in
// a socket's buffer, and a single message cannot be split. So a batch of one message gets more time after each timeout:
// 10 s, 20 s, 30 s, and so on, up to what the slowest network would need.
func (t *Sink) silenceLimit(b *envelope.Batch) time.Duration {
	if len(b.Records) != 1 {
		return t.silence
	}
	slowest := time.Duration(len(b.Records[0].Data)) * sink.SlowestByte
	return t.silence + min(time.Duration(t.timeouts)*t.silence, slowest)
}
