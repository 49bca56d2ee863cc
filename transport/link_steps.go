package transport

import (
	"bufio"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/base/iolock"
)

// A stepper chooses how many bytes of a body each read or write moves. Each read or write should end long before the
// timeout, because progress is visible only when it ends. So the size is small on a slow connection, and large on a
// fast connection.
type stepper struct {
	step int
	at   time.Time
}

func (s *stepper) next(timeout time.Duration) int {
	if time.Since(s.at) < timeout/100 {
		s.step = min(2*s.step, chunkBytes)
	} else {
		s.step = max(s.step/2, minStep)
	}
	s.at = time.Now()
	return s.step
}

// A steppedConn is the connection beneath a WebSocket. The WebSocket library writes a large frame in many small pieces.
// A steppedConn joins those pieces, and then writes the bytes in sizes that suit the connection's speed (see stepper).
type steppedConn struct {
	io.ReadWriteCloser
	timeout time.Duration
	wrote   func()        // called after each write to the underlying connection; may be nil
	bytes   atomic.Uint64 // the bytes sent and received; counted only at the end that accepted the stream

	mu       iolock.Mutex
	stepper  stepper
	gathered *bufio.Writer
}

var gatherers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 64<<10) }}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// gather calls write. While write runs, the writes to c go through a buffer, which joins small writes into larger ones.
func (c *steppedConn) gather(write func() error) error {
	w := gatherers.Get().(*bufio.Writer)
	w.Reset(writerFunc(c.writeSteps))
	c.mu.Lock()
	c.gathered = w
	c.mu.Unlock()

	err := write()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.gathered = nil
	if err == nil {
		err = w.Flush()
	}
	w.Reset(nil)
	gatherers.Put(w)
	return err
}

func (c *steppedConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gathered != nil {
		return c.gathered.Write(p)
	}
	return c.writeSteps(p)
}

func (c *steppedConn) writeSteps(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		end := min(len(p), written+c.stepper.next(c.timeout))
		var n int
		n, err = c.ReadWriteCloser.Write(p[written:end])
		written += n
		if c.wrote != nil {
			c.wrote()
		}
	}
	return written, err
}
