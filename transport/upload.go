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

	"github.com/relay/relay/internal/base/spare"
)

const (
	// These two values stop an upload that is too slow. The client starts with stallTimeout of time. Every floorRate
	// bytes that arrive add one second, but the time left never exceeds stallTimeout. So an upload is stopped after 30
	// s of silence, or after 60 s at half of floorRate.
	stallTimeout = 30 * time.Second
	floorRate    = 256 // the slowest rate that an upload may keep up, in bytes a second

	// lingerTimeout is how long the rest of a refused body is read and dropped.
	lingerTimeout = 2 * time.Second

	// progressHeader asks the receiver to send the status 102 while the body is arriving. Its value is the interval, in
	// milliseconds.
	progressHeader = "Relay-Progress"
	minProgress    = 10 * time.Millisecond

	firstBuffer = 4 << 10
	chunkBytes  = 256 << 10 // the largest pooled buffer, and how many bytes of a batch are parsed at once
)

// buffers has a pool of spare buffers for each size up to chunkBytes.
var buffers = map[int]*sync.Pool{firstBuffer: {}, 16 << 10: {}, 64 << 10: {}, chunkBytes: {}}

// A limit is a maximum size in bytes, with the name of the thing that it limits. The name appears in the error.
type limit struct {
	bytes int64
	of    string
}

func (l limit) exceeded() error {
	return refusal{http.StatusRequestEntityTooLarge, fmt.Errorf("%s may be at most %d bytes", l.of, l.bytes)}
}

// An upload is one POST that the server is receiving. It reads the body, stops a client that is too slow, owns the
// request's memory, and writes the answer.
type upload struct {
	account
	writer  http.ResponseWriter
	request *http.Request

	buf    []byte  // what has been read and not yet used
	pooled *[]byte // the pointer to put back in a sync.Pool, so that the memory of buf is reused; may be nil

	deadline time.Time
	received bool // set once the whole body has been read

	progressEvery time.Duration
	progressAt    time.Time
}

func newUpload(w http.ResponseWriter, r *http.Request, b *budget) *upload {
	return &upload{account: account{budget: b}, writer: w, request: r, received: r.ContentLength == 0}
}

// reportProgress makes the upload send interim replies (status 102) while the body arrives, if the sender has set
// progressHeader. The sender must also list that header's name in the Connection header, so that any proxy removes
// progressHeader. This is intended: some proxies mistake an interim reply for the final answer.
func (u *upload) reportProgress() {
	h := u.request.Header
	ms, err := strconv.ParseUint(h.Get(progressHeader), 10, 32)
	if err == nil && u.request.ProtoAtLeast(1, 1) &&
		httpguts.HeaderValuesContainsToken(h["Connection"], progressHeader) {
		u.progressEvery = max(time.Duration(ms)*time.Millisecond, minProgress)
		u.progressAt = time.Now()
	}
}

// Read reads the body as it was sent, without decompressing it.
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
		cause := fmt.Errorf("the body stalled, or came slower than %d bytes a second", floorRate)
		err = refusal{http.StatusRequestTimeout, cause}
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

// readAll reads all of src into the buffer, and returns the buffer. size is the length of src, or -1 if that is
// unknown.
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

// fill reads until the buffer is full or src ends. If the buffer is already full, it grows first. A large buffer grows
// to at most most+1 bytes, which is enough to see that src is too long.
func (u *upload) fill(src io.Reader, most int64) (ended bool, err error) {
	if len(u.buf) == cap(u.buf) {
		err = u.grow(most + 1)
	}
	for err == nil && len(u.buf) < cap(u.buf) {
		var n int
		n, err = src.Read(u.buf[len(u.buf):cap(u.buf)])
		u.buf = u.buf[:len(u.buf)+n]
	}
	if errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

// grow enlarges the buffer in proportion to the bytes that have arrived. So a client cannot take memory just by
// announcing a large size.
func (u *upload) grow(most int64) error {
	size := max(4*cap(u.buf), firstBuffer)
	if size > chunkBytes {
		size = 2 * cap(u.buf)
		if int64(size+size/2) >= most { // near the limit: grow to the limit now, to avoid another copy later
			size = int(most)
		}
	}
	if err := u.charge(int64(size - cap(u.buf))); err != nil {
		return err
	}

	var pooled *[]byte
	if pool := buffers[size]; pool != nil {
		pooled, _ = pool.Get().(*[]byte)
	} else if size > chunkBytes {
		pooled = spare.Bytes(size)
	}
	if pooled == nil {
		pooled = new(make([]byte, 0, size))
	}
	grown := (*pooled)[:len(u.buf):size]
	copy(grown, u.buf)
	u.recycle()
	u.buf = grown
	u.pooled = pooled
	return nil
}

// keep gives the buffer to the caller, so that the buffer is never reused. Its bytes still count as used in the memory
// budget.
func (u *upload) keep() {
	u.buf = nil
	u.pooled = nil
}

// recycle returns the buffer to its pool. Its bytes still count as used in the memory budget.
func (u *upload) recycle() {
	switch pool := buffers[cap(u.buf)]; {
	case u.pooled == nil:
	case pool != nil:
		pool.Put(u.pooled)
	case cap(u.buf) > chunkBytes:
		spare.FreeBytes(u.pooled)
	}
	u.keep()
}

// free returns the buffer to its pool, and gives its bytes back to the budget. It may be called twice.
func (u *upload) free() {
	u.recycle()
	u.refund()
}

func (u *upload) answer(status int, contentType string, body []byte) {
	u.writer.Header()["Content-Type"] = []string{contentType}
	u.writer.WriteHeader(status)
	_, _ = u.writer.Write(body)
}

// refuse answers with an error at once. If the client is still sending, refuse then discards the rest of the body for
// up to lingerTimeout. Closing at once would reset the connection, and many clients would never see the answer.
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
