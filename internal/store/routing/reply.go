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

// ReplyEntry returns the entry for the reply to a request. maker is the destination that got the answer.
//
// The reply never goes to its maker, not even after an edit of the config. The reply to a site's message is
// addressed to that site, even if the site has been forgotten.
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

// SetBarred stores, on an entry of new messages, a destination that they must never move to.
func SetBarred(e *journal.Entry, destination string) {
	addField(e, tagBarred, []byte(destination))
}
