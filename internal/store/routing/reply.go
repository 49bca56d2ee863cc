package routing

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// ReplyEntry returns the entry for the reply to a request. It must never go to the destination that made
// it, and its lineage says that it has been there, so no later edit of the config moves it there either.
// Of the sites, a reply to one of them goes to that one alone.
func (t Table) ReplyEntry(e envelope.Envelope, request *envelope.Envelope, maker string) journal.Entry {
	if slices.ContainsFunc(t, func(r Rule) bool { return r.Takes(e.Topic) && r.FromSite(request) }) {
		e.To = sender(request)
	}
	entry := t.Without(maker).Pack(nil, []envelope.Envelope{e})[0]
	SetBarred(&entry, maker)
	return entry
}

// SetBarred notes on an entry of new messages a destination that they must never move to.
func SetBarred(e *journal.Entry, destination string) {
	addField(e, tagBarred, []byte(destination))
}
