package source

import (
	"strconv"
	"strings"

	"github.com/relay/relay/envelope"
)

// InvalidTopic is the topic of a dead letter whose item has no valid topic.
const InvalidTopic = "relay.invalid"

// InvalidNote returns the header in which a dead letter keeps the invalid value of a field. The value is quoted, and
// cut to 2 KiB.
func InvalidNote(field, value string) envelope.Header {
	quoted := strconv.Quote(value)
	return envelope.Header{
		Name:  "relay-meta-invalid-" + strings.ReplaceAll(field, "_", "-"),
		Value: strings.TrimSpace(strings.ToValidUTF8(quoted[:min(len(quoted), 2048)], "")),
	}
}
