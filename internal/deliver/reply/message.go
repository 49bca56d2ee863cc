package reply

import (
	"strconv"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
)

// maxLocation leaves room for the rest of the metadata.
const maxLocation = envelope.MaxHeaderBytes / 2

// message returns the reply to a message, with at most so many bytes of the answer's body. The
// caller sets its topic and origin. A header of the answer that no message can carry is left out.
func message(to *envelope.Envelope, answer *sink.Reply, c *sink.Content, bytes int) envelope.Envelope {
	e := envelope.Envelope{
		ID: envelope.NewID(), Topic: "-", Origin: "-", Time: envelope.Now(),
		Key: to.Key, ContentType: c.Type, Data: c.Data[:min(len(c.Data), bytes)],
	}
	if e.Validate() != nil {
		e.ContentType = ""
	}
	meta := func(name, value string, applies bool) { // in the order of their names
		if applies {
			e.Headers = append(e.Headers, envelope.Header{Name: "relay-meta-" + name, Value: value})
		}
		if applies && e.Validate() != nil {
			e.Headers = e.Headers[:len(e.Headers)-1]
		}
	}
	if answer.Status == 0 {
		meta("error", strings.Join(strings.Fields(answer.Err.Error()), " "), true)
	}
	meta("in-reply-to", to.ID, true)
	meta("location", c.Location, c.Location != "" && len(c.Location) <= maxLocation)
	meta("status", strconv.Itoa(answer.Status), true)
	meta("truncated", "true", c.Truncated || len(e.Data) < len(c.Data))
	return e
}
