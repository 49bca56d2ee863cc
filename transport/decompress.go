package transport

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	maxWindow   = 8 << 20 // as RFC 9659 has it for zstd in HTTP
	maxDecoders = 2
)

// decoders lends out decompressors, a few at a time, because their windows are outside the budget.
type decoders struct {
	turns chan struct{}
	spare sync.Pool
}

// A decoder reads one body in either coding, and blames its errors on that body.
type decoder struct {
	gzip   gzip.Reader
	zstd   *zstd.Decoder
	coding string
	src    io.Reader
}

func newDecoders() *decoders {
	return &decoders{turns: make(chan struct{}, maxDecoders), spare: sync.Pool{New: func() any {
		z, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		return &decoder{zstd: z}
	}}}
}

// content calls use with the request's body, decompressed, and its size or -1. A compressed body
// is received whole first, so that a slow client never holds a decoder.
func (ds *decoders) content(u *upload, l limit, use func(src io.Reader, size int64) error) error {
	coding := strings.ToLower(strings.Join(u.request.Header["Content-Encoding"], ", "))
	switch coding {
	case "", "identity":
		return use(u, u.request.ContentLength)
	case "gzip", "x-gzip", "zstd":
	default:
		return refusal{http.StatusUnsupportedMediaType, fmt.Errorf("Content-Encoding %.40q is neither gzip nor zstd", coding)}
	}
	framing := l.bytes/1000 + 1024 // what does not compress grows a little
	packed, err := u.readAll(u, u.request.ContentLength, limit{l.bytes + framing, "when compressed, " + l.of})
	if err != nil {
		return err
	}
	u.keep()

	ds.turns <- struct{}{}
	d := ds.spare.Get().(*decoder)
	defer func() {
		_ = d.zstd.Reset(nil)
		ds.spare.Put(d)
		<-ds.turns
	}()
	if err := d.reset(coding, bytes.NewReader(packed)); err != nil {
		return d.blame(err)
	}
	return use(d, -1)
}

func (d *decoder) reset(coding string, packed io.Reader) error {
	if d.coding = coding; coding == "zstd" {
		d.src = d.zstd
		return d.zstd.Reset(packed)
	}
	d.src = &d.gzip
	return d.gzip.Reset(packed)
}

func (d *decoder) Read(p []byte) (int, error) {
	n, err := d.src.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = d.blame(err)
	}
	return n, err
}

func (d *decoder) blame(err error) error {
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return limit{maxWindow, "a zstd window"}.exceeded()
	}
	return refusal{http.StatusBadRequest, fmt.Errorf("the body is not valid %s: %w", d.coding, err)}
}
