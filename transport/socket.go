package transport

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"github.com/relay/relay/internal/base/iolock"
)

// The stream is a WebSocket whose binary messages are frames:
//
//	kind      1 byte
//	body      by its kind, below
//	checksum  4 bytes, little-endian: CRC-32C of the kinds and bodies of all frames so far in that
//	          direction, so that a frame cannot be lost, repeated or taken from another stream
//
// The receiver answers each batch with one frame, in order.
const (
	frameBatch      = 1 // the length of the rest, and a batch's body
	frameSmallBatch = 2 // a batch's body with plain blocks, deflated with the earlier ones as its dictionary
	frameAck        = 3 // an acknowledgement's body
	frameTaken      = 4 // none: the batch is taken, right after the one before, and nothing else has changed
	frameProblem    = 5 // an HTTP status, and to the end a sentence
	frameFatal      = 6 // the same, and the stream ends
	frameProgress   = 7 // none: a frame is arriving
	frameReceipt    = 8 // a receipt, whose lane is 0 if it is that of the receipt before
	framePing       = 9 // none; the answer is frameProgress

	// wantsProgress, added to a batch's kind, asks for frameProgress at once.
	wantsProgress = 0x80

	streamPath     = "/v1/link"
	streamProtocol = "relay.link.2"

	smallBatchBytes  = 16 << 10 // of its blocks, decompressed
	maxSmallBody     = 4 * smallBatchBytes
	historyBytes     = 16 << 10
	siteHistoryBytes = 4 << 10 // on a stream down to a site, of which a secondary may have thousands
)

// A socket carries frames. One goroutine may read, while any may write.
type socket struct {
	ws   *websocket.Conn
	conn *steppedConn

	writing iolock.Mutex
	sumOut  uint32
	sumIn   uint32
}

func newSocket(ws *websocket.Conn, conn *steppedConn) *socket {
	ws.SetReadLimit(-1) // each reader has its own
	return &socket{ws: ws, conn: conn}
}

// write sends one frame, given all of it but the checksum.
func (s *socket) write(parts ...[]byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.sumOut = checksum(s.sumOut, parts...)
	if len(parts) == 1 {
		return s.ws.Write(
			context.Background(),
			websocket.MessageBinary,
			binary.LittleEndian.AppendUint32(parts[0], s.sumOut),
		)
	}
	return s.conn.gather(func() error {
		w, err := s.ws.Writer(context.Background(), websocket.MessageBinary)
		if err != nil {
			return err
		}
		all := net.Buffers(append(parts, binary.LittleEndian.AppendUint32(nil, s.sumOut)))
		if _, err := all.WriteTo(w); err != nil {
			return err
		}
		return w.Close()
	})
}

// next waits for a frame, and returns its first byte and a reader of the rest.
func (s *socket) next() (kind byte, rest io.Reader, err error) {
	_, rest, err = s.ws.Reader(context.Background())
	var first [1]byte
	if err == nil {
		_, err = io.ReadFull(rest, first[:])
		if errors.Is(err, io.EOF) {
			return 0, http.NoBody, nil // an empty frame is of no kind
		}
	}
	return first[0], rest, err
}

// verify returns the body of a frame, given what was read of it before and the rest.
func (s *socket) verify(head, rest []byte) ([]byte, error) {
	end := len(rest) - crc32.Size
	if end < 0 {
		return nil, errBadFrame
	}
	s.sumIn = checksum(s.sumIn, head, rest[:end])
	if s.sumIn != binary.LittleEndian.Uint32(rest[end:]) {
		return nil, errChecksum
	}
	return rest[:end], nil
}

// close ends the stream without a goodbye, and does not wait.
func (s *socket) close() { go func() { _ = s.ws.CloseNow() }() }

// A stepper sizes the reads or writes of a body so that each shows progress in good time: small on a
// slow connection, and large on a fast one.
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

// A steppedConn lies beneath a WebSocket. It joins the library's small writes of a large frame, and
// writes them in steps.
type steppedConn struct {
	io.ReadWriteCloser
	timeout time.Duration
	wrote   func()        // may be nil
	bytes   atomic.Uint64 // both ways, if it was accepted

	mu       iolock.Mutex
	stepper  stepper
	gathered *bufio.Writer
}

var gatherers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 64<<10) }}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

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
	for n := 0; written < len(p) && err == nil; written += n {
		n, err = c.ReadWriteCloser.Write(p[written:min(len(p), written+c.stepper.next(c.timeout))])
		if c.wrote != nil {
			c.wrote()
		}
	}
	return written, err
}
