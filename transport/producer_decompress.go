package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

const (
	maxWindow   = 8 << 20 // the largest zstd window that RFC 9659 allows in HTTP
	maxDecoders = 2
)

// decoders is a pool of decompressors. At most maxDecoders are in use at a time, because the memory budget does not
// count the memory inside a decompressor.
type decoders struct {
	turns chan struct{}
	spare sync.Pool
}

// A decoder decompresses one body, in any supported Content-Encoding. Its errors become 4xx answers, because they mean
// that the client's body is bad.
type decoder struct {
	gzip   gzip.Reader
	zstd   *zstd.Decoder
	coding string
	packed bytes.Reader
	src    io.Reader
}

func newDecoders() *decoders {
	return &decoders{turns: make(chan struct{}, maxDecoders), spare: sync.Pool{New: func() any {
		z, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		return &decoder{zstd: z}
	}}}
}

// content calls use with the request's decompressed body, and with that body's size, or -1 if the size is unknown. A
// compressed body is first received completely, so that a slow client never keeps a decoder waiting.
func (ds *decoders) content(u *upload, l limit, use func(src io.Reader, size int64) error) error {
	coding := strings.ToLower(strings.Join(u.request.Header["Content-Encoding"], ", "))
	switch coding {
	case "", "identity":
		return use(u, u.request.ContentLength)
	case "gzip", "x-gzip", "deflate", "zstd":
	default:
		u.writer.Header().Set("Accept-Encoding", "gzip, deflate, zstd")
		err := fmt.Errorf("Content-Encoding %.40q is not gzip, deflate or zstd", coding)
		return refusal{http.StatusUnsupportedMediaType, err}
	}

	// Allow the compressed body a little more than the limit, because compression enlarges random data slightly.
	framing := l.bytes/1000 + 1024
	packed, err := u.readAll(u, u.request.ContentLength, limit{l.bytes + framing, "when compressed, " + l.of})
	if err != nil {
		return err
	}
	u.keep()

	ds.turns <- struct{}{}
	d := ds.spare.Get().(*decoder)
	defer func() {
		_ = d.zstd.Reset(nil)
		d.packed.Reset(nil)
		d.src = nil
		ds.spare.Put(d)
		<-ds.turns
	}()
	if err := d.reset(coding, packed); err != nil {
		return d.refuse(err)
	}
	return use(d, -1)
}

func (d *decoder) reset(coding string, packed []byte) (err error) {
	d.coding = coding
	d.packed.Reset(packed)
	switch {
	case coding == "zstd":
		d.src = d.zstd
		err = d.zstd.Reset(&d.packed)
	case coding != "deflate":
		d.src = &d.gzip
		err = d.gzip.Reset(&d.packed)
	case hasZlibHeader(packed):
		d.src, err = zlib.NewReader(&d.packed)
	default: // "deflate" in HTTP means zlib, but some clients, such as Grafana Loki's, send no zlib header
		d.src = flate.NewReader(&d.packed)
	}
	return err
}

// hasZlibHeader reports whether b begins with a zlib header, as RFC 1950 defines it: the method is 8, the window is at
// most 32 KiB, and the first two bytes, read as one number, are a multiple of 31.
func hasZlibHeader(b []byte) bool {
	return len(b) >= 2 && b[0]&0x8f == 0x08 && binary.BigEndian.Uint16(b)%31 == 0
}

func (d *decoder) Read(p []byte) (int, error) {
	n, err := d.src.Read(p)
	switch {
	case err == nil:
	case !errors.Is(err, io.EOF):
		err = d.refuse(err)
	case d.packed.Len() > 0: // refuse bytes after the end of the compressed data, which would be silently lost
		err = d.refuse(errors.New("bytes follow the end of the stream"))
	}
	return n, err
}

func (d *decoder) refuse(err error) error {
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return limit{maxWindow, "a zstd window"}.exceeded()
	}
	return refusal{http.StatusBadRequest, fmt.Errorf("the body is not valid %s: %w", d.coding, err)}
}
