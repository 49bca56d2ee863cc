package transport

import (
	"fmt"
	"io"
	"net/http"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/spare"
)

// A workspace is the memory in which one chunk of a batch is parsed. A request has a workspace only while it parses,
// and never while it waits for the client.
type workspace struct {
	parser    envelope.Parser
	envelopes []envelope.Envelope
}

var workspaces = spare.Pool[workspace]{New: func() *workspace {
	return &workspace{envelopes: make([]envelope.Envelope, envelope.BlockCount/2)}
}}

// A batchReader parses the body of one batch request, a chunk at a time. It adds the messages to a Staging, which holds
// them until the whole batch is stored.
type batchReader struct {
	handler  *handler
	upload   *upload
	limit    limit
	staging  Staging
	splitter splitter
	count    int // how many messages have been added to the batch so far
}

// batch serves POST /v1/batch.
func (h *handler) batch(u *upload) error {
	if err := checkRelayHeaders(u.request.Header, true); err != nil {
		return err
	}
	b := batchReader{
		handler: h,
		upload:  u,
		limit:   limit{h.BatchBytes, "a batch (limits.batch_bytes)"},
		staging: h.node.Begin(),
	}
	if u.request.Header.Get("Content-Type") == envelope.BinaryType {
		b.splitter.state = inBinary
	}

	if err := h.decoders.content(u, b.limit, b.read); err != nil {
		return err
	}
	if b.count > 0 {
		if err := b.staging.Commit(); err != nil {
			return err
		}
	}
	u.answer(http.StatusAccepted, "application/json", fmt.Appendf(u.buf[:0], "{\"accepted\":%d}\n", b.count))
	return nil
}

// read parses all the messages in src, and adds them to b.staging. size is the length of src, or -1 if that is unknown.
func (b *batchReader) read(src io.Reader, size int64) error {
	if size > b.limit.bytes {
		return b.limit.exceeded()
	}
	if size < 0 {
		size = b.limit.bytes
	}

	u := b.upload
	left := size
	for {
		ended, err := u.fill(src, left)
		switch {
		case err != nil:
			return err
		case int64(len(u.buf)) > left:
			return b.limit.exceeded()
		case !ended && len(u.buf) < chunkBytes:
			continue
		}
		used, err := b.stage(u.buf, ended)
		if ended || err != nil {
			return err
		}
		u.buf = u.buf[:copy(u.buf, u.buf[used:])]
		left -= int64(used)
	}
}

// stage parses the complete messages in chunk, and adds them to b.staging. It returns how many bytes of chunk it has
// used. last is true if the batch ends with this chunk.
func (b *batchReader) stage(chunk []byte, last bool) (used int, err error) {
	w := workspaces.Get()
	defer workspaces.Put(w)
	for rest := chunk; ; {
		before := len(rest)
		n := 0
		n, rest, err = b.parse(w, rest, last)
		if err == nil && n > 0 {
			b.count += n
			err = b.add(w.envelopes[:n], before-len(rest))
		}
		clear(w.envelopes[:min(n+1, len(w.envelopes))]) // drop references to the chunk, so that it can be freed
		if err != nil || n < len(w.envelopes) {
			return len(chunk) - len(rest), err
		}
	}
}

// add adds messages to b.staging, and takes memory for them from the budget. text is the messages' size in the request,
// in bytes. It serves as an estimate of their stored size, which is seldom larger. Each message also stores a copy of
// the URL's query, so that is counted too.
func (b *batchReader) add(envelopes []envelope.Envelope, text int) error {
	query := int64(len(b.upload.request.URL.RawQuery))
	if query*int64(b.count) > b.limit.bytes {
		return limit{b.limit.bytes, "the URL's query, counted once for each message,"}.exceeded()
	}
	if err := b.upload.charge(int64(text) + query*int64(len(envelopes))); err != nil {
		return err
	}
	b.staging.Add(envelopes)
	return nil
}

// parse reads messages into the workspace, until the workspace is full or text has no more complete messages. last is
// true if the batch ends with text.
func (b *batchReader) parse(w *workspace, text []byte, last bool) (n int, rest []byte, err error) {
	w.parser.Reset()
	admission := b.handler.newAdmission(b.upload.request)
	for ; n < len(w.envelopes); n++ {
		var object []byte
		object, text, err = b.splitter.next(text, last)
		if err == nil && object == nil {
			break
		}
		if err == nil {
			err = b.decode(&w.parser, &w.envelopes[n], object)
		}
		if err != nil {
			err = refusal{http.StatusBadRequest, err}
		} else {
			// A producer must not claim that its message came from an inbound webhook. Such a message could bypass a
			// webhook sink's allow list.
			w.envelopes[n].DropInboundMark()
			err = admission.admit(&w.envelopes[n])
		}
		if err != nil {
			return n, text, fmt.Errorf("%s: %w", b.splitter.position(), err)
		}
	}
	return n, text, nil
}

func (b *batchReader) decode(parser *envelope.Parser, e *envelope.Envelope, object []byte) error {
	if b.splitter.state == inBinary {
		return parser.ParseBinary(e, object)
	}
	return parser.Parse(e, object)
}
