package reply

import (
	"strconv"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
)

// maxLocation is the longest Location header that a reply keeps. It leaves room for the reply's other headers.
const maxLocation = envelope.MaxHeaderBytes / 2

// message builds the reply message from a webhook's answer. The parameter to is the message that the webhook answered.
// The payload is the answer's body, cut to the length given by bytes. A header of the answer that is not valid in a
// message is left out. The caller sets the reply's topic and origin.
func message(to *envelope.Envelope, answer *sink.Reply, c *sink.Content, bytes int) envelope.Envelope {
	e := envelope.Envelope{
		ID:          envelope.NewID(),
		Topic:       "-",
		Origin:      "-",
		Time:        envelope.Now(),
		Key:         to.Key,
		ContentType: c.Type,
		Data:        c.Data[:min(len(c.Data), bytes)],
	}
	if e.Validate() != nil {
		e.ContentType = ""
	}

	// meta adds a relay-meta- header to a webhook's stored reply, if applies is true and the header is valid. Headers
	// must be sorted, so call meta in the order of the names.
	meta := func(name, value string, applies bool) {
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
