package routing

import (
	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// Tag returns the short hash of a message id, which the journal uses to find the records with that id. Tags are stored
// on disk, so the hash function must not change.
func Tag(id string) journal.Tag { return journal.Tag(xxhash.Sum64String(id)) }

// Tags returns the value for journal.Entry.Tags: the Tag of each message's id, in order.
func Tags(envelopes []envelope.Envelope) []byte {
	tags := make([]byte, 0, 2*len(envelopes))
	for i := range envelopes {
		tags = Tag(envelopes[i].ID).Append(tags)
	}
	return tags
}

// TagsOf unpacks the messages in an entry's body, and returns their Tags. The result is empty if the body is malformed.
func TagsOf(e *journal.Entry) []byte {
	envelopes, _ := envelope.Block(e.Body).Unpack(nil)
	return Tags(envelopes)
}
