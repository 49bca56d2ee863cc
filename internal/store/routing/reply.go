package routing

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// A Request is a stored message that a webhook has answered.
type Request struct {
	Message *envelope.Envelope
	Lineage Lineage
}

// ReplyEntry returns the journal entry for a webhook's reply to a request. maker is the name of that webhook's
// destination.
//
// The reply is never routed to maker, not even after an edit of the config. The reply to a site's message is addressed
// to that site, even if the site has been forgotten.
func (t Table) ReplyEntry(reply envelope.Envelope, request Request, maker string) journal.Entry {
	sender := t.senderOf(request.Message, &request.Lineage)
	if sender.Kind == Site {
		reply.To = sender.Name
	}
	entry := t.Without(maker).Pack(nil, []envelope.Envelope{reply})[0]
	SetBarred(&entry, maker)
	SetSender(&entry, sender, &reply)
	return entry
}

// SetBarred records, in a journal entry of new messages, that the messages must never be moved to the given
// destination.
func SetBarred(e *journal.Entry, destination string) {
	addField(e, tagBarred, []byte(destination))
}
