package outbox

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/api"
)

// invalidTopic is the topic of a dead letter whose row had none that a message can have.
const invalidTopic = "relay.invalid"

// addRows adds a message, or else a dead letter, for each row.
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
			batch.AddDead(
				r.repaired(e),
				api.Refused,
				fmt.Sprintf("the row with seq %d is not a valid message: %v", r.seq, err),
			)
		} else if r.size > messageBytes {
			batch.AddDead(
				e,
				api.TooLarge,
				fmt.Sprintf(
					"the row with seq %d has %d bytes, and limits.message_bytes is %d",
					r.seq,
					r.size,
					messageBytes,
				),
			)
		} else {
			valid = append(valid, e)
		}
	}
	batch.Add(valid)
}

// madeUpID is the same whichever relay reads the row, so that dedupe knows a repeat.
func (r *row) madeUpID() string { return fmt.Sprintf("%d-%016x", r.seq, r.hash) }

// repaired returns a valid message for a row that is not one. The value of each bad column moves to
// the metadata, quoted.
func (r *row) repaired(e envelope.Envelope) envelope.Envelope {
	good := envelope.Envelope{ID: r.madeUpID(), Topic: invalidTopic, Origin: e.Origin, Time: e.Time, Data: e.Data}
	for _, c := range []struct {
		name, value string
		field       *string
	}{{"content-type", e.ContentType, &good.ContentType}, {"id", e.ID, &good.ID}, {"key", e.Key, &good.Key}, {"topic", e.Topic, &good.Topic}} {
		standIn := *c.field
		*c.field = c.value
		if good.Validate() != nil {
			*c.field = standIn
			quoted := strconv.Quote(c.value)
			good.Headers = append(
				good.Headers,
				envelope.Header{
					Name:  "relay-meta-invalid-" + c.name,
					Value: strings.TrimSpace(strings.ToValidUTF8(quoted[:min(len(quoted), 2048)], "")),
				},
			)
		}
	}
	return good
}
