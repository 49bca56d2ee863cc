package transport

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// An upload is cut when it falls stallTimeout behind floorRate. It cannot save up time.
	stallTimeout = 30 * time.Second
	floorRate    = 256 // bytes a second

	// lingerTimeout is how long the rest of a refused body is read and dropped.
	lingerTimeout = 2 * time.Second

	// progressHeader asks for a 102 every so many milliseconds while the body is arriving.
	progressHeader = "Relay-Progress"
	minProgress    = 10 * time.Millisecond

	firstBuffer = 4 << 10
	chunkBytes  = 256 << 10 // the largest pooled buffer, and how much of a batch is staged at once
)

// buffers holds spare buffers of each size up to chunkBytes.
var buffers = map[int]*sync.Pool{firstBuffer: {}, 16 << 10: {}, 64 << 10: {}, chunkBytes: {}}

// A limit is a size, and the name of the thing that may not exceed it.
type limit struct {
	bytes int64
	of    string
}

func (l limit) exceeded() error {
	return refusal{http.StatusRequestEntityTooLarge, fmt.Errorf("%s may be at most %d bytes", l.of, l.bytes)}
}

// An upload is one POST: its body as a reader that cuts slow clients, its memory, and its answer.
type upload struct {
	account
	writer  http.ResponseWriter
	request *http.Request

	buf    []byte  // what has been read and not yet used
	pooled *[]byte // the memory of buf, if it goes back to a pool

	deadline time.Time
	received bool // the body has ended

	progressEvery time.Duration
	progressAt    time.Time
}

func newUpload(w http.ResponseWriter, r *http.Request, b *budget) *upload {
	return &upload{account: account{budget: b}, writer: w, request: r, received: r.ContentLength == 0}
}

// reportProgress grants a sender's wish for interim replies. The wish is hop-by-hop, because some
// proxies take an interim reply for the final one.
func (u *upload) reportProgress() {
	h := u.request.Header
	ms, err := strconv.ParseUint(h.Get(progressHeader), 10, 32)
	if err == nil && u.request.ProtoAtLeast(1, 1) &&
		httpguts.HeaderValuesContainsToken(h["Connection"], progressHeader) {
		u.progressEvery = max(time.Duration(ms)*time.Millisecond, minProgress)
		u.progressAt = time.Now()
	}
}

// Read reads the body as it is on the wire.
func (u *upload) Read(p []byte) (int, error) {
	if u.received {
		return 0, io.EOF
	}
	if u.deadline.IsZero() {
		u.deadline = time.Now().Add(stallTimeout)
		_ = http.NewResponseController(u.writer).SetReadDeadline(u.deadline)
	}
	n, err := u.request.Body.Read(p)
	switch {
	case err == nil:
		u.progressed(n)
	case err == io.EOF:
		u.received = true
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = refusal{
			http.StatusRequestTimeout,
			fmt.Errorf("the body stalled, or came slower than %d bytes a second", floorRate),
		}
	default:
		err = refusal{http.StatusBadRequest, fmt.Errorf("the body broke off: %w", err)}
	}
	return n, err
}

func (u *upload) progressed(n int) {
	now := time.Now()
	u.deadline = now.Add(min(u.deadline.Sub(now)+atFloorRate(n), stallTimeout))
	control := http.NewResponseController(u.writer)
	_ = control.SetReadDeadline(u.deadline)
	_ = control.SetWriteDeadline(now.Add(writeTimeout))
	if u.progressEvery > 0 && now.Sub(u.progressAt) >= u.progressEvery {
		u.progressAt = now
		u.writer.WriteHeader(http.StatusProcessing)
	}
}

func atFloorRate(bytes int) time.Duration { return time.Duration(bytes) * time.Second / floorRate }

// readAll reads src, whose size is -1 if unknown, into the buffer.
func (u *upload) readAll(src io.Reader, size int64, l limit) ([]byte, error) {
	if size > l.bytes {
		return nil, l.exceeded()
	}
	if size < 0 {
		size = l.bytes
	}
	for {
		ended, err := u.fill(src, size)
		if err == nil && int64(len(u.buf)) > size {
			err = l.exceeded()
		}
		if ended || err != nil {
			return u.buf, err
		}
	}
}

// fill reads until the buffer is full or src ends. A buffer that is full already grows first, to no
// more than it takes to see that src is longer than most.
func (u *upload) fill(src io.Reader, most int64) (ended bool, err error) {
	if len(u.buf) == cap(u.buf) {
		err = u.grow(most + 1)
	}
	for n := 0; err == nil && len(u.buf) < cap(u.buf); u.buf = u.buf[:len(u.buf)+n] {
		n, err = src.Read(u.buf[len(u.buf):cap(u.buf)])
	}
	if errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

// grow keeps the buffer in proportion to what has arrived, so that announcing a size buys nothing.
func (u *upload) grow(most int64) error {
	size := max(4*cap(u.buf), firstBuffer)
	if size > chunkBytes {
		size = 2 * cap(u.buf)
		if int64(size+size/2) >= most { // spare a last copy for the sake of a few bytes
			size = int(most)
		}
	}
	if err := u.charge(int64(size - cap(u.buf))); err != nil {
		return err
	}
	var pooled *[]byte
	if pool := buffers[size]; pool != nil {
		pooled, _ = pool.Get().(*[]byte)
	}
	if pooled == nil {
		pooled = new(make([]byte, 0, size))
	}
	grown := append(*pooled, u.buf...)
	u.recycle()
	u.buf = grown
	u.pooled = pooled
	return nil
}

// keep leaves the buffer's bytes to the caller. They stay charged.
func (u *upload) keep() {
	u.buf = nil
	u.pooled = nil
}

func (u *upload) recycle() {
	if pool := buffers[cap(u.buf)]; pool != nil && u.pooled != nil {
		pool.Put(u.pooled)
	}
	u.keep()
}

func (u *upload) release() {
	u.recycle()
	u.settle()
}

func (u *upload) answer(status int, contentType string, body []byte) {
	u.writer.Header()["Content-Type"] = []string{contentType}
	u.writer.WriteHeader(status)
	_, _ = u.writer.Write(body)
}

// refuse answers at once. If the client is still sending it then lingers, because closing would
// reset the connection, and many clients would never see the answer.
func (u *upload) refuse(err error) {
	if u.received {
		WriteProblem(u.writer, statusOf(err), err.Error())
		return
	}
	control := http.NewResponseController(u.writer)
	_ = control.EnableFullDuplex()
	u.writer.Header().Set("Connection", "close")
	WriteProblem(u.writer, statusOf(err), err.Error())
	if control.Flush() == nil && control.SetReadDeadline(time.Now().Add(lingerTimeout)) == nil {
		_, _ = io.Copy(io.Discard, u.request.Body)
	}
}
