package transport

import (
	"bytes"
	"cmp"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"

	"github.com/relay/relay/internal/base/spare"
)

// A history is the latest bodies of small batches, which both ends of a stream keep. The coders are
// shared, since each takes a hundred times as much memory.
type history struct {
	bodies []byte
	size   int  // zero: historyBytes
	quiet  bool // the sender's last batch was small
}

var (
	deflaters = spare.Pool[flate.Writer]{New: func() *flate.Writer {
		w, _ := flate.NewWriter(nil, 7) // the lower levels do not look for matches in a short input
		return w
	}}
	inflaters = sync.Pool{New: func() any { return flate.NewReader(nil) }}
)

func (h *history) add(body []byte) {
	size := cmp.Or(h.size, historyBytes)
	body = body[max(0, len(body)-size):]
	kept := h.bodies[max(0, len(h.bodies)+len(body)-size):]
	h.bodies = append(append(h.bodies[:0], kept...), body...)
}

func (h *history) deflate(dst, body []byte) []byte {
	out := bytes.NewBuffer(dst)
	w := deflaters.Get()
	defer deflaters.Put(w)
	w.ResetDict(out, h.bodies)
	_, _ = w.Write(body) // to memory
	_ = w.Close()
	h.add(body)
	return out.Bytes()
}

func (h *history) inflate(packed []byte) ([]byte, error) {
	r := inflaters.Get().(io.ReadCloser)
	defer inflaters.Put(r)
	_ = r.(flate.Resetter).Reset(bytes.NewReader(packed), h.bodies)
	body, err := io.ReadAll(io.LimitReader(r, maxSmallBody+1))
	if err != nil || len(body) > maxSmallBody {
		return nil, errBadFrame
	}
	h.add(body)
	return body, nil
}
