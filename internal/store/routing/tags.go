package routing

import (
	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// Tag returns the tag by which a journal finds the records with an id. Tags are stored, so the hash cannot change.
func Tag(id string) journal.Tag { return journal.Tag(xxhash.Sum64String(id)) }

// Tags returns the Tags of an entry that holds some envelopes.
func Tags(envelopes []envelope.Envelope) []byte {
	tags := make([]byte, 0, 2*len(envelopes))
	for i := range envelopes {
		tags = Tag(envelopes[i].ID).Append(tags)
	}
	return tags
}

// TagsOf returns the Tags of an entry whose body is a block. The result is empty if the block is malformed.
func TagsOf(e *journal.Entry) []byte {
	envelopes, _ := envelope.Block(e.Body).Unpack(nil)
	return Tags(envelopes)
}
