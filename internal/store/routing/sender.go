package routing

import (
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

// A message from a site is never routed to sites. Otherwise one site could read another site's messages, or send it
// commands. The reply to a site's message goes only to that site.
//
// A site can be forgotten while its message waits. So the journal entry stores who sent the message, and the Lineage
// keeps the sender when the message is parked, replayed or moved. A reply stores the sender of the message that it
// answers.

// A Sender identifies the producer or relay that gave a message to this node.
type Sender struct {
	Kind SenderKind
	Name string // the name on the sender's invite; without an invite, the first part of the message's origin
}

// A SenderKind says whether a sender is a site. The values are stored on disk, so they must not change.
type SenderKind uint8

// These values say whether the producer or relay that sent a message is a site, may become one, or never will.
const (
	// Invited means that the sender had an invite, but was not a site when its message arrived. It may be treated as a
	// site later. A record that has no stored sender has this kind.
	Invited SenderKind = iota
	// Site means that the sender was a site when its message came.
	Site
	// Uninvited means the node's own producers, or a relay that needs no invite. Neither ever becomes a site.
	Uninvited
)

// These special names describe a record's sender. They are stored in the record's list of destinations that it must not
// be moved to. No destination can have such a name.
const (
	siteMark      = "(site)"
	uninvitedMark = "(uninvited)"
	// namePrefix comes before the sender's name. The name is stored only if the message's origin does not give it.
	namePrefix = "(sender)"
)

func isSenderMark(name string) bool {
	return name == siteMark || name == uninvitedMark || strings.HasPrefix(name, namePrefix)
}

// OriginName returns the first part of a message's origin: "store-1" for both "store-1" and "store-1/till".
func OriginName(e *envelope.Envelope) string {
	name, _, _ := strings.Cut(e.Origin, "/")
	return name
}

// HasSites reports whether any destination has sites.
func (t Table) HasSites() bool {
	return slices.ContainsFunc(t, func(r Rule) bool { return r.Sites != nil })
}

// WithoutSites returns a copy of t without the destinations that have sites. Messages from a site are routed with that
// copy.
func (t Table) WithoutSites() Table {
	return slices.DeleteFunc(slices.Clone(t), func(r Rule) bool { return r.Sites != nil })
}

// Classify returns s, with its Kind changed to Site if the sender is a site now.
//
// A relay without an invite can pass on messages with any origin. Such a message counts as coming from a site if its
// origin is a site's name.
func (t Table) Classify(s Sender) Sender {
	for i := range t {
		rule := &t[i]
		if rule.Sites == nil {
			continue
		}
		if rule.Sites.Has(s.Name) || (s.Kind == Invited && rule.MayBeSite != nil && rule.MayBeSite(s.Name)) {
			s.Kind = Site
		}
	}
	return s
}

// From returns the routing rules for new messages from a sender, which Classify must have checked. If the sender is a
// site, the rules leave out the destinations that have sites.
func (t Table) From(s Sender) Table {
	if s.Kind == Site {
		return t.WithoutSites()
	}
	return t
}

// ForStored returns the table for rerouting a stored message. A message from a site is not routed to sites, unless it
// is a reply to that site.
func (t Table) ForStored(e *envelope.Envelope, l *Lineage) Table {
	if !t.HasSites() {
		return t
	}
	sender := t.senderOf(e, l)
	isReplyToSender := e.To == sender.Name && OriginName(e) != sender.Name
	if isReplyToSender {
		return t
	}
	return t.From(sender)
}

// senderOf returns the sender of a stored message. An invited sender is classified again, because it may have become a
// site since the message was stored.
func (t Table) senderOf(e *envelope.Envelope, l *Lineage) Sender {
	sender := Sender{Name: OriginName(e)}
	for mark := range strings.SplitSeq(l.Routed, ",") {
		switch {
		case mark == siteMark:
			sender.Kind = Site
		case mark == uninvitedMark:
			sender.Kind = Uninvited
		case strings.HasPrefix(mark, namePrefix):
			sender.Name = mark[len(namePrefix):]
		}
	}
	if sender.Kind == Invited {
		return t.Classify(sender)
	}
	return sender
}

// SetSender stores the sender of an entry's new messages in the entry's metadata. first may be any of those messages. A
// later call replaces the stored sender, but never changes the kind back to Invited.
func SetSender(e *journal.Entry, s Sender, first *envelope.Envelope) {
	name := s.Name
	if s.Kind == Uninvited || name == OriginName(first) {
		name = ""
	}
	if s.Kind != Invited || name != "" {
		addField(e, tagSender, append([]byte{byte(s.Kind)}, name...))
	}
}

// senderMarks decodes the sender that is stored in an entry's metadata. It returns the special names, such as
// ",(site)", that describe the sender in a record's lineage.
func senderMarks(field wire.Reader) (marks string) {
	switch SenderKind(field.Uint()) {
	case Site:
		marks = "," + siteMark
	case Uninvited:
		marks = "," + uninvitedMark
	case Invited:
	}
	if field.More() {
		marks += "," + namePrefix + string(field.Rest)
	}
	return marks
}
