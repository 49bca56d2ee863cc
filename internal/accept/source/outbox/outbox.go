// Package outbox is the source.Source for an outbox table in Postgres. Each row is an item.
//
// It needs only the privileges SELECT and DELETE. A name reaches SQL only as a quoted identifier.
package outbox

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/transport"
)

var errLockLost = errors.New("relay has lost the table's lock")

// Options configure an Outbox.
type Options struct {
	Target  *postgres.Target
	Columns Columns // optional
	Dial    transport.DialFunc
	Timeout time.Duration // how long the database may make no progress
	// Silence is how long the holder of the lock may send nothing. Postgres then closes the holder's connection, so
	// that another relay can take over from a relay that has vanished.
	Silence time.Duration
	// MessageBytes is the largest allowed payload. A row with a larger payload gets a Fault.
	MessageBytes int

	// Note has the source's note. A note from a data directory of format 2 lists rows that were stored, and that may
	// not have been deleted. Lock deletes those rows, and takes them out of the note.
	Note Note
}

// A Note is a small value in the data directory.
type Note interface {
	Load() []byte
	Save([]byte) error
}

// An Outbox is one Postgres table.
type Outbox struct {
	opts    Options
	reader  *connection // has the lock, lists and reads
	deleter *connection // deletes, unless relay goes through a pooler
	warning atomic.Pointer[string]

	numbering string // the result of table.numbering when the lock was taken

	// How many rows one statement may cover. Each belongs to the goroutine that calls the method of its name.
	listSize, readSize, deleteSize batchSize
}

var _ source.Source = (*Outbox)(nil)

// New returns an Outbox, which connects when it is first used.
func New(opts Options) *Outbox {
	return &Outbox{
		opts:       opts,
		reader:     newConnection(opts),
		deleter:    newConnection(opts),
		listSize:   maxRows,
		readSize:   maxRows,
		deleteSize: maxRows,
	}
}

// Lock implements source.Source. It creates the table if the table is missing and Options.Columns is empty.
func (o *Outbox) Lock(ctx context.Context) error {
	err := o.reader.do(ctx, func(ctx context.Context) error {
		if err := o.reader.ensureTable(ctx); err != nil {
			return err
		}
		if err := o.reader.lock(ctx); err != nil {
			return err
		}
		if err := o.reader.transact(ctx, o.reader.table.numbering(&o.numbering)); err != nil {
			return err
		}
		return o.honourCheckpoint(ctx)
	})
	if err != nil {
		o.Unlock()
	}
	return err
}

// Unlock implements source.Source.
func (o *Outbox) Unlock() {
	o.warning.Store(nil)
	o.reader.unlock()
}

// asReader runs work on the connection that has the lock. It fails if the lock is lost.
func (o *Outbox) asReader(ctx context.Context, work func(context.Context, *table) error) error {
	if !o.reader.locked.Load() {
		return errLockLost
	}
	return o.reader.do(ctx, func(ctx context.Context) error {
		if !o.reader.locked.Load() {
			return errLockLost
		}
		t, err := o.reader.currentTable(ctx)
		if err != nil {
			return err
		}
		o.warning.Store(&t.warning)
		return work(ctx, t)
	})
}

// Warning implements source.Source.
func (o *Outbox) Warning() string {
	if warning := o.warning.Load(); warning != nil {
		return *warning
	}
	return ""
}

// Close implements source.Source.
func (o *Outbox) Close() {
	o.Unlock()
	o.reader.session.Close()
	o.deleter.session.Close()
}
