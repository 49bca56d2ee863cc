package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"
)

// ErrTimeout is the error for work that was abandoned because the connection made no progress.
var ErrTimeout = errors.New("timed out")

// WriteBytes is the most bytes that a Session writes at once. Progress is visible only between writes.
const WriteBytes = 64 << 10

// A watchdog ends work whose connection has made no progress for too long. It watches one piece of work at a time.
type watchdog struct {
	moved atomic.Pointer[func()] // called when bytes are read or written, to restart the timeout
}

// run calls work. If no byte is read or written for the duration silence, run cancels the work and returns ErrTimeout.
func (w *watchdog) run(ctx context.Context, silence time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(silence, func() {
		cancel(fmt.Errorf("%w: Postgres made no progress for %s", ErrTimeout, silence))
	})
	defer timer.Stop()
	w.moved.Store(new(func() { timer.Reset(silence) }))
	defer w.moved.Store(nil)

	err := work(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (w *watchdog) report(bytes int) {
	if moved := w.moved.Load(); moved != nil && bytes > 0 {
		(*moved)()
	}
}

// A watchedConn is a connection that restarts its watchdog's timeout whenever bytes are read or written.
type watchedConn struct {
	net.Conn
	watchdog *watchdog
}

func (c watchedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.watchdog.report(n)
	return n, err
}

func (c watchedConn) Write(b []byte) (written int, err error) {
	for part := range slices.Chunk(b, WriteBytes) {
		n, err := c.Conn.Write(part)
		c.watchdog.report(n)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}
