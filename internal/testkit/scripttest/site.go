package scripttest

import (
	"cmp"
	"slices"

	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// The commands in this file act as the driver of a destination with sites.

// invites are the sites that a script's config names.
type invites []string

// Invited implements sites.Invites.
func (i *invites) Invited(bool) ([]string, error) { return slices.Sorted(slices.Values(*i)), nil }

func (b *backlog) fleet() *sites.Fleet { return b.node.Roster.Fleet(routing.Owner(b.name)) }

// site returns the site whose queue was named last, or nil if that queue belongs to no site.
func (b *backlog) site() *sites.Site {
	_, name := routing.SplitRoute(b.name)
	return b.fleet().Site(name)
}

// ask DESTINATION:SITE topics=(A,B) sets the topics that a site asks to receive.
func (b *backlog) ask(l Line) {
	b.name = l.Word()
	b.site().Ask(1, l.List("topics"))
}

// filter removes from the site's queue the messages that the site has not asked for.
func (b *backlog) filter(Line) { b.node.OK(b.site().Filter(b.node.Context(), 0)) }

// look remembers the journal's head, as the event loop does a moment after a commit.
func (b *backlog) look(Line) { b.shown = b.node.Dir.Messages.Head() }

// catch-up moves the site's cursor forward, using the head that the last look remembered.
func (b *backlog) catchUp(Line) { b.site().CatchUpTo(b.shown) }

// settle [DESTINATION] ends the broadcasts that no site needs.
func (b *backlog) settle(l Line) {
	n := b.node
	b.name = cmp.Or(l.Word(), b.name)
	n.Must(n.Roster.Refresh())
	n.OK(b.fleet().SettleBroadcasts(n.Context()))
	b.fleet().Broadcasts().Save(journal.Notes{})
}

// forget [late] revokes the site's invite, and removes the site from its fleet. With late, the site asks for topics
// once more after that.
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

// sites lists the fleet's sites.
func (b *backlog) sites(Line) {
	var names []string
	for _, site := range b.fleet().Sites() {
		names = append(names, site.Name())
	}
	slices.Sort(names)
	b.node.Say("%s", List(names))
}
