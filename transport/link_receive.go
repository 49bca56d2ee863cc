package transport

import (
	"fmt"
	"net/http"
	"time"

	"github.com/relay/relay/envelope"
)

// link serves POST /v1/envelopes, which carries one batch from another relay.
func (h *handler) link(u *upload) error {
	began := time.Now()
	u.reportProgress()
	body, err := u.readAll(u, u.request.ContentLength, limit{maxLinkBytes, "a link request"})
	if err != nil {
		return err
	}
	b, echo, err := decodeBatch(body)
	if err != nil {
		return refusal{http.StatusBadRequest, err}
	}
	b.Skew -= time.Since(began)
	ack, err := h.receive(u, b, h.Origin(u.request.Context()))
	if err != nil {
		return err
	}
	u.answer(http.StatusOK, linkType, encodeAck(echo, &ack))
	return nil
}

// receive passes a batch to the node. The batch came by POST or on a stream. The memory that it needs is counted in the
// memory budget, as part of the upload u.
func (h *handler) receive(u *upload, b *envelope.Batch, origin string) (envelope.Ack, error) {
	largest, err := h.checkBlocks(b.Blocks)
	if err == nil {
		// Reserve memory for only the largest block of messages, because the node decompresses one block at a time.
		err = u.charge(largest + 16*int64(len(b.Positions)))
	}
	if err != nil {
		return envelope.Ack{}, err
	}
	return h.node.Receive(b, origin)
}

// checkBlocks checks the blocks' sizes against the limits, and returns the decompressed size of the largest block.
func (h *handler) checkBlocks(blocks []envelope.Block) (largest int64, err error) {
	var total int64
	for i, b := range blocks {
		if b.Count() == 0 {
			return 0, refusal{http.StatusBadRequest, fmt.Errorf("block %d: %w", i+1, envelope.ErrMalformed)}
		}
		size := int64(b.Size())
		total += size
		largest = max(largest, size)
	}
	switch {
	case largest > h.LinkMessageBytes+envelope.BlockBytes:
		return 0, limit{h.LinkMessageBytes, "a message on the link"}.exceeded()
	case total > maxLinkContent:
		return 0, limit{maxLinkContent, "a decompressed link request"}.exceeded()
	}
	return largest, nil
}
