package webhook

import (
	"bytes"
	"slices"

	"github.com/relay/relay/envelope"
)

// usualFields is about how many bytes a message's fields take in JSON, besides its payload.
const usualFields = 200

// encode returns the body of a call, and how many of the records it has. That is all that fit, and at least one.
func (b Batching) encode(records []envelope.Record) (body []byte, count int) {
	size := 0
	for i := range records {
		size += len(records[i].Data) + usualFields
	}
	body = make([]byte, 0, min(size, b.Bytes+usualFields))

	closing := ""
	if b.Format == Array {
		closing = "]"
	}
	for ; count < len(records); count++ {
		longer := b.appendRecord(body, &records[count])
		if count > 0 && len(longer)+len(closing) > b.Bytes {
			break
		}
		body = longer
	}
	return append(body, closing...), count
}

func (b Batching) appendRecord(body []byte, r *envelope.Record) []byte {
	switch {
	case b.Format == Lines:
		return append(r.AppendJSON(body), '\n')
	case b.Format == Payloads:
		return append(append(body, bytes.TrimSuffix(r.Data, []byte("\n"))...), '\n')
	case len(body) == 0:
		return r.AppendJSON(append(body, '['))
	}
	return r.AppendJSON(append(body, ','))
}

// contentType returns the type of the body that holds the records.
func (b Batching) contentType(records []envelope.Record) string {
	isOther := func(r envelope.Record) bool { return !envelope.IsJSON(r.ContentType) }
	switch {
	case b.Format == Array:
		return "application/json"
	case b.Format == Payloads && slices.ContainsFunc(records, isOther):
		return "text/plain"
	}
	return "application/x-ndjson"
}
