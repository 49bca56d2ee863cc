package scripttest

import (
	"cmp"
	"slices"

	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// The commands in this file play the driver of a destination with sites.

// invites are the sites that a script's config names.
type invites []string

// Invited implements sites.Invites.
func (i *invites) Invited(bool) ([]string, error) { return slices.Sorted(slices.Values(*i)), nil }

func (b *backlog) fleet() *sites.Fleet { return b.node.Roster.Fleet(routing.Owner(b.name)) }

// site returns nil unless the queue is a site's.
func (b *backlog) site() *sites.Site {
	_, name := routing.SplitRoute(b.name)
	return b.fleet().Site(name)
}

// ask DESTINATION:SITE topics=(A,B) says what a site receives.
func (b *backlog) ask(l Line) {
	b.name = l.Word()
	b.site().Ask(1, l.List("topics"))
}

// filter takes out what the site has not asked for.
func (b *backlog) filter(Line) { b.node.OK(b.site().Filter(b.node.Context(), 0)) }

// look notes the journal's head, as the event loop does a moment after a commit.
func (b *backlog) look(Line) { b.shown = b.node.Dir.Messages.Head() }

// catch-up moves the cursor as of the last look.
func (b *backlog) catchUp(Line) { b.site().CatchUpTo(b.shown) }

// settle [DESTINATION] ends the broadcasts that no site needs.
func (b *backlog) settle(l Line) {
	n := b.node
	b.name = cmp.Or(l.Word(), b.name)
	n.Must(n.Roster.Refresh())
	n.OK(b.fleet().SettleBroadcasts(n.Context()))
	b.fleet().Broadcasts().Save(journal.Notes{})
}

// forget [late] ends the site's invite, and takes it out of its fleet. With late, the site speaks once more.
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
