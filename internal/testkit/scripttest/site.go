package scripttest

import (
	"cmp"
	"slices"

	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// The script commands in this file act in place of the driver that sends a destination's messages to its sites.

// invites are the sites that a script's config names.
type invites []string

// Invited returns the names of the invited sites, sorted. It implements sites.Invites.
func (i *invites) Invited(bool) ([]string, error) { return slices.Sorted(slices.Values(*i)), nil }

func (b *backlog) fleet() *sites.Fleet { return b.node.Roster.Fleet(routing.Owner(b.name)) }

// site returns the site that owns the queue that a script command named last. It returns nil if that queue belongs to
// no site.
func (b *backlog) site() *sites.Site {
	_, name := routing.SplitRoute(b.name)
	return b.fleet().Site(name)
}

// ask is the script command "ask DESTINATION:SITE topics=(A,B)". It sets the topics that a site asks to receive.
func (b *backlog) ask(l Line) {
	b.name = l.Word()
	b.site().Ask(1, l.List("topics"))
}

// filter is a script command. It removes from the site's queue the messages that the site has not asked for.
func (b *backlog) filter(Line) { b.node.OK(b.site().Filter(b.node.Context(), 0)) }

// look is a script command. It records where the journal ends now, for a later "catch-up" command. In a running node,
// the event loop records the journal's end shortly after each commit.
func (b *backlog) look(Line) { b.shown = b.node.Dir.Messages.Head() }

// catchUp is the script command "catch-up". It moves the site's cursor past records that are not for the site, but no
// further than the journal's end as of the last "look" command.
func (b *backlog) catchUp(Line) { b.site().CatchUpTo(b.shown) }

// settle is the script command "settle [DESTINATION]". It finishes the broadcasts (messages to all sites) that no site
// needs any more.
func (b *backlog) settle(l Line) {
	n := b.node
	b.name = cmp.Or(l.Word(), b.name)
	n.Must(n.Roster.Refresh())
	n.OK(b.fleet().SettleBroadcasts(n.Context()))
	b.fleet().Broadcasts().Save(journal.Notes{})
}

// forget is the script command "forget [late]". It revokes the site's invite, and removes the site from its
// destination. With the argument late, the site then asks for topics once more, as if that request had arrived late.
func (b *backlog) forget(l Line) {
	n := b.node
	site := b.site()
	n.invited = slices.DeleteFunc(n.invited, func(name string) bool { return name == site.Name() })
	n.Roster.Forget(n.Context(), site.Name())
	if l.Has("late") {
		site.Ask(2, []string{"late"})
		site.Save(journal.Notes{})
	}
	n.OK(n.Roster.Purge())
	b.name = routing.Owner(b.name)
}

// sites prints the names of the current destination's sites.
func (b *backlog) sites(Line) {
	var names []string
	for _, site := range b.fleet().Sites() {
		names = append(names, site.Name())
	}
	slices.Sort(names)
	b.node.Say("%s", List(names))
}
