package outbox

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/api"
)

// invalidTopic is the topic of a dead letter whose row has no valid topic.
const invalidTopic = "relay.invalid"

// addRows adds a message to the batch for each row. A row that is invalid or too large becomes a dead letter.
func addRows(batch *intake.Batch, rows []row, origin string, messageBytes int) {
	now := envelope.Now()
	valid := make([]envelope.Envelope, 0, len(rows))
	for i := range rows {
		r := &rows[i]
		e := envelope.Envelope{
			ID:          r.id,
			Topic:       r.topic,
			Origin:      origin,
			Time:        now,
			Key:         r.key,
			ContentType: r.contentType,
			Data:        r.data,
		}
		if e.ID == "" {
			e.ID = r.madeUpID()
		}

		if err := e.Validate(); err != nil {
			cause := fmt.Sprintf("the row with seq %d is not a valid message: %v", r.seq, err)
			batch.AddDead(r.repaired(e), api.Refused, cause)
		} else if r.size > messageBytes {
			const format = "the row with seq %d has %d bytes, and limits.message_bytes is %d"
			batch.AddDead(e, api.TooLarge, fmt.Sprintf(format, r.seq, r.size, messageBytes))
		} else {
			valid = append(valid, e)
		}
	}
	batch.Add(valid)
}

// madeUpID returns an id for a row that has none. Every relay makes the same id for the same row, so dedupe recognizes
// a repeat.
func (r *row) madeUpID() string { return fmt.Sprintf("%d-%016x", r.seq, r.hash) }

// repaired returns a valid message for an invalid row, so that the row can be stored as a dead letter. Each invalid
// column gets a substitute value. Its original value is kept, quoted, in the header relay-meta-invalid-COLUMN.
func (r *row) repaired(e envelope.Envelope) envelope.Envelope {
	good := envelope.Envelope{ID: r.madeUpID(), Topic: invalidTopic, Origin: e.Origin, Time: e.Time, Data: e.Data}
	columns := []struct {
		name, value string
		field       *string
	}{
		{"content-type", e.ContentType, &good.ContentType},
		{"id", e.ID, &good.ID},
		{"key", e.Key, &good.Key},
		{"topic", e.Topic, &good.Topic},
	}
	for _, c := range columns {
		substitute := *c.field
		*c.field = c.value
		if good.Validate() == nil {
			continue
		}
		*c.field = substitute

		quoted := strconv.Quote(c.value)
		shortened := strings.ToValidUTF8(quoted[:min(len(quoted), 2048)], "")
		header := envelope.Header{Name: "relay-meta-invalid-" + c.name, Value: strings.TrimSpace(shortened)}
		good.Headers = append(good.Headers, header)
	}
	return good
}
