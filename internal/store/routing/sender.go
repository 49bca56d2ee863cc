package routing

import (
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

// Nothing that a site sends goes down to the sites, or one site could read another's messages and send it commands.
// The reply to a site's message goes down to that site alone.
//
// A site can be forgotten while its message waits. So the entry stores who sent the message, and the Lineage
// carries that through parking, replays and moves. A reply stores the sender of its request.

// A Sender is who gave a message to this node.
type Sender struct {
	Kind SenderKind
	Name string // the name of its invite, or else the first part of the message's origin
}

// A SenderKind says whether a sender is a site. The values are stored.
type SenderKind uint8

// The kinds of sender.
const (
	// Invited means that the sender was no site when its message came, but may count as one later: see
	// Rule.MayBeSite. A record that has no stored sender has this kind.
	Invited SenderKind = iota
	// Site means that the sender was a site when its message came.
	Site
	// Uninvited means the node's own producers, or a relay that needs no invite. Neither ever becomes a site.
	Uninvited
)

// A Lineage keeps its sender in Routed, under these names. No destination can have them.
const (
	siteMark      = "(site)"
	uninvitedMark = "(uninvited)"
	namePrefix    = "(sender)" // and the name, if the message's origin does not begin with it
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

// WithoutSites returns the table for messages from a site.
func (t Table) WithoutSites() Table {
	return slices.DeleteFunc(slices.Clone(t), func(r Rule) bool { return r.Sites != nil })
}

// Classify returns a sender of new messages, with the kind Site if that is what it is now.
//
// A relay without an invite can pass on any origin. Its messages count as a site's if they have a site's origin.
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

// From returns the table for new messages from a sender that has been classified.
func (t Table) From(s Sender) Table {
	if s.Kind == Site {
		return t.WithoutSites()
	}
	return t
}

// ForStored returns the table by which a stored message may move to other destinations.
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

// senderOf returns the sender of a stored message. A sender that was invited may have become a site since.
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

// SetSender stores the sender of an entry's new messages. first is any one of them. A later call replaces an
// earlier one, but never takes the kind back to Invited.
func SetSender(e *journal.Entry, s Sender, first *envelope.Envelope) {
	name := s.Name
	if s.Kind == Uninvited || name == OriginName(first) {
		name = ""
	}
	if s.Kind != Invited || name != "" {
		addField(e, tagSender, append([]byte{byte(s.Kind)}, name...))
	}
}

// senderMarks returns what the field that SetSender wrote adds to Lineage.Routed.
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
